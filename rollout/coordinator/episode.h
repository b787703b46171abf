// Takes one rollout from wherever its record stands to its verdict.
#pragma once

#include <functional>
#include <string>

#include "proto/ledger.pb.h"
#include "rollout/coordinator/commit_loop.h"
#include "rollout/coordinator/inference_pool.h"
#include "rollout/coordinator/sandbox_link.h"
#include "rollout/episode/agent.h"
#include "rollout/record/rollout.h"
#include "storage/ledger.h"

namespace baton {

struct EpisodeServices {
  const proto::Job& job;
  const Agent& agent;
  Ledger& ledger;
  CommitLoop& loop;
  InferencePool& inference;
  SandboxLink& sandboxes;
  // Called once the verdict is durable. It may destroy the episode.
  std::function<void(const Rollout&)> on_verdict;
};

// Loop thread only. An episode waits for one thing at a time, and must not be destroyed while it does, unless the loop
// has stopped for good.
class Episode : private TokenSink {
 public:
  // `sandbox_alive`: the node still has this rollout's sandbox from before a restart.
  Episode(const EpisodeServices& services, const proto::RunTask& task, Rollout rollout, bool sandbox_alive)
      : services_(services), task_(task), rollout_(std::move(rollout)), sandbox_alive_(sandbox_alive) {}

  // Does what comes next, until it must wait. Call it once; the episode then drives itself.
  void Advance();

  static std::string SandboxId(uint64_t rollout);

 private:
  using OnResult = absl::AnyInvocable<void(proto::ExecResult)>;

  absl::Status OnTokens(const proto::SampledTokens& sampled) override;
  void OnRequestEnded(const absl::Status& status) override;

  absl::Status TryRecord(const proto::RolloutEvent& event);
  void RecordAndAdvance(const proto::RolloutEvent& event);
  void Fail(const absl::Status& status);
  std::optional<proto::RolloutEvent> ForcedEnding() const;
  void RunSetup();
  void RunCall(const proto::Call& call);
  void Exec(const std::string& call_id, proto::Command command, OnResult done);
  void RebuildSandbox();
  void ReleaseSandbox();
  void Verify();
  void Judge(proto::ExecResult result);

  const EpisodeServices& services_;
  const proto::RunTask& task_;
  Rollout rollout_;
  bool sandbox_alive_;
  int sandboxes_lost_ = 0;
};

}  // namespace baton
