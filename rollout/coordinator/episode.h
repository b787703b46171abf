// Takes one rollout from wherever its record stands to its verdict.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/thread_pool.h"
#include "proto/ledger.pb.h"
#include "rollout/coordinator/commit_loop.h"
#include "rollout/coordinator/group_setup.h"
#include "rollout/coordinator/harness_waits.h"
#include "rollout/coordinator/inference_pool.h"
#include "rollout/coordinator/review_desk.h"
#include "rollout/coordinator/rollout_sandbox.h"
#include "rollout/coordinator/sandbox_link.h"
#include "rollout/coordinator/setup_layers.h"
#include "rollout/episode/agent.h"
#include "rollout/harness/harness.h"
#include "rollout/record/rollout.h"
#include "storage/ledger.h"

namespace baton {

struct EpisodeServices {
  const proto::Job& job;
  const Agent& agent;
  std::optional<Harness> harness;  // In the agent's place, if the job has one.
  Ledger& ledger;
  CommitLoop& loop;
  InferencePool& inference;
  SandboxLink& sandboxes;
  SetupLayers& layers;
  ReviewDesk& reviews;
  ThreadPool& decoders;  // For images and a harness's requests, which would hold up the loop.
  // Called once the verdict is durable. It may destroy the episode.
  std::function<void(const Rollout&, const proto::Task&)> on_verdict;
};

// Loop thread only. An episode waits for one thing at a time. It may be destroyed only after its verdict or Cancel, or
// once the loop has stopped for good.
class Episode : private TokenSink {
 public:
  // `sandbox_alive`: the node still has this rollout's sandbox from before a restart.
  Episode(const EpisodeServices& services, proto::RunTask task, Rollout rollout, std::shared_ptr<GroupSetup> group,
          bool sandbox_alive);

  // Does what comes next, until it must wait. Call it once; the episode then drives itself.
  void Advance();

  // Pauses the sandbox if the rollout has been waiting for its next token since before `time`.
  void PauseIfWaitingSince(absl::Time time);

  // Ends the rollout without a reward, unless it has its verdict. Destroy the episode next; nothing is called back.
  void Cancel();

  const Rollout& rollout() const { return rollout_; }

 private:
  using SpecMaker = proto::SandboxSpec (*)(const proto::Job&, const proto::Task&, const Rollout&, SetupFrom);

  absl::Status OnTokens(const proto::SampledTokens& sampled) override;
  absl::Status OnChatReply(const proto::ChatReply& chat) override;
  void OnRequestEnded(const absl::Status& status) override;

  // Makes `callback` do nothing once this episode is gone.
  template <typename Callback>
  auto WhileAlive(Callback callback) const {
    return [alive = std::weak_ptr(alive_), callback = std::move(callback)](auto&&... arguments) mutable {
      if (!alive.expired()) callback(std::forward<decltype(arguments)>(arguments)...);
    };
  }

  // Runs `decode` off the loop, and then `done` on it with the result.
  template <typename Decode, typename Done>
  void DecodeApart(Decode decode, Done done) {
    services_.decoders.Schedule(
        [&loop = services_.loop, decode = std::move(decode), done = WhileAlive(std::move(done))]() mutable {
          loop.Post([done, decoded = decode()]() mutable { done(std::move(decoded)); });
        });
  }

  absl::Status TryRecord(const proto::RolloutEvent& event);
  void RecordAndAdvance(const proto::RolloutEvent& event);
  void Fail(const absl::Status& status);
  void Generate(proto::GenerateRequest request);
  void AdvanceHarness();
  void RecordHarnessStep(StepOutcome outcome);
  void AwaitSetup();
  void RunSetup();
  void FinishSetup(proto::ExecResult result, std::optional<proto::SetupLayer> layer);
  void RunCall(const proto::Call& call);
  void RecordResult(proto::ExecResult result);
  void Exec(std::string call_id, proto::Command command, std::function<void(proto::ExecResult)> done);
  void RunApart(SpecMaker make_spec, proto::Command command, SandboxLink::OnResult done);
  void Verify();
  void JudgeCrash();
  void Judge(proto::ExecResult result);
  void Conclude(proto::Verdict verdict);

  const EpisodeServices& services_;
  const proto::RunTask task_;
  Rollout rollout_;
  const std::shared_ptr<GroupSetup> group_;
  const std::shared_ptr<RolloutSandbox> sandbox_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  absl::Time waiting_for_token_since_ = absl::InfiniteFuture();
  bool reply_ended_early_ = false;  // Its request is about to be cancelled.
  HarnessWaits harness_waits_;
};

}  // namespace baton
