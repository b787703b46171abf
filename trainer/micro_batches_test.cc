#include "trainer/micro_batches.h"

#include <cmath>
#include <functional>
#include <set>
#include <utility>

#include "base/testing.h"
#include "trainer/test_support.h"

namespace baton {
namespace {

const ModelFacts kFacts = {
    .vocab_size = 40, .max_positions = 64, .moe_layers = 2, .experts = 4, .experts_per_token = 2};

// Distinct prefixes of tokens and routing.
int64_t Rows(const std::vector<Example>& examples) {
  std::set<std::vector<int32_t>> prefixes;
  for (const Example& example : examples) {
    const size_t width = example.routing.size() / example.inputs.size();
    std::vector<int32_t> prefix;
    for (size_t i = 0; i < example.inputs.size(); ++i) {
      prefix.push_back(example.inputs[i]);
      for (const int32_t expert : example.routing.subspan(i * width, width)) prefix.push_back(expert);
      prefixes.insert(prefix);
    }
  }
  return std::ssize(prefixes);
}

TEST(MicroBatchesTest, HoldEveryExampleOnceWithinTheLimit) {
  for (int seed = 0; seed < 100; ++seed) {
    const proto::Batch batch = RandomBatch(kFacts, seed);
    proto::TrainerSpec spec;
    spec.set_routing_replay(seed % 2 == 0);
    ASSERT_OK_AND_ASSIGN(const std::vector<Example> examples, CollectExamples(batch, spec, kFacts));
    const int64_t limit = 1 + seed;
    std::set<const proto::TrainingSequence*> seen;
    for (const std::vector<Example>& micro_batch : PackMicroBatches(examples, limit)) {
      EXPECT_TRUE(micro_batch.size() == 1 || Rows(micro_batch) <= limit) << "seed " << seed;
      for (const Example& example : micro_batch) EXPECT_TRUE(seen.insert(example.sequence).second);
    }
    EXPECT_EQ(std::ssize(seen), batch.sequences_size() - 1);
  }
}

TEST(MicroBatchesTest, KeepInterleavedGroupsWhole) {
  std::vector<std::vector<int32_t>> sequences;
  for (int i = 0; i < 32; ++i) {
    sequences.emplace_back(128, i % 4).resize(128 + 64, i);
  }
  std::vector<Example> examples;
  examples.reserve(sequences.size());
  for (const std::vector<int32_t>& tokens : sequences) examples.push_back({.inputs = tokens});

  const std::vector<std::vector<Example>> micro_batches = PackMicroBatches(examples, 1024);
  ASSERT_EQ(micro_batches.size(), 4);
  for (const std::vector<Example>& micro_batch : micro_batches) EXPECT_EQ(Rows(micro_batch), 128 + 8 * 64);
  EXPECT_EQ(PackMicroBatches(examples, 4 * (128 + 8 * 64)).size(), 1);
}

TEST(MicroBatchesTest, RefuseSequencesThatBreakTheProtocol) {
  using Sequence = proto::TrainingSequence;
  const std::pair<std::function<void(Sequence&)>, std::string> cases[] = {
      {[](Sequence& s) { s.set_tokens(0, 40); }, "vocabulary"},
      {[](Sequence& s) { s.set_tokens(0, -1); }, "vocabulary"},
      {[](Sequence& s) { s.add_loss_weights(1); }, "loss weight per token"},
      {[](Sequence& s) { s.set_loss_weights(0, 1); }, "first token"},
      {[](Sequence& s) { s.set_loss_weights(1, NAN); }, "not finite"},
      {[](Sequence& s) { s.clear_logprobs(); }, "log-probability per token"},
      {[](Sequence& s) { s.set_logprobs(1, -INFINITY); }, "not finite"},
      {[](Sequence& s) { s.add_top_p_sizes(1); }, "top-p size per token"},
      {[](Sequence& s) { s.mutable_top_p_sizes()->Resize(s.tokens_size(), 41); }, "out of range"},
      {[](Sequence& s) { s.set_advantage(NAN); }, "advantage"},
      {[](Sequence& s) { s.clear_routing(); }, "does not cover"},
      {[](Sequence& s) { s.add_images(); }, "an image has no file"},
      {[](Sequence& s) { s.mutable_routing()->set_experts(0, 4); }, "unknown expert"},
      {[](Sequence& s) { s.mutable_routing()->set_experts(0, -2); }, "unknown expert"},
      {[](Sequence& s) { s.mutable_routing()->set_experts(0, -1), s.mutable_routing()->set_experts(1, 0); },
       "unknown expert"},
      {[](Sequence& s) { s.mutable_routing()->set_experts(0, 0), s.mutable_routing()->set_experts(1, -1); },
       "unknown expert"},
  };
  proto::TrainerSpec spec;
  spec.set_routing_replay(true);
  for (const auto& [damage, cause] : cases) {
    proto::Batch batch = RandomBatch(kFacts, 1);
    damage(*batch.mutable_sequences(2));
    EXPECT_THAT(CollectExamples(batch, spec, kFacts).status().message(),
                testing::AllOf(testing::StartsWith("sequence 2: "), testing::HasSubstr(cause)));
  }
}

}  // namespace
}  // namespace baton
