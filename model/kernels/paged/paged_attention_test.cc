#include "model/kernels/paged/paged_attention.h"

#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "hwy/targets.h"

namespace baton {
namespace {

// Segments of random lengths over shuffled pages. Every row that they do not cover is NaN.
class RandomBatch {
 public:
  explicit RandomBatch(int seed) : random_(seed), page_tokens_(Between(1, 20)) {
    constexpr int kHeadSizes[] = {1, 2, 7, 16, 24, 32, 64, 80, 128};
    constexpr int kSequences = 4;
    constexpr int kLongest = 150;
    const int head_size = kHeadSizes[seed % std::size(kHeadSizes)];
    const int kv_heads = Between(1, 3);
    const int group = seed % 7 == 0 ? 40 : Between(1, 5);
    const int sequence_pages = kLongest / page_tokens_ + 1;
    pages_.resize(kSequences * sequence_pages);
    std::iota(pages_.begin(), pages_.end(), 0);
    std::ranges::shuffle(pages_, random_);
    keys_ = at::full({std::ssize(pages_) * page_tokens_, kv_heads * head_size}, NAN);
    values_ = keys_.clone();

    int tokens = 0;
    for (int sequence = 0; sequence < kSequences; ++sequence) {
      const int length = Between(1, kLongest);
      const int fresh = sequence % 2 == 0 ? 1 : Between(1, length);
      const auto pages = std::span(pages_).subspan(sequence * sequence_pages, sequence_pages);
      segments_.push_back({.first_position = length - fresh, .tokens = fresh, .pages = pages});
      for (int first = 0; first < length; first += page_tokens_) {
        for (const at::Tensor& table : {keys_, values_}) {
          table.narrow(0, pages[first / page_tokens_] * page_tokens_, std::min(page_tokens_, length - first)).normal_();
        }
      }
      tokens += fresh;
    }
    // Large queries make a few keys dominate, which strains the running maximum.
    queries_ = at::randn({tokens, kv_heads * group, head_size}).mul(seed % 4 == 0 ? 20 : 1);
  }

  float Error() const {
    const at::Tensor actual = PagedAttention(queries_, {keys_, values_, page_tokens_}, segments_);
    const at::Tensor expected = PlainPagedAttention(
        queries_.to(at::kDouble), {keys_.to(at::kDouble), values_.to(at::kDouble), page_tokens_}, segments_);
    return actual.sub(expected).abs().max().item<float>();
  }

  // Whether each token gets the same bits when its segment is cut into chunks of `chunk` tokens, each run alone.
  bool AgreesInChunks(int chunk) const {
    const PagedKv kv{keys_, values_, page_tokens_};
    at::set_num_threads(2);
    const at::Tensor whole = PagedAttention(queries_, kv, segments_).view(at::kInt);
    at::set_num_threads(1);
    int row = 0;
    for (const PagedSegment& segment : segments_) {
      for (int done = 0; done < segment.tokens; done += chunk) {
        const PagedSegment part{segment.first_position + done, std::min(chunk, segment.tokens - done), segment.pages};
        const at::Tensor alone = PagedAttention(queries_.narrow(0, row, part.tokens), kv, {&part, 1});
        if (!alone.view(at::kInt).equal(whole.narrow(0, row, part.tokens))) return false;
        row += part.tokens;
      }
    }
    return true;
  }

 private:
  int Between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

  std::mt19937 random_;
  int page_tokens_;
  std::vector<int32_t> pages_;
  std::vector<PagedSegment> segments_;
  at::Tensor queries_;
  at::Tensor keys_;
  at::Tensor values_;
};

TEST(PagedAttention, MatchesItsTwinOnEveryInstructionSet) {
  at::set_num_threads(2);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (int seed = 0; seed < 36; ++seed) {
      EXPECT_LT(RandomBatch(seed).Error(), 1e-4) << hwy::TargetName(target) << ", seed " << seed;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(PagedAttention, ATokenDependsOnNeitherItsBatchNorItsChunkNorTheThreads) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (int seed = 0; seed < 18; ++seed) {
      const RandomBatch batch(seed);
      for (const int chunk : {1, 2, 23}) {
        EXPECT_TRUE(batch.AgreesInChunks(chunk)) << hwy::TargetName(target) << ", seed " << seed << ", chunk " << chunk;
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(PagedAttention, PassesOnNaNSoThatTheSamplerCanRefuseIt) {
  const std::vector<int32_t> pages = {0};
  const at::Tensor values = at::randn({40, 8});
  const at::Tensor keys = values.clone();
  keys[0][3].fill_(NAN);
  for (const int tokens : {1, 40}) {
    const PagedSegment segment{.first_position = 40 - tokens, .tokens = tokens, .pages = pages};
    const at::Tensor output = PagedAttention(at::randn({tokens, 1, 8}), {keys, values, 40}, {&segment, 1});
    EXPECT_TRUE(output.isnan().all().item<bool>());
  }
}

}  // namespace
}  // namespace baton
