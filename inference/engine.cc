#include "inference/engine.h"

#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <utility>

#include "base/exceptions.h"
#include "base/random.h"
#include "base/status.h"
#include "inference/forward_pass.h"
#include "inference/kv_cache.h"
#include "inference/offload.h"
#include "inference/speculation.h"
#include "model/kernels/device_kernels.h"
#include "model/kernels/parallel_tasks.h"
#include "model/model.h"

namespace baton {
namespace {

constexpr int64_t kLogitsWorthThreads = 1 << 16;

SamplingRule RuleOf(const proto::GenerateRequest& request) {
  return {.temperature = request.sampling().temperature(), .top_p = request.sampling().top_p()};
}

// `logits` is [rows, vocabulary]. They stay on a device that has a kernel, unless the host must say what is wrong.
std::vector<absl::StatusOr<SampledToken>> SampleRows(const at::Tensor& logits, std::span<const TokenDraw> draws) {
  std::vector<absl::StatusOr<SampledToken>> samples(draws.size());
  if (const auto& kernel = KernelsFor(logits).draw_tokens) {
    const std::vector<DrawnToken> drawn = kernel(logits, draws);
    std::ranges::transform(drawn, samples.begin(),
                           [](DrawnToken own) { return SampledToken{own.token, own.logprob, own.top_p_size}; });
    if (std::ranges::all_of(drawn, [](DrawnToken own) { return own.token >= 0; })) return samples;
  }
  const at::Tensor host = logits.to(at::kCPU, at::kFloat).contiguous();
  const int64_t vocab_size = host.size(1);
  const std::span<const float> all_logits(host.const_data_ptr<float>(), host.numel());
  ParallelTasks(std::ssize(draws), std::ssize(draws) * vocab_size >= kLogitsWorthThreads, [&](int64_t i) {
    const TokenDraw& draw = draws[i];
    samples[i] = SampleToken(all_logits.subspan(draw.row * vocab_size, vocab_size),
                             {.temperature = draw.temperature, .top_p = draw.top_p}, draw.unit);
  });
  return samples;
}

void Fail(const absl::Status& cause, proto::GenerateChunk& chunk) {
  chunk.set_finish(proto::GenerateChunk::FAILED);
  chunk.set_error(cause.message());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const Model& model, const proto::EngineSpec& spec) {
  ASSIGN_OR_RETURN(const EngineLimits limits, EngineLimits::For(model.facts(), spec));
  std::unique_ptr<Engine> engine(new Engine(model, limits));
  if (Offload::IsWanted(spec)) {
    engine->offload_ =
        std::make_unique<Offload>(model.facts(), c10::DeviceTypeName(model.device().type()), limits, spec);
  }
  if (const absl::Status reserved = engine->ReserveCache(); !reserved.ok()) return BadInput(reserved.message());
  return engine;
}

Engine::Engine(const Model& model, const EngineLimits& limits)
    : model_(model),
      limits_(limits),
      scheduler_(limits.scheduler),
      images_(std::make_unique<ImageCache>(model.facts().vision.get())) {}

Engine::~Engine() = default;

void Engine::Add(const proto::GenerateRequest& request) {
  std::vector<int32_t> tokens(request.tokens().begin(), request.tokens().end());
  absl::Status usable = CheckRequest(request);
  if (usable.ok()) usable = AddImages(request, tokens);
  const int length = request.tokens_size();
  const int max_length = std::min<int64_t>(limits_.max_context, int64_t{length} + request.max_new_tokens());
  if (!usable.ok() || length == max_length) {
    proto::GenerateChunk& chunk = *ended_.add_chunks();
    chunk.set_request_id(request.id());
    chunk.mutable_sampled()->set_weight_version(weight_version_);
    chunk.set_finish(proto::GenerateChunk::LENGTH);
    if (!usable.ok()) Fail(usable, chunk);
    images_->Forget(request.id());
    return;
  }
  scheduler_.Add(request.id(), std::move(tokens));
  requests_[request.id()] = {.rule = RuleOf(request),
                             .seed = request.seed(),
                             .stop_tokens = {request.stop_tokens().begin(), request.stop_tokens().end()},
                             .length = length,
                             .max_length = max_length,
                             .routing_from = request.routing_from(),
                             .top_logprobs = request.top_logprobs()};
}

void Engine::Cancel(uint64_t id) {
  if (requests_.erase(id) == 0) return;
  scheduler_.Remove(id);
  images_->Forget(id);
  if (offload_) offload_->Forget(id);
}

void Engine::DropCache() {
  scheduler_.DropCache();
  cache_.reset();
  images_->DropEmbeddings();
}

void Engine::AdoptWeights(uint64_t version, std::optional<uint64_t> checksum) {
  DropCache();
  weight_version_ = version;
  checksum_ = checksum;
}

absl::StatusOr<proto::InferenceReport> Engine::Step() {
  proto::InferenceReport report = std::exchange(ended_, {});
  if (requests_.empty()) return report;
  if (cache_ == nullptr) RETURN_IF_ERROR(ReserveCache());
  RETURN_IF_ERROR(CatchExceptions("the forward pass", [&] {
    Iterate(report);
    return absl::OkStatus();
  }));
  return report;
}

EngineCounts Engine::counts() const {
  EngineCounts counts = counts_;
  counts.embedded_images = images_->embedded_spans();
  if (offload_) counts.restored_tokens = offload_->restored_tokens();
  return counts;
}

int64_t Engine::allocated_bytes() const { return cache_ ? cache_->allocated_bytes() : 0; }

int64_t Engine::held_bytes() const {
  return scheduler_.held_pages() * limits_.shape.page_bytes + scheduler_.held_slots() * limits_.shape.slot_bytes;
}

absl::Status Engine::CheckRequest(const proto::GenerateRequest& request) const {
  if (request.tokens().empty()) return BadInput("the prompt has no tokens");
  if (request.tokens_size() > limits_.max_context) {
    return BadInput("the prompt has ", request.tokens_size(), " tokens, but the context holds ", limits_.max_context);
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

absl::Status Engine::AddImages(const proto::GenerateRequest& request, std::span<int32_t> tokens) {
  for (int i = 0; i < request.images_size(); ++i) {
    const proto::RequestImage& image = request.images(i);
    RETURN_IF_ERROR(
        WithContext(images_->Add(request.id(), image.file(), image.position(), tokens), absl::StrCat("image ", i + 1)));
  }
  return absl::OkStatus();
}

absl::Status Engine::CheckFits(int64_t tokens) const {
  if (tokens <= scheduler_.capacity()) return absl::OkStatus();
  return BadInput("a sequence of ", tokens, " tokens does not fit in the KV cache, which holds ",
                  scheduler_.capacity());
}

absl::Status Engine::ReserveCache() {
  const c10::InferenceMode inference_mode;
  return CatchExceptions("reserving the KV cache", [&] {
    cache_ = std::make_unique<KvCache>(model_.facts(), limits_, model_.device());
    return absl::OkStatus();
  });
}

void Engine::Iterate(proto::InferenceReport& report) {
  const c10::InferenceMode inference_mode;
  if (offload_) {
    if (!checksum_) checksum_ = model_.Checksum();
    offload_->UseWeights(*checksum_);
    offload_->Restore(scheduler_, *cache_);
  }
  const BatchPlan plan = scheduler_.Plan();
  const Samples samples = Compute(plan);
  std::vector<uint64_t> finished;
  std::span<const absl::StatusOr<SampledToken>> rest = samples;
  for (const BatchPlan::Draw& draw : plan.draws) {
    proto::GenerateChunk& chunk = *report.add_chunks();
    Conclude(draw, rest.first(draw.proposals.size() + 1), chunk);
    rest = rest.subspan(draw.proposals.size() + 1);
    if (chunk.finish() != proto::GenerateChunk::NOT_FINISHED) finished.push_back(draw.sequence);
  }
  if (offload_) {
    for (const Segment& segment : plan.segments) offload_->Save(segment.sequence, scheduler_, *cache_);
  }
  for (const uint64_t id : finished) Cancel(id);
  if (limits_.draft_tokens > 0) Speculate(plan);
}

// Runs the forward pass, and samples a token from each row of each draw.
Engine::Samples Engine::Compute(const BatchPlan& plan) {
  const at::Tensor hidden = RunPlan(model_, plan, *cache_, scheduler_, images_.get());
  counts_.computed_tokens += plan.rows;
  counts_.decoder_tokens += plan.decoder_rows;
  if (plan.draws.empty()) return {};

  std::vector<TokenDraw> draws;
  std::vector<int32_t> rows;
  std::vector<const Request*> owners;
  for (const BatchPlan::Draw& draw : plan.draws) {
    const Request& request = requests_.at(draw.sequence);
    for (int i = 0; i <= std::ssize(draw.proposals); ++i) {
      draws.push_back({rows.emplace_back(draw.row + i), request.rule.temperature, request.rule.top_p,
                       RandomUnit(request.seed, request.length + i)});
      owners.push_back(&request);
    }
  }
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  for (TokenDraw& draw : draws) draw.row = std::ranges::lower_bound(rows, draw.row) - rows.begin();
  const at::Tensor logits = model_.head()(hidden.index_select(0, LongTensor(rows, model_.device())));
  Samples samples = SampleRows(logits, draws);
  for (size_t i = 0; i < samples.size(); ++i) {
    if (owners[i]->top_logprobs <= 0 || !samples[i].ok()) continue;
    const at::Tensor row = logits.select(0, draws[i].row).to(at::kCPU, at::kFloat).contiguous();
    const std::span<const float> values(row.const_data_ptr<float>(), row.numel());
    samples[i]->alternatives = TopAlternatives(values, owners[i]->rule, *samples[i], owners[i]->top_logprobs);
  }
  return samples;
}

// Takes the samples for as long as each was the proposal that the next one assumed.
void Engine::Conclude(const BatchPlan::Draw& draw, std::span<const absl::StatusOr<SampledToken>> samples,
                      proto::GenerateChunk& chunk) {
  Request& request = requests_.at(draw.sequence);
  chunk.set_request_id(draw.sequence);
  chunk.mutable_sampled()->set_weight_version(weight_version_);
  const auto goes_on = [&] { return chunk.finish() == proto::GenerateChunk::NOT_FINISHED; };
  int accepted = 0;
  for (;; ++accepted) {
    const absl::StatusOr<SampledToken>& sample = samples[accepted];
    sample.ok() ? Accept(request, *sample, chunk) : Fail(sample.status(), chunk);
    if (!goes_on() || accepted == std::ssize(draw.proposals) || sample->token != draw.proposals[accepted]) break;
  }
  counts_.proposals += std::ssize(draw.proposals);
  counts_.accepted_proposals += accepted;
  if (limits_.scheduler.routing_width > 0 && chunk.sampled().tokens_size() > 0) {
    ReportRouting(draw.sequence, request, *chunk.mutable_sampled()->mutable_routing());
  }
  scheduler_.Settle(draw.sequence, accepted);
  if (goes_on()) scheduler_.Append(draw.sequence, samples[accepted]->token);
}

void Engine::Accept(Request& request, const SampledToken& token, proto::GenerateChunk& chunk) const {
  proto::SampledTokens& sampled = *chunk.mutable_sampled();
  sampled.add_tokens(token.token);
  sampled.add_logprobs(token.logprob);
  if (request.rule.has_top_p()) sampled.add_top_p_sizes(token.top_p_size);
  if (request.top_logprobs > 0) {
    proto::Alternatives& top = *chunk.add_alternatives();
    for (const Alternative& alternative : token.alternatives) {
      top.add_tokens(alternative.token);
      top.add_logprobs(alternative.logprob);
    }
  }

  ++request.length;
  if (std::ranges::find(request.stop_tokens, token.token) != request.stop_tokens.end()) {
    chunk.set_finish(proto::GenerateChunk::STOP_TOKEN);
  } else if (request.length == request.max_length) {
    chunk.set_finish(proto::GenerateChunk::LENGTH);
  } else if (const absl::Status fits = CheckFits(request.length); !fits.ok()) {
    Fail(fits, chunk);
  }
}

// Gives the requests that were just drawn for, and go on, proposals for their next draw.
void Engine::Speculate(const BatchPlan& plan) {
  std::vector<DraftRequest> wanted;
  for (const BatchPlan::Draw& draw : plan.draws) {
    const auto found = requests_.find(draw.sequence);
    if (found == requests_.end()) continue;
    const Request& request = found->second;
    const int most = std::min<int64_t>(
        {limits_.draft_tokens, request.max_length - request.length - 1, scheduler_.capacity() - request.length});
    if (most > 0) wanted.push_back({scheduler_.Pending(draw.sequence), request.rule, request.seed, most});
  }
  const std::vector<std::vector<int32_t>> proposals = DraftProposals(model_, *cache_, wanted);
  for (size_t i = 0; i < wanted.size(); ++i) scheduler_.Propose(wanted[i].pending.sequence, proposals[i]);
}

// The newest token has been no input yet, and so has no routing.
void Engine::ReportRouting(uint64_t id, Request& request, proto::Routing& routing) const {
  routing.set_first_position(request.routing_from);
  for (; request.routing_from < request.length - 1; ++request.routing_from) {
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
