#include "tools/bench/cache/cache_bench.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/random.h"
#include "base/status.h"
#include "inference/threads.h"
#include "tools/bench/cache/parts.h"

namespace baton {
namespace cache_bench {

absl::StatusOr<std::unique_ptr<Model>> RandomModel(const Json& shape) {
  Json config = {{"model_type", "deepseek_v41"},
                 {"max_position_embeddings", 1 << 21},
                 {"rope_theta", 10000},
                 {"compress_rope_theta", 160000},
                 {"qk_rope_head_dim", 16},
                 {"hc_mult", 4},
                 {"o_groups", 2},
                 {"num_experts_per_tok", 2},
                 {"candidate_block_size", 8},
                 {"candidate_topk_blocks", 2048}};
  config.update(shape);
  const ScratchFolder folder;
  RETURN_IF_ERROR(WriteFileAtomically(folder.path() / "config.json", DumpJson(config)));
  return Model::Load(folder.path(), {.random_init = true});
}

proto::GenerateRequest RandomRequest(const Model& model, int prompt_tokens, int new_tokens) {
  proto::GenerateRequest request;
  for (int i = 0; i < prompt_tokens; ++i) request.add_tokens(RandomBits(1, i) % model.facts().vocab_size);
  request.set_max_new_tokens(new_tokens);
  request.set_routing_from(prompt_tokens);
  return request;
}

absl::StatusOr<double> SecondsToNextToken(Engine& engine, proto::GenerateChunk* chunk) {
  const absl::Time start = absl::Now();
  while (true) {
    ASSIGN_OR_RETURN(const proto::InferenceReport report, engine.Step());
    if (report.chunks().empty()) continue;
    if (report.chunks(0).finish() == proto::GenerateChunk::FAILED) return absl::InternalError(report.chunks(0).error());
    if (chunk != nullptr) *chunk = report.chunks(0);
    return absl::ToDoubleSeconds(absl::Now() - start);
  }
}

}  // namespace cache_bench

absl::StatusOr<std::vector<BenchRow>> RunCacheBench(const CacheBenchOptions& options) {
  LimitSpinWaiting();
  std::vector<BenchRow> rows;
  // The trainer comes last, since it makes the allocator keep freed memory.
  for (const auto& [name, run] : {std::pair("long", &cache_bench::Long),
                                  {"million", &cache_bench::Million},
                                  {"prefill", &cache_bench::Prefill},
                                  {"resume", &cache_bench::Resume},
                                  {"training", &cache_bench::Training}}) {
    if (std::ranges::count(options.parts, name) == 0) continue;
    absl::FPrintF(stderr, "%s\n", name);
    ASSIGN_OR_RETURN(const std::vector<BenchRow> own, run(options.shorten));
    rows.insert(rows.end(), own.begin(), own.end());
  }
  return rows;
}

}  // namespace baton
