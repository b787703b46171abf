// The sandboxes in which the audit makes its experiments.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/record/rollout.h"
#include "storage/blob_store.h"

namespace baton::audit {

// Calls block. Thread-safe. An error is the platform's failure, or with InvalidArgument the task's.
class Lab {
 public:
  // `find_node` returns the node's address. It is called once, when the first sandbox is needed, since many audits need
  // none. `blobs` are that node's.
  Lab(std::function<absl::StatusOr<std::string>()> find_node, uint64_t epoch, BlobStore blobs);
  ~Lab();

  absl::StatusOr<proto::ExecResult> RunOnce(proto::SandboxSpec spec, proto::Command command);

  // The rollout of an agent that makes these calls, one a turn, and then answers: the setup, each call with its changes
  // and evidence, and the verdict, by the rules of a job.
  absl::StatusOr<Rollout> Attempt(const proto::Job& job, const proto::Task& task, const std::vector<proto::Call>& calls,
                                  const std::string& answer);

  // Ends the calls in progress, and all later ones, with an error.
  void Cancel();

  const BlobStore& blobs() const { return blobs_; }

 private:
  class Connection;

  absl::Status Act(const proto::Job& job, const proto::Task& task, const proto::SandboxRef& sandbox,
                   const std::vector<proto::Call>& calls, Rollout& rollout);
  absl::StatusOr<proto::ExecResult> Exec(const proto::SandboxRef& sandbox, std::string call_id, proto::Command command);

  const uint64_t epoch_;
  const BlobStore blobs_;
  const std::unique_ptr<Connection> connection_;
};

// A job with every default, for tasks that come with none. Its agent is scripted.
proto::Job DefaultJob();

}  // namespace baton::audit
