// A real node in a process of its own, and blocking calls to it. Paths are relative to Bazel's runfiles.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/files.h"
#include "base/subprocess.h"
#include "proto/sandbox.pb.h"

namespace grpc {
class Channel;
}

namespace baton::sandbox {

enum class User { kCurrent, kOrdinary };  // Only root can choose kOrdinary.

// Calls may be made from any thread, also while the node is being replaced.
class NodeProcess {
 public:
  // Returns once the node answers.
  explicit NodeProcess(User user, std::vector<std::string> flags = {});
  ~NodeProcess();

  // Starts another node on the same folders.
  Subprocess Spawn() const;
  // Replaces a process that has ended, and any that dies at a fault point before it answers.
  void Restart();
  // Sends SIGKILL, and waits for the end.
  void Kill();
  // The node kills itself when it next reaches this fault point.
  void Arm(const std::string& fault_point) const;

  Subprocess& process() { return *process_; }
  fs::path state() const { return folder_.path() / "state"; }
  fs::path blobs() const { return folder_.path() / "blobs"; }

  absl::Status Create(const std::string& id, const proto::SandboxSpec& spec = {}, uint64_t epoch = 1) const;
  absl::StatusOr<proto::ExecResult> Exec(const std::string& id, const std::string& call_id,
                                         const proto::Command& command, uint64_t epoch = 1) const;
  absl::Status Destroy(const std::string& id, uint64_t epoch = 1) const;
  absl::StatusOr<proto::ExecResult> RunOnce(const proto::SandboxSpec& spec, const proto::Command& command,
                                            absl::Duration deadline = absl::Minutes(5)) const;
  // No ids: all.
  absl::StatusOr<proto::PauseReply> Pause(const std::vector<std::string>& ids = {}) const;
  absl::StatusOr<proto::ClaimReply> Claim(uint64_t epoch, const std::vector<std::string>& keep = {},
                                          bool shut_down = false) const;

 private:
  std::shared_ptr<grpc::Channel> channel() const;

  User user_;
  std::vector<std::string> flags_;
  ScratchFolder folder_;
  std::optional<Subprocess> process_;
  mutable absl::Mutex mutex_;
  std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mutex_);
};

// A command whose changes are recorded.
proto::Command Script(const std::string& script, double timeout_seconds = 0);

proto::FileChange TextFile(const std::string& path, const std::string& content);

}  // namespace baton::sandbox
