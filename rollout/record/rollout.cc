#include "rollout/record/rollout.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace baton {
namespace {

using Event = proto::RolloutEvent;

template <typename Tokens>
void AppendTokens(const Tokens& tokens, uint64_t weight_version, TokenSequence& sequence) {
  sequence.tokens.insert(sequence.tokens.end(), tokens.begin(), tokens.end());
  sequence.weight_versions.resize(sequence.tokens.size(), weight_version);
  sequence.logprobs.resize(sequence.tokens.size());
  sequence.top_p_sizes.resize(sequence.tokens.size());
}

// Each position keeps the one routing row of the weights that first computed it.
bool Continues(const proto::SampledTokens& sampled, const TokenSequence& sequence) {
  const int count = sampled.tokens_size();
  const proto::Routing& routing = sampled.routing();
  return sampled.weight_version() != 0 && sampled.logprobs_size() == count &&
         std::ranges::all_of(sampled.logprobs(), [](float logprob) { return std::isfinite(logprob); }) &&
         (sampled.top_p_sizes().empty() || sampled.top_p_sizes_size() == count) &&
         (routing.experts().empty() || (routing.first_position() == sequence.routing.positions() &&
                                        routing.first_position() + routing.positions() <= sequence.size() + count));
}

void AppendSampled(const proto::SampledTokens& sampled, TokenSequence& sequence) {
  const int32_t start = sequence.size();
  AppendTokens(sampled.tokens(), sampled.weight_version(), sequence);
  std::ranges::copy(sampled.logprobs(), sequence.logprobs.begin() + start);
  std::ranges::copy(sampled.top_p_sizes(), sequence.top_p_sizes.begin() + start);
  sequence.sampled += sampled.tokens_size();
  if (sampled.routing().experts().empty()) return;
  sequence.routing.set_positions(sequence.routing.positions() + sampled.routing().positions());
  sequence.routing.mutable_experts()->MergeFrom(sampled.routing().experts());
}

TokenSequence& OpenSequence(Rollout& rollout) {
  return rollout.open_sequence == 0 ? rollout.sequence : rollout.later_sequences[rollout.open_sequence - 1];
}

void AddContext(const proto::Context& context, Rollout& rollout) {
  if (context.sequence() == rollout.sequence_count()) rollout.later_sequences.emplace_back();
  rollout.open_sequence = context.sequence();
  TokenSequence& sequence = OpenSequence(rollout);
  AppendTokens(context.tokens(), 0, sequence);
  sequence.images.insert(sequence.images.end(), context.images().begin(), context.images().end());
  rollout.reply_start = sequence.size();
}

// Nothing says which of a reply's calls the harness ran when, so each has a result from the start.
void AddTurn(const proto::Reply& reply, Rollout& rollout) {
  const int32_t end = OpenSequence(rollout).size();
  rollout.turns.push_back({.reply = reply,
                           .sequence = rollout.open_sequence,
                           .begin = std::exchange(rollout.reply_start, std::nullopt).value_or(end),
                           .end = end,
                           .harness_step = static_cast<int>(rollout.harness_steps.size()) - 1});
  if (!reply.has_harness()) return;
  rollout.turns.back().results.resize(reply.calls_size());
  rollout.turns.back().results.back() = std::exchange(rollout.harness_start, {});
}

void AddHarnessStep(const proto::HarnessStep& step, Rollout& rollout) {
  rollout.result_bytes += step.ByteSizeLong();
  proto::ExecResult& sum = rollout.turns.empty() ? rollout.harness_start : rollout.turns.back().results.back();
  proto::ExecResult effects = step.result();
  effects.clear_output();
  effects.clear_omitted_bytes();
  effects.clear_harness();
  if (rollout.turns.empty()) effects.clear_evidence();  // The model has had no say yet.
  effects.set_seconds(sum.seconds() + effects.seconds());
  sum.clear_background_processes();
  sum.MergeFrom(effects);
  for (int i = 0; i < step.outputs_size(); ++i) {
    rollout.turns[step.continued_turn()].results[i].set_output(step.outputs(i));
  }
  proto::HarnessStep& kept = rollout.harness_steps.emplace_back(step);
  kept.clear_outputs();
  kept.mutable_result()->clear_changes();
  kept.mutable_result()->clear_evidence();
}

bool CanTakeStep(const Rollout& rollout, const proto::HarnessStep& step) {
  if (rollout.reply_start || (!rollout.turns.empty() && !rollout.turns.back().reply.has_harness())) return false;
  const int turn = step.continued_turn();
  return step.outputs().empty() || (turn >= 0 && turn < std::ssize(rollout.turns) &&
                                    step.outputs_size() <= std::ssize(rollout.turns[turn].results));
}

bool CanComeNext(const Rollout& rollout, const Event& event) {
  if (event.has_dispatched() || rollout.events == 0) return event.has_dispatched() && rollout.events == 0;
  if (event.has_settled() || rollout.verdict) return event.has_settled() && rollout.verdict && !rollout.settled;
  if (event.has_verdict()) return rollout.stopped || !event.verdict().has_reward();
  if (event.has_rebuilt()) return rollout.setup || !rollout.turns.empty() || !rollout.harness_steps.empty();
  if (rollout.stopped) return false;
  switch (event.event_case()) {
    case Event::kSetup:
      return rollout.events == 1;
    case Event::kContext:
      return !rollout.reply_start && rollout.PendingCall() == nullptr && event.context().sequence() >= 0 &&
             event.context().sequence() <= rollout.sequence_count();
    case Event::kSampled:
      return rollout.reply_start && Continues(event.sampled(), rollout.SequenceAt(rollout.open_sequence));
    case Event::kReply:
      return rollout.PendingCall() == nullptr && (!event.reply().has_harness() || !event.reply().calls().empty());
    case Event::kHarnessStep:
      return CanTakeStep(rollout, event.harness_step());
    case Event::kResult:
      return rollout.PendingCall() != nullptr;
    default:
      return event.has_stopped();
  }
}

}  // namespace

