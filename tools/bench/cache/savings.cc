// Skipping the decoder, and resuming from disk, on a model of about 100M parameters.
#include <c10/core/InferenceMode.h>
#include <fcntl.h>

#include <limits>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "base/unique_fd.h"
#include "inference/forward_pass.h"
#include "tools/bench/cache/parts.h"
#include "tools/bench/measure.h"

namespace baton::cache_bench {
namespace {

constexpr int kPromptTokens = 32768;
constexpr int kTokensAfterLastBlock = 128;  // What a rollout that is cut off at random has, on average.
constexpr int kResumes = 3;

// The published model's window, top-k, pool and pattern of layers.
absl::StatusOr<std::unique_ptr<Model>> MediumModel() {
  return RandomModel({{"vocab_size", 16384},
                      {"hidden_size", 512},
                      {"num_hidden_layers", 12},
                      {"num_attention_heads", 8},
                      {"head_dim", 128},
                      {"q_lora_rank", 128},
                      {"o_lora_rank", 128},
                      {"sliding_window", 128},
                      {"compress_ratios", {0, 0, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1}},
                      {"kv_source_layer_ids", {2, 4, 6}},
                      {"index_source_layer_ids", {2, 4, 6, 9}},
                      {"candidate_source_layer_id", 6},
                      {"index_n_heads", 4},
                      {"index_head_dim", 32},
                      {"index_topk", 512},
                      {"n_routed_experts", 16},
                      {"moe_intermediate_size", 256}});
}

struct Prefilled {
  double seconds;
  at::Tensor last_hidden;
};

Prefilled TimePrefill(const Model& model, const EngineLimits& limits, const proto::GenerateRequest& request) {
  const c10::InferenceMode inference_mode;
  KvCache cache(model.facts(), limits, model.device());
  Scheduler scheduler(limits.scheduler);
  const absl::Time start = absl::Now();
  scheduler.Add(0, {request.tokens().begin(), request.tokens().end()});
  while (true) {
    const BatchPlan plan = scheduler.Plan();
    const at::Tensor hidden = RunPlan(model, plan, cache, scheduler);
    if (!plan.draws.empty()) return {absl::ToDoubleSeconds(absl::Now() - start), hidden[-1]};
  }
}

// Returns their size.
absl::StatusOr<int64_t> PushFilesOutOfMemory(const fs::path& folder) {
  int64_t bytes = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    RETURN_IF_ERROR(SyncPath(entry.path()));
    const UniqueFd file(::open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
    ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    bytes += entry.file_size();
  }
  return bytes;
}

struct FirstToken {
  double seconds = 0;
  proto::GenerateChunk chunk;
  int64_t held_bytes = 0;
};

absl::StatusOr<FirstToken> StartOnNewEngine(const Model& model, const proto::EngineSpec& spec,
                                            const proto::GenerateRequest& request) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, Engine::Create(model, spec));
  engine->AdoptWeights(1, model.Checksum());  // As a worker does when it loads them.
  engine->Add(request);
  FirstToken result;
  ASSIGN_OR_RETURN(result.seconds, SecondsToNextToken(*engine, &result.chunk));
  result.held_bytes = engine->held_bytes();
  return result;
}

}  // namespace

Rows Prefill(int shorten) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, MediumModel());
  ASSIGN_OR_RETURN(const EngineLimits limits, EngineLimits::For(model->facts(), {}));
  EngineLimits all_layers = limits;
  all_layers.scheduler.reach.decoder = std::numeric_limits<int32_t>::max();
  TimePrefill(*model, all_layers, RandomRequest(*model, 512, 1));

  std::vector<BenchRow> rows;
  for (const int length : {kPromptTokens / 4, kPromptTokens}) {
    const proto::GenerateRequest request = RandomRequest(*model, length / shorten, 1);
    const Prefilled ours = TimePrefill(*model, limits, request), whole = TimePrefill(*model, all_layers, request);
    if (!ours.last_hidden.equal(whole.last_hidden))
      return absl::InternalError("skipping the decoder changed the result");
    rows.push_back({absl::StrCat("prefill_", length / shorten), "s", ours.seconds, whole.seconds, "all layers"});
  }
  return rows;
}

Rows Resume(int shorten) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, MediumModel());
  const proto::GenerateRequest request = RandomRequest(*model, kPromptTokens / shorten + kTokensAfterLastBlock, 2);
  const double length = request.tokens_size();
  std::vector<BenchRow> rows;
  for (const bool bounded : {true, false}) {
    const ScratchFolder folder;
    proto::EngineSpec spec;
    spec.set_bounded_replay(bounded);
    ASSIGN_OR_RETURN(const FirstToken cold, StartOnNewEngine(*model, spec, request));
    spec.set_disk_cache_bytes(int64_t{1} << 30);
    spec.set_disk_cache_folder(folder.path());
    ASSIGN_OR_RETURN(const FirstToken writing, StartOnNewEngine(*model, spec, request));
    std::vector<double> times;
    int64_t on_disk = 0;
    for (int turn = 0; turn < kResumes; ++turn) {
      ASSIGN_OR_RETURN(on_disk, PushFilesOutOfMemory(folder.path()));
      ASSIGN_OR_RETURN(const FirstToken resumed, StartOnNewEngine(*model, spec, request));
      if (!bounded && resumed.chunk.sampled().logprobs(0) != cold.chunk.sampled().logprobs(0)) {
        return absl::InternalError("the exact replay changed the result");
      }
      times.push_back(resumed.seconds);
    }
    rows.push_back({bounded ? "resume_bounded" : "resume_exact", "s", Median(times), cold.seconds, "prefill"});
    if (bounded) continue;

    ASSIGN_OR_RETURN(const CacheShape shape, CacheShape::For(model->facts()));
    double windows_of_a_token = 0;
    for (const StreamSpec& stream : model->facts().streams)
      windows_of_a_token += stream.window > 0 ? EntryBytes(stream) : 0;
    const double global = (cold.held_bytes - shape.slot_bytes) / length;
    rows.push_back({"offload", "s", writing.seconds, cold.seconds, "prefill without it"});
    rows.push_back({"bytes_global", "B/token", global});
    rows.push_back({"bytes_with_windows", "B/token", cold.held_bytes / length, global + windows_of_a_token,
                    "a window entry for each token"});
    rows.push_back({"bytes_on_disk", "B/token", on_disk / (length - kTokensAfterLastBlock)});
  }
  return rows;
}

}  // namespace baton::cache_bench
