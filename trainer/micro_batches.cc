#include "trainer/micro_batches.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/status.h"
#include "model/image/spans.h"

namespace baton {
namespace {

absl::Status Require(bool condition, std::string_view violation) {
  return condition ? absl::OkStatus() : absl::InternalError(violation);
}

template <typename Range>
bool AllWithin(const Range& values, double low, double high) {
  return std::ranges::all_of(values, [=](double value) { return value >= low && value <= high; });
}

absl::Status CheckTokens(const proto::TrainingSequence& sequence, const ModelFacts& facts) {
  RETURN_IF_ERROR(Require(AllWithin(sequence.tokens(), 0, facts.vocab_size - 1), "a token is not in the vocabulary"));
  RETURN_IF_ERROR(Require(sequence.loss_weights_size() == sequence.tokens_size(), "it needs a loss weight per token"));
  RETURN_IF_ERROR(Require(AllWithin(sequence.loss_weights(), 0, std::numeric_limits<float>::max()),
                          "a loss weight is negative or not finite"));
  return Require(sequence.tokens().empty() || sequence.loss_weights(0) == 0, "its first token has a loss weight");
}

absl::Status CheckSamplingRecord(const proto::TrainingSequence& sequence, const ModelFacts& facts) {
  RETURN_IF_ERROR(Require(sequence.logprobs_size() == sequence.tokens_size(), "it needs a log-probability per token"));
  RETURN_IF_ERROR(Require(std::ranges::all_of(sequence.logprobs(), [](float x) { return std::isfinite(x); }),
                          "a log-probability is not finite"));
  RETURN_IF_ERROR(Require(sequence.top_p_sizes().empty() || sequence.top_p_sizes_size() == sequence.tokens_size(),
                          "it needs a top-p size per token, or none"));
  RETURN_IF_ERROR(Require(AllWithin(sequence.top_p_sizes(), 0, facts.vocab_size), "a top-p size is out of range"));
  return Require(std::isfinite(sequence.advantage()), "its advantage is not finite");
}

absl::StatusOr<std::span<const int32_t>> RoutingOfInputs(const proto::Routing& routing, int64_t inputs,
                                                         const ModelFacts& facts) {
  const int64_t width = int64_t{facts.moe_layers} * facts.experts_per_token;
  RETURN_IF_ERROR(Require(routing.first_position() == 0 && routing.positions() >= inputs &&
                              routing.experts_size() == routing.positions() * width,
                          "its routing does not cover its tokens"));
  const std::span<const int32_t> experts(routing.experts().data(), routing.experts_size());
  for (size_t first = 0; first < experts.size(); first += facts.experts_per_token) {
    const std::span<const int32_t> choice = experts.subspan(first, facts.experts_per_token);
    const bool skipped = AllWithin(choice, -1, -1);
    RETURN_IF_ERROR(Require(skipped || AllWithin(choice, 0, facts.experts - 1), "its routing names an unknown expert"));
  }
  return experts.first(inputs * width);
}

// `inputs` is empty if the sequence has no loss. `scale` is left to the caller.
absl::StatusOr<Example> ToExample(const proto::TrainingSequence& sequence, bool policy, bool replay,
                                  const ModelFacts& facts) {
  RETURN_IF_ERROR(CheckTokens(sequence, facts));
  if (policy) RETURN_IF_ERROR(CheckSamplingRecord(sequence, facts));
  int last = sequence.tokens_size() - 1;
  while (last > 0 && sequence.loss_weights(last) == 0) --last;
  if (last <= 0) return Example{};
  RETURN_IF_ERROR(Require(last <= facts.max_positions, "it is longer than the model's context"));
  Example example{.sequence = &sequence, .inputs = std::span(sequence.tokens().data(), last)};
  if (replay) {
    ASSIGN_OR_RETURN(example.routing, RoutingOfInputs(sequence.routing(), last, facts));
  }
  return example;
}

absl::Status MarkImages(const proto::Batch& batch, const ModelFacts& facts, Example& example) {
  const proto::TrainingSequence& sequence = *example.sequence;
  if (sequence.images().empty()) return absl::OkStatus();
  const auto tokens = std::make_shared<std::vector<int32_t>>(sequence.tokens().begin(), sequence.tokens().end());
  int end = 0;
  for (const proto::TrainingSequence::Image& image : sequence.images()) {
    RETURN_IF_ERROR(Require(image.file() >= 0 && image.file() < batch.image_files_size(), "an image has no file"));
    RETURN_IF_ERROR(Require(image.position() >= end, "its images are out of order"));
    const absl::StatusOr<ImageSpan> span =
        MarkSpan(facts.vision.get(), batch.image_files(image.file()), image.position(), *tokens);
    if (!span.ok()) return absl::InternalError(absl::StrCat("an image does not fit: ", span.status().message()));
    end = span->end();
  }
  example.marked = tokens;
  example.inputs = std::span(*tokens).first(example.inputs.size());
  return absl::OkStatus();
}

double TotalWeight(const Example& example) {
  return std::accumulate(example.sequence->loss_weights().begin(), example.sequence->loss_weights().end(), 0.0);
}

void SetScales(std::span<Example> examples, const proto::Batch& batch, const proto::TrainerSpec& spec) {
  const bool policy = batch.objective() == proto::Batch::POLICY;
  const double sequences = batch.sequences_size();
  double total_weight = 0;
  for (const Example& example : examples) total_weight += TotalWeight(example);
  for (Example& example : examples) {
    if (policy && spec.aggregation() == proto::TrainerSpec::SEQUENCE_MEAN) {
      example.scale = 1 / (sequences * TotalWeight(example));
    } else if (policy && spec.aggregation() == proto::TrainerSpec::CONSTANT) {
      example.scale = 1 / (sequences * spec.constant_length());
    } else {
      example.scale = 1 / total_weight;
    }
  }
}

int64_t CommonLength(std::span<const int32_t> a, std::span<const int32_t> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

// Positions that agree in both token and routing are computed once.
int64_t SharedInputs(const Example& a, const Example& b) {
  const int64_t tokens = CommonLength(a.inputs, b.inputs);
  if (a.routing.empty()) return tokens;
  return std::min(tokens, CommonLength(a.routing, b.routing) / (std::ssize(a.routing) / std::ssize(a.inputs)));
}

// How many of the sorted examples go into the next micro-batch. The prefix that spans a cut is computed again, so of
// the cuts that fit, this takes the one that repeats least for each token it covers.
size_t NextCut(std::span<const Example> sorted, int64_t max_tokens) {
  size_t best = 1;
  double best_waste = std::numeric_limits<double>::infinity();
  int64_t tokens = 0;
  int64_t shared = 0;
  for (size_t i = 0; i < sorted.size(); ++i) {
    tokens += std::ssize(sorted[i].inputs) - shared;
    if (tokens > max_tokens) break;
    shared = i + 1 < sorted.size() ? SharedInputs(sorted[i], sorted[i + 1]) : 0;
    if (const double waste = static_cast<double>(shared + 1) / static_cast<double>(tokens); waste <= best_waste) {
      best = i + 1;
      best_waste = waste;
    }
  }
  return best;
}

}  // namespace

absl::StatusOr<std::vector<Example>> CollectExamples(const proto::Batch& batch, const proto::TrainerSpec& spec,
                                                     const ModelFacts& facts) {
  const bool policy = batch.objective() == proto::Batch::POLICY;
  const bool replay = policy && spec.routing_replay() && facts.moe_layers > 0;
  std::vector<Example> examples;
  for (int i = 0; i < batch.sequences_size(); ++i) {
    const std::string name = absl::StrCat("sequence ", i);
    ASSIGN_OR_RETURN(Example example, WithContext(ToExample(batch.sequences(i), policy, replay, facts), name));
    if (example.inputs.empty()) continue;
    RETURN_IF_ERROR(WithContext(MarkImages(batch, facts, example), name));
    examples.push_back(std::move(example));
  }
  SetScales(examples, batch, spec);
  return examples;
}

std::vector<std::vector<Example>> PackMicroBatches(std::vector<Example> examples, int64_t max_tokens) {
  std::ranges::stable_sort(examples, std::ranges::lexicographical_compare, &Example::inputs);
  std::vector<std::vector<Example>> micro_batches;
  for (std::span<const Example> rest = examples; !rest.empty();) {
    const std::span<const Example> taken = rest.first(NextCut(rest, max_tokens));
    micro_batches.emplace_back(taken.begin(), taken.end());
    rest = rest.subspan(taken.size());
  }
  return micro_batches;
}

std::vector<std::vector<Example>> MicroBatchesOfRank(std::vector<Example> examples, int64_t max_tokens, int rank,
                                                     int ranks) {
  std::ranges::stable_sort(examples, std::ranges::lexicographical_compare, &Example::inputs);
  std::vector<int64_t> work_before = {0};
  for (size_t i = 0; i < examples.size(); ++i) {
    const int64_t shared = i > 0 ? SharedInputs(examples[i - 1], examples[i]) : 0;
    work_before.push_back(work_before.back() + std::ssize(examples[i].inputs) - shared);
  }
  std::vector<std::vector<Example>> shares(ranks);
  for (size_t i = 0; i < examples.size(); ++i) {
    const int64_t middle = (work_before[i] + work_before[i + 1]) / 2;
    shares[middle * ranks / (work_before.back() + 1)].push_back(std::move(examples[i]));
  }
  std::vector<std::vector<Example>> own;
  size_t most = 0;
  for (int other = 0; other < ranks; ++other) {
    std::vector<std::vector<Example>> micro_batches = PackMicroBatches(std::move(shares[other]), max_tokens);
    most = std::max(most, micro_batches.size());
    if (other == rank) own = std::move(micro_batches);
  }
  own.resize(most);
  return own;
}

}  // namespace baton
