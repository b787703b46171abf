#include "inference/engine.h"

#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/exceptions.h"
#include "base/random.h"
#include "base/status.h"
#include "inference/kv_cache.h"
#include "model/kernels/parallel_tasks.h"
#include "model/model.h"

namespace baton {
namespace {

constexpr int kDefaultBatchTokens = 512;
constexpr int kDefaultSequences = 256;
constexpr int64_t kDefaultCacheBytes = int64_t{2} << 30;
constexpr int64_t kLargestInt = std::numeric_limits<int32_t>::max();
constexpr int64_t kLogitsWorthThreads = 1 << 16;

absl::StatusOr<int> CountPages(const proto::EngineSpec& spec, const PageShape& shape, int max_context,
                               int max_sequences) {
  int64_t pages = spec.kv_cache_bytes() / shape.bytes;
  if (spec.kv_cache_bytes() == 0) {
    const int64_t for_one = max_context / shape.tokens + 2;
    const int64_t least = spec.max_context() > 0 ? for_one : 2;
    pages = std::clamp(kDefaultCacheBytes / shape.bytes, least, for_one * max_sequences);
  }
  if (pages < 2) {
    return BadInput("a KV cache of ", spec.kv_cache_bytes(), " bytes is too small: this model needs at least ",
                    2 * shape.bytes);
  }
  return std::min(pages, kLargestInt / shape.tokens);
}

SamplingRule RuleOf(const proto::GenerateRequest& request) {
  return {.temperature = request.sampling().temperature(), .top_p = request.sampling().top_p()};
}

void Fail(const absl::Status& cause, proto::GenerateChunk& chunk) {
  chunk.set_finish(proto::GenerateChunk::FAILED);
  chunk.set_error(cause.message());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const Model& model, const proto::EngineSpec& spec) {
  if (spec.max_batch_tokens() < 0 || spec.max_sequences() < 0 || spec.kv_cache_bytes() < 0 || spec.max_context() < 0) {
    return BadInput("the engine's limits cannot be negative: ", spec.ShortDebugString());
  }
  const ModelFacts& facts = model.facts();
  ASSIGN_OR_RETURN(const PageShape shape, PageShape::For(facts.streams));
  const int max_context = std::min(facts.max_positions, spec.max_context() > 0 ? spec.max_context() : kLargestInt);
  const int max_sequences = spec.max_sequences() > 0 ? spec.max_sequences() : kDefaultSequences;
  ASSIGN_OR_RETURN(const int pages, CountPages(spec, shape, max_context, max_sequences));
  const SchedulerOptions options{
      .max_batch_tokens = spec.max_batch_tokens() > 0 ? spec.max_batch_tokens() : kDefaultBatchTokens,
      .max_sequences = max_sequences,
      .pages = pages,
      .page_tokens = shape.tokens,
      .routing_width = facts.moe_layers * facts.experts_per_token};
  std::unique_ptr<Engine> engine(new Engine(model, options, max_context));
  if (const absl::Status reserved = engine->ReserveCache(); !reserved.ok()) return BadInput(reserved.message());
  return engine;
}

Engine::Engine(const Model& model, const SchedulerOptions& options, int max_context)
    : model_(model), options_(options), max_context_(max_context), scheduler_(options) {}

Engine::~Engine() = default;

void Engine::Add(const proto::GenerateRequest& request) {
  const absl::Status usable = CheckRequest(request);
  const int length = request.tokens_size();
  const int max_length = std::min<int64_t>(max_context_, int64_t{length} + request.max_new_tokens());
  if (!usable.ok() || length == max_length) {
    proto::GenerateChunk& chunk = *ended_.add_chunks();
    chunk.set_request_id(request.id());
    chunk.mutable_sampled()->set_weight_version(weight_version_);
    chunk.set_finish(proto::GenerateChunk::LENGTH);
    if (!usable.ok()) Fail(usable, chunk);
    return;
  }
  scheduler_.Add(request.id(), {request.tokens().begin(), request.tokens().end()});
  requests_[request.id()] = {.rule = RuleOf(request),
                             .seed = request.seed(),
                             .stop_tokens = {request.stop_tokens().begin(), request.stop_tokens().end()},
                             .length = length,
                             .max_length = max_length,
                             .routing_from = request.routing_from()};
}

void Engine::Cancel(uint64_t id) {
  if (requests_.erase(id) > 0) scheduler_.Remove(id);
}

void Engine::DropCache() {
  scheduler_.DropCache();
  cache_.reset();
}

void Engine::AdoptWeights(uint64_t version) {
  DropCache();
  weight_version_ = version;
}

absl::StatusOr<proto::InferenceReport> Engine::Step() {
  proto::InferenceReport report = std::exchange(ended_, {});
  if (requests_.empty()) return report;
  if (cache_ == nullptr) RETURN_IF_ERROR(ReserveCache());

  const BatchPlan plan = scheduler_.Plan();
  std::vector<absl::StatusOr<SampledToken>> tokens;
  RETURN_IF_ERROR(CatchExceptions("the forward pass", [&] {
    tokens = Compute(plan);
    return absl::OkStatus();
  }));
  for (size_t i = 0; i < tokens.size(); ++i) {
    const uint64_t id = plan.draws[i].sequence;
    proto::GenerateChunk& chunk = *report.add_chunks();
    chunk.set_request_id(id);
    chunk.mutable_sampled()->set_weight_version(weight_version_);
    if (tokens[i].ok()) {
      Accept(id, *tokens[i], chunk);
    } else {
      Fail(tokens[i].status(), chunk);
    }
    if (chunk.finish() != proto::GenerateChunk::NOT_FINISHED) Cancel(id);
  }
  return report;
}

absl::Status Engine::CheckRequest(const proto::GenerateRequest& request) const {
  if (request.tokens().empty()) return BadInput("the prompt has no tokens");
  if (request.tokens_size() > max_context_) {
    return BadInput("the prompt has ", request.tokens_size(), " tokens, but the context holds ", max_context_);
  }
  const int64_t vocab_size = model_.facts().vocab_size;
  for (const int32_t token : request.tokens()) {
    if (token < 0 || token >= vocab_size)
      return BadInput("token ", token, " is outside the vocabulary of ", vocab_size);
  }
  RETURN_IF_ERROR(CheckSamplingRule(RuleOf(request)));
  if (request.max_new_tokens() < 0) return BadInput("max_new_tokens cannot be negative");
  if (request.routing_from() < 0) return BadInput("routing_from cannot be negative");
  return CheckFits(request.tokens_size());
}

absl::Status Engine::CheckFits(int64_t tokens) const {
  if (tokens <= scheduler_.capacity()) return absl::OkStatus();
  return BadInput("a sequence of ", tokens, " tokens does not fit in the KV cache, which holds ",
                  scheduler_.capacity());
}

absl::Status Engine::ReserveCache() {
  const c10::InferenceMode inference_mode;
  return CatchExceptions("reserving the KV cache", [&] {
    cache_ = std::make_unique<KvCache>(model_.facts().streams, options_.pages, options_.page_tokens, model_.device());
    return absl::OkStatus();
  });
}

// Runs the forward pass, and returns a token for each of the plan's draws.
std::vector<absl::StatusOr<SampledToken>> Engine::Compute(const BatchPlan& plan) {
  const c10::InferenceMode inference_mode;
  cache_->CopyPages(plan.copies);
  PagedBatch batch(*cache_, plan);
  const ForwardResult result = model_.Forward(batch);
  const size_t experts = batch.layout().size() * options_.routing_width;
  scheduler_.Commit({experts > 0 ? result.routing.const_data_ptr<int32_t>() : nullptr, experts});
  computed_tokens_ += batch.layout().size();
  if (plan.draws.empty()) return {};

  std::vector<int64_t> rows(plan.draws.size());
  std::ranges::transform(plan.draws, rows.begin(), &BatchPlan::Draw::row);
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  const at::Tensor hidden = result.hidden.index_select(0, IndexTensor(rows, model_.device()));
  const at::Tensor logits = model_.head()(hidden).to(at::kCPU, at::kFloat).contiguous();  // [rows, vocabulary]

  const int64_t vocab_size = logits.size(1);
  const std::span<const float> all_logits(logits.const_data_ptr<float>(), logits.numel());
  std::vector<absl::StatusOr<SampledToken>> tokens(plan.draws.size());
  ParallelTasks(std::ssize(tokens), std::ssize(tokens) * vocab_size >= kLogitsWorthThreads, [&](int64_t i) {
    const Request& request = requests_.at(plan.draws[i].sequence);
    const int64_t row = std::ranges::lower_bound(rows, plan.draws[i].row) - rows.begin();
    tokens[i] = SampleToken(all_logits.subspan(row * vocab_size, vocab_size), request.rule,
                            RandomUnit(request.seed, request.length));
  });
  return tokens;
}

void Engine::Accept(uint64_t id, const SampledToken& token, proto::GenerateChunk& chunk) {
  Request& request = requests_.at(id);
  proto::SampledTokens& sampled = *chunk.mutable_sampled();
  sampled.add_tokens(token.token);
  sampled.add_logprobs(token.logprob);
  if (request.rule.has_top_p()) sampled.add_top_p_sizes(token.top_p_size);
  if (options_.routing_width > 0) ReportRouting(id, request, *sampled.mutable_routing());

  ++request.length;
  if (std::ranges::find(request.stop_tokens, token.token) != request.stop_tokens.end()) {
    chunk.set_finish(proto::GenerateChunk::STOP_TOKEN);
  } else if (request.length == request.max_length) {
    chunk.set_finish(proto::GenerateChunk::LENGTH);
  } else if (const absl::Status fits = CheckFits(request.length); !fits.ok()) {
    Fail(fits, chunk);
  } else {
    scheduler_.Append(id, token.token);
  }
}

void Engine::ReportRouting(uint64_t id, Request& request, proto::Routing& routing) const {
  routing.set_first_position(request.routing_from);
  for (; request.routing_from < request.length; ++request.routing_from) {
    const std::span<const int32_t> experts = scheduler_.Routing(id, request.routing_from);
    routing.mutable_experts()->Add(experts.begin(), experts.end());
  }
  routing.set_positions(request.routing_from - routing.first_position());
}

absl::StatusOr<std::vector<proto::GenerateChunk>> GenerateAll(Engine& engine,
                                                              std::span<const proto::GenerateRequest> requests) {
  std::vector<proto::GenerateChunk> results(requests.size());
  absl::flat_hash_map<uint64_t, size_t> places;
  for (size_t i = 0; i < requests.size(); ++i) {
    places[requests[i].id()] = i;
    engine.Add(requests[i]);
  }
  while (!engine.idle()) {
    ASSIGN_OR_RETURN(const proto::InferenceReport report, engine.Step());
    for (const proto::GenerateChunk& chunk : report.chunks())
      AppendChunk(chunk, results[places.at(chunk.request_id())]);
  }
  return results;
}

void AppendChunk(const proto::GenerateChunk& next, proto::GenerateChunk& whole) {
  const proto::Routing& routing = whole.sampled().routing();
  const int first_position = routing.first_position();
  const int positions = routing.positions();
  whole.MergeFrom(next);
  if (positions == 0) return;
  proto::Routing& joined = *whole.mutable_sampled()->mutable_routing();
  joined.set_first_position(first_position);
  joined.set_positions(positions + next.sampled().routing().positions());
}

}  // namespace baton
