// What a job gets done when it is preempted every few seconds, beside one that restarts episodes from their prompts.
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "rollout/record/rollout.h"
#include "tools/bench/resume/driven_run.h"
#include "tools/bench/resume/ledger_edits.h"
#include "tools/bench/resume/parts.h"

namespace baton {
namespace {

constexpr int kLives = 3;
// Enough to start up and run the longest episode, or the peer could never finish one.
constexpr absl::Duration kLife = absl::Seconds(7);
constexpr char kPeer[] = "restarting from the prompt";

// Every resume publishes a new weight version, so a token that was sampled again cannot pass for the old one.
int64_t CountLostTokens(const Rollout& before, const Rollout& after) {
  if (after.verdict && !after.reward()) return before.sequence.sampled;
  const TokenSequence& old = before.sequence;
  const TokenSequence& now = after.sequence;
  int64_t lost = 0;
  for (int32_t i = 0; i < old.size(); ++i) {
    const bool kept =
        i < now.size() && now.tokens[i] == old.tokens[i] && now.weight_versions[i] == old.weight_versions[i];
    if (old.weight_versions[i] != 0 && !kept) ++lost;
  }
  return lost;
}

class PreemptedJob {
 public:
  PreemptedJob(const fs::path& folder, fs::path job, bool restarts_episodes)
      : run_(folder), job_(std::move(job)), restarts_episodes_(restarts_episodes) {}

  absl::Status LiveOnce() {
    const bool first = seconds_ == 0;
    if (!first && restarts_episodes_) {
      RETURN_IF_ERROR(run_.Stop());
      RETURN_IF_ERROR(CutUnfinishedRollouts(run_.folder()));
    }
    const absl::Time start = MonotonicNow();
    RETURN_IF_ERROR(first ? run_.Start(job_) : run_.Resume());
    RETURN_IF_ERROR(run_.WaitFor(kLife));
    RETURN_IF_ERROR(run_.Preempt());
    seconds_ += absl::ToDoubleSeconds(MonotonicNow() - start);
    return CompareWithLastLife();
  }

  absl::StatusOr<double> TrainedTokensPerSecond() const {
    ASSIGN_OR_RETURN(const std::vector<StepMetrics> steps, run_.Steps());
    return Sum(steps, "trained_tokens") / seconds_;
  }

  double lost_tokens() const { return lost_tokens_; }

 private:
  absl::Status CompareWithLastLife() {
    ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(run_.folder().ledger()));
    for (const Rollout& before : std::exchange(interrupted_, {})) {
      ASSIGN_OR_RETURN(const Rollout after, ReadRollout(*ledger, before.id));
      lost_tokens_ += CountLostTokens(before, after);
    }
    ASSIGN_OR_RETURN(const std::vector<uint64_t> open, ledger->ReadOpenRollouts());
    for (const uint64_t id : open) {
      ASSIGN_OR_RETURN(interrupted_.emplace_back(), ReadRollout(*ledger, id));
    }
    return absl::OkStatus();
  }

  DrivenRun run_;
  const fs::path job_;
  const bool restarts_episodes_;
  double seconds_ = 0;
  int64_t lost_tokens_ = 0;
  std::vector<Rollout> interrupted_;
};

}  // namespace

absl::StatusOr<std::vector<BenchRow>> MeasurePreemptedWork(Workspace& workspace) {
  ASSIGN_OR_RETURN(const fs::path job, workspace.SlowToolJob());
  PreemptedJob ours(workspace.Path("resuming"), job, /*restarts_episodes=*/false);
  PreemptedJob peer(workspace.Path("restarting"), job, /*restarts_episodes=*/true);
  for (int life = 0; life < kLives; ++life) {
    RETURN_IF_ERROR(ours.LiveOnce());
    RETURN_IF_ERROR(peer.LiveOnce());
  }
  ASSIGN_OR_RETURN(const double our_rate, ours.TrainedTokensPerSecond());
  ASSIGN_OR_RETURN(const double peer_rate, peer.TrainedTokensPerSecond());
  return std::vector<BenchRow>{
      {"tokens_generated_again", "tokens", ours.lost_tokens(), peer.lost_tokens(), kPeer},
      {"work_under_preemption", "tokens/s", our_rate, peer_rate, kPeer, /*more_is_better=*/true}};
}

}  // namespace baton
