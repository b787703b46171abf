#include "tools/bench/inference/inference_bench.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/json.h"
#include "base/random.h"
#include "base/status.h"
#include "inference/engine.h"
#include "inference/threads.h"
#include "model/kernels/matmul/machine_limits.h"
#include "model/model.h"
#include "model/text/hub.h"
#include "model/text/tokenizer.h"
#include "tools/bench/measure.h"
#include "tools/bench/peer_process.h"

namespace baton {
namespace {

constexpr const char* kModel = "HuggingFaceTB/SmolLM2-135M-Instruct";
constexpr int kWeightBytes = 2;
// Lets the other side's threads stop spinning.
constexpr absl::Duration kSettle = absl::Milliseconds(300);
// In a token's log-probability. The peer rounds activations and its KV cache to 16 bits.
constexpr double kLargestGap = 0.15;

struct Workload {
  const char* name;
  int streams;
  int prompt_tokens;  // Each stream has a prompt of its own.
  int steps;          // Decoding steps, which alone are timed. With none, the prompt is.

  int timed_tokens() const { return streams * (steps > 0 ? steps : prompt_tokens); }
};

constexpr std::array kWorkloads = {Workload{"prefill", 1, 512, 0}, Workload{"decode_1", 1, 64, 64},
                                   Workload{"decode_32", 32, 64, 32}};

// What no implementation can avoid: each pass reads the weights and a 16-bit KV cache once, and does its multiply-adds.
class Floor {
 public:
  explicit Floor(const Model& model) : head_weights_(model.head().weight->size()) {
    for (const Linear& linear : model.weights().linears()) {
      weights_ += linear.weight->size();
      if (linear.name.ends_with(".q_proj")) attention_multiplies_ += 2 * linear.weight->shape[0];
    }
    for (const StreamSpec& stream : model.facts().streams) position_bytes_ += stream.native_bytes;
  }

  int64_t weight_bytes() const { return weights_ * kWeightBytes; }

  double Seconds(const Workload& work, const MachineLimits& limits) const {
    const double passes = std::max(work.steps, 1), tokens = work.timed_tokens(), draws = passes * work.streams;
    const double context =
        work.steps > 0 ? work.prompt_tokens + (work.steps + 1) / 2.0 : (work.prompt_tokens + 1) / 2.0;
    const double multiplies =
        tokens * (weights_ - head_weights_ + context * attention_multiplies_) + draws * head_weights_;
    const double bytes = passes * weight_bytes() + draws * context * position_bytes_;
    return std::max(2 * multiplies / limits.flops, bytes / limits.bytes_per_second);
  }

 private:
  int64_t head_weights_;
  int64_t weights_ = 0;
  int64_t attention_multiplies_ = 0;  // For each position that a token sees.
  int64_t position_bytes_ = 0;
};

// Times passes of the engine, and measures the machine's limits between them, since a shared host changes those from
// one second to the next.
class Turn {
 public:
  Turn(Engine& engine, const LimitProbe& probe) : engine_(engine), probe_(probe) {}

  absl::Status TimePasses(int passes, int streams) {
    constexpr int kLeastTries = 8;
    for (int pass = 0;; ++pass) {
      for (int i = 0; i <= kLeastTries / (passes + 1); ++i) {
        const MachineLimits limits = probe_.Measure();
        bandwidths_.push_back(limits.bytes_per_second);
        flops_.push_back(limits.flops);
      }
      if (pass == passes) return absl::OkStatus();
      const absl::Time start = absl::Now();
      RETURN_IF_ERROR(Pass(streams));
      seconds_ += absl::ToDoubleSeconds(absl::Now() - start);
    }
  }

  absl::Status Pass(int streams) {
    ASSIGN_OR_RETURN(const proto::InferenceReport report, engine_.Step());
    const auto has_token = [](const proto::GenerateChunk& chunk) { return chunk.sampled().tokens_size() == 1; };
    if (std::ranges::count_if(report.chunks(), has_token) == streams) return absl::OkStatus();
    return absl::InternalError("a step of the engine did not give each stream one token");
  }

  double seconds() const { return seconds_; }
  MachineLimits limits() const { return {.bytes_per_second = Median(bandwidths_), .flops = Median(flops_)}; }

