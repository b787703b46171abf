// A rollout's state, which is a fold over its events. The coordinator, exports and reports all read this one fold.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/record/phase_times.h"
#include "storage/ledger.h"

namespace baton {

// The tokens of one conversation. The four lists have the same length.
struct TokenSequence {
  std::vector<int32_t> tokens;
  std::vector<uint64_t> weight_versions;  // 0 where the token was given, not sampled.
  std::vector<float> logprobs;
  std::vector<int32_t> top_p_sizes;  // 0 where it was not sampled, or top-p was off.
  proto::Routing routing;            // From position 0.
  std::vector<proto::Context::Image> images;
  int32_t sampled = 0;

  int32_t size() const { return static_cast<int32_t>(tokens.size()); }
};

struct Turn {
  proto::Reply reply;
  std::vector<proto::ExecResult> results;  // Of the reply's calls, so far.
  std::map<int, std::string> images;       // The files that some of those calls printed, by the call's index.
  // Where the reply's tokens are: in which of the rollout's sequences, from which position up to which.
  int sequence = 0;
  int32_t begin = 0;
  int32_t end = 0;
  int harness_step = -1;  // Whose request the reply answers.
};

struct Rollout {
  uint64_t id = 0;
  uint32_t events = 0;
  proto::Dispatched dispatched;
  std::optional<proto::ExecResult> setup;  // It may have run in the sandbox of another of the group.
  proto::SetupLayer setup_layer;           // Empty if there is none.
  TokenSequence sequence;
  std::vector<TokenSequence> later_sequences;  // Of a harness that has rewritten its history, or keeps several.
  int open_sequence = 0;                       // The one that was extended last. `sequence` is number 0.
  std::optional<int32_t> reply_start;          // Where the reply being sampled begins; empty between replies.
  std::vector<Turn> turns;
  // A harness's file changes, evidence and time are moved from its steps to the last result of the turn before them.
  // Those from before its first turn wait in `harness_start`, and go to that turn.
  std::vector<proto::HarnessStep> harness_steps;
  proto::ExecResult harness_start;
  uint64_t result_bytes = 0;  // Of all the calls' results, as stored.
  int rebuilds = 0;           // Of its sandbox.
  std::optional<proto::Stopped> stopped;
  std::optional<proto::Verdict> verdict;
  std::optional<proto::Settled> settled;
  PhaseTimes times;  // Only of a rollout that was read from the ledger, which gives events their times.

  // FailedPrecondition, changing nothing, for an event that cannot come next.
  absl::Status Apply(const proto::RolloutEvent& event);

  // At least one, which may be empty.
  int sequence_count() const { return 1 + static_cast<int>(later_sequences.size()); }
  const TokenSequence& SequenceAt(int index) const { return index == 0 ? sequence : later_sequences.at(index - 1); }

  // In all sequences.
  int32_t SampledTokens() const;

  // The earliest call that has no result, or null.
  const proto::Call* PendingCall() const;

  // Setup's result, then each call's.
  std::vector<const proto::ExecResult*> Results() const;

  // Time that the agent's own commands have run.
  double CommandSeconds() const;

  proto::EndReason end_reason() const;
  std::optional<double> reward() const;
};

// The file of an image in `rollout`, whose task is `task`. DataLoss if the record lacks it.
absl::StatusOr<std::string_view> ImageFile(const Rollout& rollout, const proto::Task& task,
                                           const proto::Context::Image& image);

absl::StatusOr<Rollout> ReadRollout(const Ledger& ledger, uint64_t id);

// "turn_limit" and so on.
std::string EndReasonName(proto::EndReason reason);

}  // namespace baton
