// How many sampled tokens a second the ledger makes durable, beside what the disk allows.
#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/clock.h"
#include "base/random.h"
#include "base/status.h"
#include "base/unique_fd.h"
#include "storage/ledger.h"
#include "tools/bench/resume/parts.h"

namespace baton {
namespace {

constexpr int kDecodeBatch = 128;
constexpr int kGroupedIterations = 16;  // What arrives in 10 ms, at 200,000 tokens a second.
constexpr int kRolloutTokens = 512;
constexpr int kVocabulary = 129280;
constexpr int kExpertsPerPosition = 8;  // The quickstart's model: four layers, two experts in each.
constexpr absl::Duration kTurn = absl::Seconds(1);
constexpr int kTurns = 3;

// Takes the events of one decoding iteration.
using Sink = absl::FunctionRef<absl::Status(int64_t iteration, const std::vector<proto::RolloutEvent>& events)>;

class Decoder {
 public:
  // Only the sink is timed.
  absl::Status TakeTurn(Sink sink) {
    for (const absl::Time end = MonotonicNow() + kTurn; MonotonicNow() < end; ++iterations_) {
      for (proto::RolloutEvent& event : events_) Draw(*event.mutable_sampled());
      const absl::Time start = MonotonicNow();
      RETURN_IF_ERROR(sink(iterations_, events_));
      time_ += MonotonicNow() - start;
    }
    return absl::OkStatus();
  }

  double tokens_per_second() const { return iterations_ * kDecodeBatch / absl::ToDoubleSeconds(time_); }

 private:
  void Draw(proto::SampledTokens& sampled) {
    sampled.Clear();
    sampled.add_tokens(RandomBits(0, draws_++) % kVocabulary);
    sampled.add_logprobs(-RandomUnit(0, draws_++));
    sampled.set_weight_version(1);
    proto::Routing& routing = *sampled.mutable_routing();
    routing.set_first_position(iterations_ % kRolloutTokens);
    routing.set_positions(1);
    for (int i = 0; i < kExpertsPerPosition; ++i) routing.add_experts(RandomBits(0, draws_++) % 4);
  }

  std::vector<proto::RolloutEvent> events_{kDecodeBatch};
  int64_t iterations_ = 0;
  uint64_t draws_ = 0;
  absl::Duration time_;
};

absl::StatusOr<BenchRow> Measure(const Workspace& workspace, const std::string& name, int iterations_per_sync) {
  const auto syncs_after = [&](int64_t iteration) { return (iteration + 1) % iterations_per_sync == 0; };
  RETURN_IF_ERROR(Ledger::Create(workspace.Path(name), {}));
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToWrite(workspace.Path(name)));
  const auto commit = [&](int64_t iteration, const std::vector<proto::RolloutEvent>& events) {
    uint64_t rollout = iteration / kRolloutTokens * kDecodeBatch;
    for (const proto::RolloutEvent& event : events) ledger->Append(rollout++, iteration % kRolloutTokens, event);
    return syncs_after(iteration) ? ledger->Commit() : absl::OkStatus();
  };

  const fs::path plain = workspace.Path(name + ".plain");
  const UniqueFd file(::open(plain.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  if (!file.valid()) return ErrnoError("cannot create " + plain.string());
  const auto append = [&](int64_t iteration, const std::vector<proto::RolloutEvent>& events) {
    std::string bytes;
    for (const proto::RolloutEvent& event : events) event.AppendToString(&bytes);
    RETURN_IF_ERROR(WriteAll(file.get(), bytes));
    return !syncs_after(iteration) || ::fdatasync(file.get()) == 0 ? absl::OkStatus()
                                                                   : ErrnoError("cannot sync the peer's file");
  };

  Decoder ours;
  Decoder peer;
  for (int turn = 0; turn < kTurns; ++turn) {
    RETURN_IF_ERROR(ours.TakeTurn(commit));
    RETURN_IF_ERROR(peer.TakeTurn(append));
  }
  return BenchRow{name,
                  "tokens/s",
                  ours.tokens_per_second(),
                  peer.tokens_per_second(),
                  "appending to a plain file, and syncing it",
                  /*more_is_better=*/true};
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> MeasureLedgerSpeed(Workspace& workspace) {
  ASSIGN_OR_RETURN(const BenchRow single, Measure(workspace, "ledger_commits", 1));
  ASSIGN_OR_RETURN(const BenchRow grouped, Measure(workspace, "ledger_commits_grouped", kGroupedIterations));
  return std::vector<BenchRow>{single, grouped};
}

}  // namespace baton