absl::Status Rollout::Apply(const Event& event) {
  if (!CanComeNext(*this, event)) {
    return absl::FailedPreconditionError(absl::StrCat("rollout ", id, ": an event of kind ",
                                                      static_cast<int>(event.event_case()),
                                                      " cannot stand at position ", events));
  }
  ++events;
  times.Add(event);
  switch (event.event_case()) {
    case Event::kDispatched:
      dispatched = event.dispatched();
      break;
    case Event::kSetup:
      setup = event.setup();
      setup_layer = event.setup_layer();
      break;
    case Event::kContext:
      AddContext(event.context(), *this);
      break;
    case Event::kSampled:
      AppendSampled(event.sampled(), OpenSequence(*this));
      break;
    case Event::kReply:
      AddTurn(event.reply(), *this);
      break;
    case Event::kHarnessStep:
      AddHarnessStep(event.harness_step(), *this);
      break;
    case Event::kResult:
      if (!event.image().empty()) turns.back().images[static_cast<int>(turns.back().results.size())] = event.image();
      turns.back().results.push_back(event.result());
      result_bytes += event.result().ByteSizeLong() + event.image().size();
      break;
    case Event::kStopped:
      stopped = event.stopped();
      break;
    case Event::kVerdict:
      verdict = event.verdict();
      break;
    case Event::kSettled:
      settled = event.settled();
      break;
    case Event::kRebuilt:
      ++rebuilds;
      break;
    case Event::EVENT_NOT_SET:
      break;
  }
  return absl::OkStatus();
}

int32_t Rollout::SampledTokens() const {
  int64_t sampled = sequence.sampled;
  for (const TokenSequence& later : later_sequences) sampled += later.sampled;
  for (const Turn& turn : turns) sampled += turn.reply.chat().completion_tokens();  // An endpoint's own count.
  return static_cast<int32_t>(std::min<int64_t>(sampled, std::numeric_limits<int32_t>::max()));
}

const proto::Call* Rollout::PendingCall() const {
  if (turns.empty() || std::ssize(turns.back().results) == turns.back().reply.calls_size()) return nullptr;
  return &turns.back().reply.calls(turns.back().results.size());
}

std::vector<const proto::ExecResult*> Rollout::Results() const {
  std::vector<const proto::ExecResult*> results;
  if (setup) results.push_back(&*setup);
  if (turns.empty() && !harness_steps.empty()) results.push_back(&harness_start);
  for (const Turn& turn : turns) {
    for (const proto::ExecResult& result : turn.results) results.push_back(&result);
  }
  return results;
}

double Rollout::CommandSeconds() const {
  double seconds = harness_start.seconds();
  for (const Turn& turn : turns) {
    for (const proto::ExecResult& result : turn.results) seconds += result.seconds();
  }
  return seconds;
}

proto::EndReason Rollout::end_reason() const {
  if (verdict && !verdict->has_reward()) return verdict->failure();
  return stopped ? stopped->reason() : proto::RUNNING;
}

std::optional<double> Rollout::reward() const {
  if (!verdict || !verdict->has_reward()) return std::nullopt;
  return verdict->reward();
}

absl::StatusOr<std::string_view> ImageFile(const Rollout& rollout, const proto::Task& task,
                                           const proto::Context::Image& image) {
  if (!image.has_turn()) {
    if (image.index() >= 0 && image.index() < task.images_size()) return task.images(image.index());
  } else if (image.turn() >= 0 && image.turn() < std::ssize(rollout.turns)) {
    const std::map<int, std::string>& files = rollout.turns[image.turn()].images;
    if (const auto found = files.find(image.index()); found != files.end()) return found->second;
  }
  return absl::DataLossError(
      absl::StrCat("rollout ", rollout.id, ": the image at position ", image.position(), " is missing"));
}

absl::StatusOr<Rollout> ReadRollout(const Ledger& ledger, uint64_t id) {
  Rollout rollout{.id = id};
  RETURN_IF_ERROR(ledger.ForEachEvent(id, [&](const Event& event) { return rollout.Apply(event); }));
  return rollout;
}

std::string EndReasonName(proto::EndReason reason) { return absl::AsciiStrToLower(proto::EndReason_Name(reason)); }

}  // namespace baton
