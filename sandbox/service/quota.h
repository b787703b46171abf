// What the clients of a sandbox service may ask for, and what they have.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "proto/sandbox_cluster.pb.h"
#include "sandbox/platform.h"
#include "sandbox/service/projects.h"

namespace baton::sandbox {

struct Quota {
  Limits limits;        // For all projects together.
  std::string backend;  // For those who name none. Empty: "container".
  std::vector<std::string> backends = {"container", "fncall", "microvm", "vm"};  // Those that may be named.
  std::filesystem::path disks;  // The folder of those that machines may boot. Empty: none.
};

// InvalidArgument if `spec` asks for more memory or disk than a project may have. It leaves defaults to LowerDefaults.
absl::Status ApplyProjectLimits(const std::string& project, const Limits& limits, proto::SandboxSpec& spec);

// Where `asked` has a default that is above the project's or the node's limit, it asks for the smaller of those. It
// needs both, since a node cannot tell the result from a client's request, which it would refuse and not lower.
void LowerDefaults(const Limits& project, const Limits& node, proto::SandboxLimits& asked);

// It has no sandbox and takes none.
inline bool IsDrained(const proto::NodeReport& report) { return report.draining() && report.sandboxes().empty(); }

absl::Status ProjectIsFull(const std::string& project, const Limits& limits);

// Admits and counts the sandboxes of a node. It must outlive them. Thread-safe.
class Tally {
 public:
  Tally(Quota quota, Projects projects) : quota_(std::move(quota)), projects_(std::move(projects)) {}

  // Gates also refuse an image or layer that is a folder, through which a client could read the host, and take only the
  // last part of a disk's path.
  std::shared_ptr<Gate> NewGate(const std::string& project);
  // FnCall's sandboxes are started in advance and for no project, so they are not counted.
  std::shared_ptr<Gate> NewFnCallGate();
  // The rest of what a gate does, for one call.
  absl::Status AdmitFnCall(const std::string& project, proto::SandboxSpec& spec);

  void SetDraining(bool draining);

  // Without what NodeControl adds: who the node is, and whether it demands a key.
  proto::NodeReport Report();

 private:
  class ProjectGate;

  absl::Status Enter(const proto::SandboxSpec& spec) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::shared_ptr<void>> Admit(const std::string& project, const proto::SandboxSpec& spec);
  std::shared_ptr<void> Count(const std::string& project) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Quota quota_;
  const Projects projects_;

  absl::Mutex mutex_;
  std::map<std::string, int64_t> by_project_ ABSL_GUARDED_BY(mutex_);
  int64_t total_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<std::string> recent_images_ ABSL_GUARDED_BY(mutex_);  // The latest first.
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace baton::sandbox
