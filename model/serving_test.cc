// What serving relies on: packed weights, and results that do not depend on the batch.
#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <c10/core/InferenceMode.h>

#include <fstream>
#include <map>

#include "base/files.h"
#include "base/json.h"
#include "base/random.h"
#include "base/testing.h"
#include "model/blueprint.h"
#include "model/kernels/paged/paged_attention.h"
#include "model/model.h"
#include "model/packed_batch.h"

namespace baton {
namespace {

constexpr const char* kPackedGolden = "model/testdata/tiny-v41";

bool SameBits(const at::Tensor& a, const at::Tensor& b) { return a.view(at::kInt).equal(b.view(at::kInt)); }

std::vector<int32_t> SomeTokens(int count, int vocabulary) {
  std::vector<int32_t> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = RandomBits(count, i) % vocabulary;
  return tokens;
}

at::Tensor Logits(const Model& model, const std::vector<int32_t>& tokens) {
  const c10::InferenceMode as_a_sampler;
  PackedBatch batch(model.facts(), std::vector<PackedSequence>{{.tokens = tokens}});
  return model.head()(model.Forward(batch).hidden);
}

void AttachBusyAdapters(Model& model) {
  ASSERT_OK(model.AttachLora({.rank = 3, .alpha = 1}));
  for (const Parameter* adapter : model.TrainableParameters()) adapter->value.detach().add_(0.01);
}

TEST(PackedWeights, ChangeNeitherABitOfTheLogitsNorTheChecksum) {
  ASSERT_OK_AND_ASSIGN(const auto expanded, Model::Load(kPackedGolden));
  ASSERT_OK_AND_ASSIGN(const auto packed, Model::Load(kPackedGolden, {.packed = true}));
  ASSERT_FALSE(packed->head().weight->value.defined());
  const auto expect_alike = [&](const Model& model) {
    EXPECT_EQ(model.Checksum(), expanded->Checksum());
    for (const int tokens : {1, 40}) {
      EXPECT_TRUE(SameBits(Logits(model, SomeTokens(tokens, 300)), Logits(*expanded, SomeTokens(tokens, 300))));
    }
  };
  expect_alike(*packed);
  expect_alike(*packed->Snapshot());

  const ScratchFolder scratch;
  expanded->head().weight->value.mul_(1.1);
  ASSERT_OK(expanded->Save(scratch.path()));
  ASSERT_OK(packed->Reload(scratch.path()));
  expect_alike(*packed);
  for (Model* model : {expanded.get(), packed.get()}) AttachBusyAdapters(*model);
  expect_alike(*packed);
}

TEST(GroupedExperts, GiveTheBitsOfExpertsThatRunInTurn) {
  ASSERT_OK_AND_ASSIGN(const auto model, Model::Load(kPackedGolden));
  const std::vector<int32_t> tokens = SomeTokens(20, 300);
  const auto hidden = [&] {
    PackedBatch batch(model->facts(), std::vector<PackedSequence>{{.tokens = tokens}});
    return model->Forward(batch).hidden.detach();
  };
  const at::Tensor grouped = hidden();
  model->TrainAllWeights();
  EXPECT_TRUE(SameBits(hidden(), grouped));
}

// Writes a checkpoint of zeros as a sparse file: experts in FP4, and Engram's tables in FP8.
void WriteZeros(const Blueprint& blueprint, const fs::path& path) {
  std::map<std::string, Json> entries;
  int64_t end = 0;
  const auto add = [&](const std::string& name, const char* type, std::vector<int64_t> shape, int element_bytes) {
    const int64_t begin = std::exchange(end, end + c10::multiply_integers(shape) * element_bytes);
    entries[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {begin, end}}};
  };
  for (const Parameter& parameter : blueprint.weights().parameters()) {
    const bool expert = parameter.name.find("experts.") != std::string::npos;
    if (!expert && !parameter.name.ends_with("engram.embed.weight")) {
      add(parameter.name, "BF16", parameter.shape, 2);
      continue;
    }
    const int64_t rows = parameter.shape[0], columns = parameter.shape[1];
    add(parameter.name, expert ? "I8" : "F8_E4M3", {rows, expert ? columns / 2 : columns}, 1);
    add(parameter.name.substr(0, parameter.name.rfind('.')) + ".scale", "F8_E8M0", {rows, (columns + 31) / 32}, 1);
  }
  const std::string header = DumpJson(Json(entries));
  const uint64_t size = header.size();
  std::ofstream(path).write(reinterpret_cast<const char*>(&size), sizeof(size)) << header;
  fs::resize_file(path, sizeof(size) + size + end);
}

int64_t ResidentBytes() {
  int64_t all_pages = 0, resident_pages = 0;
  std::ifstream("/proc/self/statm") >> all_pages >> resident_pages;
  return resident_pages * ::sysconf(_SC_PAGESIZE);
}

TEST(PackedWeights, TakeTheMemoryOfTheirCodesAndNoneForEngramTables) {
  const ScratchFolder scratch;
  ASSERT_OK_AND_ASSIGN(Json config, ReadJsonFile(fs::path(kPackedGolden) / kConfigFile));
  config["text_config"].update({{"moe_intermediate_size", 8192}, {"engram_vocab_size", 200'000}});
  config["text_config"].erase("engram_num_embeddings");
  ASSERT_OK(WriteFileAtomically(scratch.path() / kConfigFile, DumpJson(config)));
  fs::copy_file(fs::path(kPackedGolden) / "tokenizer.json", scratch.path() / "tokenizer.json");
  ASSERT_OK_AND_ASSIGN(const auto blueprint, Blueprint::Read(scratch.path() / kConfigFile));
  WriteZeros(*blueprint, scratch.path() / "model.safetensors");
  const int64_t tables = blueprint->facts().engram_parameters, others = blueprint->CountParameters() - tables;
  ASSERT_GT(std::min(tables, others), 70'000'000);

  Logits(*Model::Load(kPackedGolden, {.packed = true}).value(), {1, 2});  // Brings the code into memory.
  const int64_t before = ResidentBytes();
  ASSERT_OK_AND_ASSIGN(const auto model, Model::Load(scratch.path(), {.packed = true}));
  // Half a byte for each value, its scales, and the loader's buffers.
  EXPECT_LT(ResidentBytes() - before, others * 3 / 4);
  EXPECT_TRUE(Logits(*model, {1, 2}).eq(0).all().item<bool>());
}

// Two sequences of a Llama or Qwen model, each in a page of its own, as the serving engine keeps them.
class TwoSequences final : public TokenBatch {
 public:
  static constexpr int kLength = 70;

  // Returns the logits of the tokens that `first` and `second` add to each sequence.
  std::vector<at::Tensor> Advance(const Model& model, int first, int second) {
    layout_ = {};
    segments_.clear();
    for (const int sequence : {0, 1}) {
      const int count = sequence == 0 ? first : second;
      if (count > 0) segments_.push_back({lengths_[sequence], count, {&kPages[sequence], 1}});
      for (int i = 0; i < count; ++i) {
        layout_.tokens.push_back(RandomBits(sequence, lengths_[sequence]) % model.facts().vocab_size);
        layout_.positions.push_back(lengths_[sequence]++);
        layout_.sequences.push_back(sequence);
      }
    }
    return model.head()(model.Forward(*this).hidden).split_with_sizes({first, second});
  }

  const BatchLayout& layout() const override { return layout_; }
  int32_t TokenBefore(int64_t, int) const override { std::abort(); }
  PagedRows Append(int, const at::Tensor&) override { std::abort(); }
  SelectedRows AppendToWindow(int, const at::Tensor&) override { std::abort(); }

  at::Tensor CausalAttention(int key_stream, int value_stream, const at::Tensor& queries, const at::Tensor& keys,
                             const at::Tensor& values) override {
    return PagedAttention(queries, {Store(key_stream, keys), Store(value_stream, values), kLength}, segments_);
  }

 private:
  static constexpr int32_t kPages[] = {0, 1};

  const at::Tensor& Store(int stream, const at::Tensor& entries) {
    at::Tensor& table = tables_[stream];
    if (!table.defined()) table = entries.new_empty({2 * kLength, entries.stride(0)});
    for (int64_t row = 0; row < layout_.size(); ++row) {
      table[layout_.sequences[row] * kLength + layout_.positions[row]].copy_(entries[row].flatten());
    }
    return table;
  }

  BatchLayout layout_;
  std::vector<PagedSegment> segments_;
  int lengths_[2] = {};
  std::map<int, at::Tensor> tables_;
};

void ExpectBatchInvariant(const Model& model) {
  const c10::InferenceMode as_a_sampler;
  at::set_num_threads(2);
  const at::Tensor whole = TwoSequences().Advance(model, 9, TwoSequences::kLength)[1];
  at::set_num_threads(1);
  for (const int chunk : {1, 5, 35}) {
    TwoSequences batch;
    std::vector<at::Tensor> parts;
    for (int done = 0; done < TwoSequences::kLength; done += chunk)
      parts.push_back(batch.Advance(model, done % 2, chunk)[1]);
    EXPECT_TRUE(SameBits(at::cat(parts), whole)) << "chunks of " << chunk;
  }
}

TEST(Serving, ATokensLogitsDependOnNeitherItsBatchNorItsChunkNorTheThreads) {
  // No width is a whole number of vectors.
  const Json common = {
      {"vocab_size", 51},         {"hidden_size", 90},        {"intermediate_size", 75},  {"num_hidden_layers", 2},
      {"num_attention_heads", 6}, {"num_key_value_heads", 2}, {"initializer_range", 0.2}, {"head_dim", 22}};
  const Json moe = {
      {"model_type", "qwen3_moe"}, {"num_experts", 19}, {"num_experts_per_tok", 3}, {"moe_intermediate_size", 21}};
  Json normalized = moe;
  normalized["norm_topk_prob"] = true;
  for (Json config : {Json{{"model_type", "llama"}, {"attention_bias", true}, {"mlp_bias", true}}, moe, normalized}) {
    SCOPED_TRACE(DumpJson(config));
    config.update(common);
    const ScratchFolder scratch;
    ASSERT_OK(WriteFileAtomically(scratch.path() / kConfigFile, DumpJson(config)));
    ASSERT_OK_AND_ASSIGN(const auto model, Model::Load(scratch.path(), {.random_init = true}));
    for (const Linear& linear : model->weights().linears()) {
      if (linear.bias != nullptr) linear.bias->value.normal_();
    }
    ASSERT_OK(model->Save(scratch.path()));
    ASSERT_OK_AND_ASSIGN(const auto packed, Model::Load(scratch.path(), {.packed = true}));
    EXPECT_TRUE(SameBits(Logits(*packed, SomeTokens(9, 51)), Logits(*model, SomeTokens(9, 51))));
    ExpectBatchInvariant(*packed);
    AttachBusyAdapters(*model);
    ExpectBatchInvariant(*model);
  }
}

}  // namespace
}  // namespace baton