 private:
  Engine& engine_;
  const LimitProbe& probe_;
  double seconds_ = 0;
  std::vector<double> bandwidths_;
  std::vector<double> flops_;
};

absl::StatusOr<Turn> TimeOurs(Engine& engine, const LimitProbe& probe, const Workload& work, int64_t vocabulary,
                              uint64_t seed) {
  for (int stream = 0; stream < work.streams; ++stream) {
    proto::GenerateRequest request;
    request.set_id(stream);
    request.set_seed(RandomBits(seed, stream));
    for (int i = 0; i < work.prompt_tokens; ++i) request.add_tokens(RandomBits(request.seed(), i) % vocabulary);
    request.set_max_new_tokens(work.steps + 1);
    request.mutable_sampling()->set_temperature(1);
    engine.Add(request);
  }
  Turn turn(engine, probe);
  if (work.steps > 0) RETURN_IF_ERROR(turn.Pass(work.streams));
  const int64_t computed_before = engine.counts().computed_tokens;
  RETURN_IF_ERROR(turn.TimePasses(std::max(work.steps, 1), work.streams));
  if (engine.idle() && engine.counts().computed_tokens - computed_before == work.timed_tokens()) return turn;
  return absl::InternalError("the engine did not compute every token");
}

absl::StatusOr<Json> AskPeer(PeerProcess& peer, const Json& request) {
  ASSIGN_OR_RETURN(const std::string reply, peer.Ask(DumpJson(request)));
  return ParseJson(reply);
}

// The largest difference between the sides' log-probabilities of a text that ours samples.
absl::StatusOr<double> LogprobGap(Engine& engine, const fs::path& folder, PeerProcess& peer) {
  ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Load(folder));
  const std::vector<int32_t> prompt = tokenizer.EncodeWithSpecialTokens("The lighthouse keeper wrote");
  proto::GenerateRequest request;
  request.mutable_tokens()->Add(prompt.begin(), prompt.end());
  request.set_max_new_tokens(32);
  request.mutable_sampling()->set_temperature(1);
  ASSIGN_OR_RETURN(const std::vector<proto::GenerateChunk> results, GenerateAll(engine, {&request, 1}));
  const proto::SampledTokens& ours = results[0].sampled();
  const std::vector<int32_t> tokens(ours.tokens().begin(), ours.tokens().end());
  ASSIGN_OR_RETURN(const Json reply, AskPeer(peer, {{"prompt", prompt}, {"score", tokens}}));
  double gap = 0;
  for (const Json& theirs : reply.at("logprobs")) {
    for (int i = 0; i < request.max_new_tokens(); ++i) {
      gap = std::max(gap, std::abs(theirs.at(i).get<double>() - ours.logprobs(i)));
    }
  }
  if (gap <= kLargestGap) return gap;
  return absl::InternalError(absl::StrCat("the two sides do not compute the same model: they differ by ", gap));
}

// One side's figures for one workload, in each round.
struct Figures {
  void Add(const Workload& work, double seconds, double floor_seconds) {
    rates.push_back(work.timed_tokens() / seconds);
    shares.push_back(100 * floor_seconds / seconds);
  }

  std::vector<double> rates;
  std::vector<double> shares;
};

struct Comparison {
  Figures ours;
  Figures peer;
  std::string peer_name;
};

BenchRow MedianRow(std::string name, std::string unit, const std::vector<double>& ours,
                   const std::vector<double>& peer = {}, std::string peer_name = "") {
  return {.name = std::move(name),
          .unit = std::move(unit),
          .ours = Median(ours),
          .peer = peer.empty() ? std::nullopt : std::optional(Median(peer)),
          .peer_name = std::move(peer_name),
          .more_is_better = true};
}

class Contest {
 public:
  // `peer` may be null.
  Contest(const Model& model, Engine& engine, PeerProcess* peer)
      : model_(model), engine_(engine), peer_(peer), floor_(model), probe_(floor_.weight_bytes()) {}

