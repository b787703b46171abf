#include "model/v41/config.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <ranges>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace baton::v41 {
namespace {

constexpr int kMaxStreams = 16;
constexpr int kMaxSinkhornIterations = 1000;
constexpr int kMaxRatio = 1 << 12;
constexpr int kMaxEngramLayers = 16;
constexpr int kMaxDraftStages = 64;
constexpr int kMaxDraftBlock = 64;
constexpr int kMaxNgram = 16;
constexpr int kMaxEngramHeads = 64;
constexpr int kMaxEngramRows = std::numeric_limits<int32_t>::max();

void RefuseUnsupported(ConfigReader& root, ConfigReader& reader) {
  ConfigReader quantization = root.Section("quantization_config");
  quantization.Only("quant_method", R"("fp8")");
  quantization.Only("activation_scheme", R"("dynamic")");
  quantization.Only("weight_block_size", "[32, 32]");
  quantization.Only("scale_fmt", R"("ue8m0")");
  root.Only("tie_word_embeddings", "false");
  reader.Only("tie_word_embeddings", "false");
  reader.Only("attention_bias", "false");
  reader.Only("attention_dropout", "0");
  reader.Only("hidden_act", R"("silu")");
  reader.Only("num_key_value_heads", "1");
  reader.Only("n_shared_experts", "1");
  reader.Only("scoring_func", R"("sqrtsoftplus")");
  reader.Only("topk_method", R"("noaux_tc")");
  // Earlier DeepSeek models have expert groups, dense first layers and hash routing.
  reader.Only("n_group", "1");
  reader.Only("first_k_dense_replace", "0");
  reader.Only("num_hash_layers", "0");
}

void ReadLayers(ConfigReader& reader, Config& config) {
  const int count = reader.Int("num_hidden_layers", 1, kMaxLayers);
  config.layers.resize(count);
  const std::vector<int> ratios = reader.Ints("compress_ratios", 0, kMaxRatio);  // The draft's layers may follow.
  reader.Require(std::ssize(ratios) >= count, "compress_ratios", "must have an entry for each of num_hidden_layers");
  for (int i = 0; i < std::min<int>(count, ratios.size()); ++i) config.layers[i].ratio = ratios[i];
  for (const int i : reader.Ints("kv_source_layer_ids", 0, count - 1)) config.layers[i].kv_source = true;
  for (const int i : reader.Ints("index_source_layer_ids", 0, count - 1)) config.layers[i].index_source = true;

  int source_ratio = 0;
  for (int i = 0; i < count; ++i) {
    const LayerConfig& layer = config.layers[i];
    if (layer.kv_source) {
      source_ratio = layer.ratio;
      config.decoder_layer = i;
    }
    reader.Require(!layer.kv_source || layer.index_source, "index_source_layer_ids",
                   absl::StrCat("must include layer ", i, ", which is a KV source"));
    reader.Require(!layer.index_source || layer.ratio > 0, "compress_ratios",
                   absl::StrCat("must be positive for layer ", i, ", which is an index source"));
    reader.Require(layer.ratio == 0 || layer.ratio == source_ratio, "kv_source_layer_ids",
                   absl::StrCat("must give layer ", i, " a nearest source with its ratio, ", layer.ratio));
  }
}

void ReadCandidatePool(ConfigReader& reader, Config& config) {
  const int count = static_cast<int>(config.layers.size());
  const int source = reader.Int("candidate_source_layer_id", -kMaxLayers, count - 1, -1);
  if (source < 0) return;
  IndexerConfig& indexer = config.indexer;
  indexer.pool_blocks = reader.Int("candidate_topk_blocks", 1, kMaxPositions);
  indexer.block_size = reader.Int("candidate_block_size", 1, kMaxPositions);
  reader.Require(int64_t{indexer.pool_blocks - 1} * indexer.block_size + 1 >= indexer.top_k, "candidate_topk_blocks",
                 "is too small: (blocks - 1) * candidate_block_size + 1 must be at least index_topk");
  reader.Require(config.layers[source].index_source, "candidate_source_layer_id", "must be an index source");
  config.layers[source].builds_pool = true;
  for (int i = source + 1; i < count; ++i) {
    if (!config.layers[i].index_source) continue;
    config.layers[i].uses_pool = true;
    reader.Require(config.layers[i].ratio == config.layers[source].ratio, "candidate_source_layer_id",
                   absl::StrCat("must have the same ratio as layer ", i, ", which selects from its pool"));
  }
}

void ReadAttention(ConfigReader& reader, Config& config) {
  config.heads = reader.Int("num_attention_heads", 1, kMaxHeads);
  config.head_size = reader.Int("head_dim", 1, kMaxHeadWidth);
  config.rope_size = reader.Int("qk_rope_head_dim", 0, config.head_size);
  reader.Require(config.rope_size % 2 == 0, "qk_rope_head_dim", "must be even");
  config.query_rank = reader.Int("q_lora_rank", 1, kMaxWidth);
  config.output_groups = reader.Int("o_groups", 1, kMaxHeads);
  reader.Require(config.heads * config.head_size % config.output_groups == 0, "o_groups",
                 "must divide num_attention_heads * head_dim");
  config.output_rank = reader.Int("o_lora_rank", 1, kMaxWidth);
  config.window = reader.Int("sliding_window", 1, kMaxPositions);

  config.global_rope = ReadRopeConfig(reader, config.max_positions);
  config.window_rope = {.theta = config.global_rope.theta};
  ConfigReader scaling = reader.Section(reader.Has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const std::string_view key : {"attention_factor", "mscale", "mscale_all_dim"}) scaling.Only(key, "1");
  if (std::ranges::none_of(config.layers, &LayerConfig::index_source)) return;
  config.global_rope.theta = reader.Number("compress_rope_theta", 2);
  config.indexer = {.heads = reader.Int("index_n_heads", 1, kMaxHeads),
                    .head_size = reader.Int("index_head_dim", std::max(config.rope_size, 1), kMaxHeadWidth),
                    .top_k = reader.Int("index_topk", 1, kMaxPositions)};
}

void ReadExperts(ConfigReader& reader, Config& config) {
  config.experts.count = reader.Int("n_routed_experts", 1, kMaxExpertsInAll / static_cast<int>(config.layers.size()));
  config.experts.per_token = reader.Int("num_experts_per_tok", 1, config.experts.count);
  config.expert_size = reader.Int("moe_intermediate_size", 1, kMaxWidth);
  config.normalize_expert_weights = reader.Bool("norm_topk_prob", true);
  config.expert_weight_scale = reader.Number("routed_scaling_factor", 0, 1.5);
  const double limit = reader.Number("swiglu_limit", std::numeric_limits<float>::lowest(), 10);
  config.swiglu_limit = limit > 0 ? limit : std::numeric_limits<double>::infinity();
}

void ReadDraft(ConfigReader& reader, Config& config) {
  DraftConfig& draft = config.draft;
  draft.stages = reader.Has("dspark_block_size") ? reader.Int("num_nextn_predict_layers", 0, kMaxDraftStages, 0) : 0;
  if (draft.stages == 0) return;
  draft.block = reader.Int("dspark_block_size", 1, kMaxDraftBlock);
  draft.noise_token = reader.Int("dspark_noise_token_id", 0, config.vocab_size - 1);
  draft.markov_rank = reader.Int("dspark_markov_rank", 1, kMaxWidth);
  draft.target_layers = reader.Ints("dspark_target_layer_ids", 0, static_cast<int>(config.layers.size()) - 1);
  reader.Require(!draft.target_layers.empty() &&
                     std::ranges::adjacent_find(draft.target_layers, std::greater_equal()) == draft.target_layers.end(),
                 "dspark_target_layer_ids", "must list at least one layer, in ascending order");
  draft.experts.count = reader.Int("dspark_n_routed_experts", 1, kMaxExpertsInAll / draft.stages);
  draft.experts.per_token = reader.Int("dspark_num_experts_per_tok", 1, draft.experts.count);
  const std::vector<int> ratios = reader.Ints("compress_ratios", 0, kMaxRatio);
  reader.Require(
      std::ranges::all_of(ratios | std::views::drop(config.layers.size()), [](int ratio) { return ratio == 0; }),
      "compress_ratios", "must be 0 for the draft stages");
}

int NextPrime(int least) {
  for (int candidate = std::max(least, 2);; ++candidate) {
    int divisor = 2;
    while (divisor * divisor <= candidate && candidate % divisor != 0) ++divisor;
    if (divisor * divisor > candidate) return candidate;
  }
}

void ReadEngram(ConfigReader& reader, Config& config) {
  const std::vector<int> ids = reader.Ints("engram_layer_ids", 0, static_cast<int>(config.layers.size()) - 1);
  reader.Require(ids.size() <= kMaxEngramLayers, "engram_layer_ids",
                 absl::StrCat("exceeds ", kMaxEngramLayers, " layers"));
  if (ids.empty() || !reader.status().ok()) return;
  EngramConfig& engram = config.engram;
  engram.max_ngram = reader.Int("engram_max_ngram_size", 2, kMaxNgram);
  engram.heads = reader.Int("engram_n_heads", 1, kMaxEngramHeads);
  engram.head_size = reader.Int("engram_head_dim", 1, kMaxHeadWidth);
  engram.pad_token = reader.Int("engram_pad_token_id", 0, config.vocab_size - 1);
  if (reader.Has("engram_compressed_vocab_size")) {
    engram.compressed_vocab_size = reader.Int("engram_compressed_vocab_size", 1, kMaxVocabulary);
  }

  const int columns = (engram.max_ngram - 1) * engram.heads;
  int prime = reader.Int("engram_vocab_size", 1, kMaxEngramRows / 2 / columns) - 1;
  std::vector<int64_t> rows;
  for (const int id : ids) {
    reader.Require(config.layers[id].engram < 0, "engram_layer_ids", absl::StrCat("lists layer ", id, " twice"));
    config.layers[id].engram = static_cast<int>(engram.layers.size());
    std::vector<int> primes(columns);
    std::ranges::generate(primes, [&] { return prime = NextPrime(prime + 1); });
    rows.push_back(std::accumulate(primes.begin(), primes.end(), int64_t{0}));
    engram.layers.push_back({.id = id, .primes = std::move(primes)});
  }
  reader.Require(!reader.Has("engram_num_embeddings") ||
                     std::ranges::equal(reader.Ints("engram_num_embeddings", 1, kMaxEngramRows), rows),
                 "engram_num_embeddings",
                 absl::StrCat("must be [", absl::StrJoin(rows, ", "), "], the sums of each layer's primes"));
}

}  // namespace

absl::StatusOr<Config> ReadConfig(ConfigReader& root) {
  ConfigReader reader = root.Has("text_config") ? root.Section("text_config") : root;
  RefuseUnsupported(root, reader);
  Config config = {
      .vocab_size = reader.Int("vocab_size", 1, kMaxVocabulary),
      .hidden_size = reader.Int("hidden_size", 1, kMaxWidth),
      .max_positions = reader.Int("max_position_embeddings", 1, kMaxPositions),
      .norm_epsilon = static_cast<float>(reader.Number("rms_norm_eps", 0, 1e-20)),
      .streams = reader.Int("hc_mult", 1, kMaxStreams),
      .sinkhorn_iterations = reader.Int("hc_sinkhorn_iters", 1, kMaxSinkhornIterations, 20),
      .mix_epsilon = static_cast<float>(reader.Number("hc_eps", 0, 1e-6)),
  };
  ReadLayers(reader, config);
  ReadAttention(reader, config);
  ReadCandidatePool(reader, config);
  ReadExperts(reader, config);
  ReadEngram(reader, config);
  ReadDraft(reader, config);
  config.vision = ReadVisionConfig(root);
  RETURN_IF_ERROR(reader.status());
  return config;
}

}  // namespace baton::v41