  // Round 0 is a warm-up, in which the peer also finds its best settings.
  absl::Status RunRound(int round) {
    for (size_t i = 0; i < kWorkloads.size(); ++i) {
      const Workload& work = kWorkloads[i];
      absl::SleepFor(kSettle);
      ASSIGN_OR_RETURN(const Turn turn,
                       TimeOurs(engine_, probe_, work, model_.facts().vocab_size, RandomBits(round, i)));
      const MachineLimits limits = turn.limits();
      const double ours = turn.seconds(), floor = floor_.Seconds(work, limits);
      ASSIGN_OR_RETURN(const std::optional<double> theirs, TimePeer(work, comparisons_[i].peer_name));
      absl::FPrintF(stderr, "%s, %s: ours %.3f s, %sfloor %.3f s\n",
                    round == 0 ? "warm-up" : absl::StrCat("round ", round), work.name, ours,
                    theirs ? absl::StrFormat("peer %.3f s, ", *theirs) : "", floor);
      if (round == 0) continue;
      comparisons_[i].ours.Add(work, ours, floor);
      if (theirs) comparisons_[i].peer.Add(work, *theirs, floor);
      gigabytes_.push_back(limits.bytes_per_second / 1e9);
      gigaflops_.push_back(limits.flops / 1e9);
    }
    return absl::OkStatus();
  }

  std::vector<BenchRow> Rows() const {
    std::vector<BenchRow> rows;
    for (size_t i = 0; i < kWorkloads.size(); ++i) {
      const auto& [ours, peer, peer_name] = comparisons_[i];
      rows.push_back(MedianRow(kWorkloads[i].name, "tokens/s", ours.rates, peer.rates, peer_name));
    }
    for (size_t i = 0; i < kWorkloads.size(); ++i) {
      const auto& [ours, peer, peer_name] = comparisons_[i];
      rows.push_back(
          MedianRow(absl::StrCat(kWorkloads[i].name, "_of_limit"), "%", ours.shares, peer.shares, peer_name));
    }
    rows.push_back(MedianRow("bandwidth", "GB/s", gigabytes_));
    rows.push_back(MedianRow("arithmetic", "GFLOP/s", gigaflops_));
    return rows;
  }

 private:
  absl::StatusOr<std::optional<double>> TimePeer(const Workload& work, std::string& name) {
    if (peer_ == nullptr) return std::nullopt;
    absl::SleepFor(kSettle);
    const Json request = {{"streams", work.streams}, {"prompt_tokens", work.prompt_tokens}, {"steps", work.steps}};
    ASSIGN_OR_RETURN(const Json reply, AskPeer(*peer_, request));
    name = absl::StrCat(peer_->name(), ": ", reply.at("settings").get<std::string>());
    return reply.at("seconds").get<double>();
  }

  const Model& model_;
  Engine& engine_;
  PeerProcess* peer_;
  const Floor floor_;
  const LimitProbe probe_;
  std::array<Comparison, kWorkloads.size()> comparisons_;
  std::vector<double> gigabytes_;
  std::vector<double> gigaflops_;
};

}  // namespace

absl::StatusOr<std::vector<BenchRow>> RunInferenceBench(const InferenceBenchOptions& options) {
  ASSIGN_OR_RETURN(const fs::path folder, ResolveModel(kModel, ModelFiles::kWeights));
  const ScratchFolder scratch;
  std::optional<PeerProcess> peer;
  if (!options.alone) {
    ASSIGN_OR_RETURN(PeerProcess started, PeerProcess::Start("inference/llama_cpp_peer.py", {folder}, scratch.path()));
    peer.emplace(std::move(started));
  }
  LimitSpinWaiting();  // As a worker does. It sets the environment, which the peer must not inherit.
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, Model::Load(folder, {.packed = true}));
  proto::EngineSpec spec;
  // All prompts take one pass, so that the streams then decode in step.
  spec.set_max_batch_tokens(kWorkloads.back().streams * kWorkloads.back().prompt_tokens);
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, Engine::Create(*model, spec));

  Contest contest(*model, *engine, peer ? &*peer : nullptr);
  for (int round = 0; round <= options.rounds; ++round) RETURN_IF_ERROR(contest.RunRound(round));
  std::vector<BenchRow> rows = contest.Rows();
  if (!peer) return rows;
  ASSIGN_OR_RETURN(const double gap, LogprobGap(*engine, folder, *peer));
  rows.push_back({.name = "logprob_gap", .unit = "nats", .ours = gap});
  return rows;
}

}  // namespace baton
