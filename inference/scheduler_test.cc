#include "inference/scheduler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "base/random.h"

namespace baton {
namespace {

using ::testing::ElementsAre;
using Tokens = std::vector<int32_t>;

constexpr int kPageTokens = 4;

Tokens Counting(int length, int first = 0) {
  Tokens tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// Stands in for the model. The state of a position is a digest of the weight version and every token up to it, and is
// its logits and its routing too. Every read of the cache is checked against the true digest.
class Simulation {
 public:
  explicit Simulation(SchedulerOptions options)
      : options_(WithPageShape(options)), scheduler_(options_), memory_(options.pages, Tokens(kPageTokens, -1)) {}

  // The sequence will draw `continuation`.
  void Add(uint64_t id, const Tokens& prompt, const Tokens& continuation) {
    Tokens all = prompt;
    all.insert(all.end(), continuation.begin(), continuation.end());
    scripts_[id] = {.tokens = all, .length = prompt.size()};
    scheduler_.Add(id, prompt);
  }

  void Remove(uint64_t id) {
    scripts_.erase(id);
    scheduler_.Remove(id);
  }

  void ChangeWeights() {
    ++version_;
    scheduler_.DropCache();
  }

  // Returns the ids that drew a token.
  std::vector<uint64_t> Step() {
    const BatchPlan plan = scheduler_.Plan();
    const std::vector<Tokens> before = memory_;
    for (const PageCopy& copy : plan.copies) memory_.at(copy.to) = before.at(copy.from);
    const Tokens rows = Forward(plan);
    EXPECT_GE(rows.size(), 1);
    EXPECT_LE(rows.size(), options_.max_batch_tokens);
    EXPECT_LE(plan.draws.size(), options_.max_sequences);
    scheduler_.Commit(plan, rows);
    computed_ += std::ssize(rows);

    std::vector<uint64_t> drawn;
    for (const BatchPlan::Draw& draw : plan.draws) {
      Accept(draw.sequence, rows.at(draw.row));
      drawn.push_back(draw.sequence);
    }
    return drawn;
  }

  // Returns the number of tokens computed since the last call.
  int Finish() {
    for (int steps = 0; !scripts_.empty() && !::testing::Test::HasFailure(); ++steps) {
      EXPECT_LT(steps, 10'000) << "no progress";
      Step();
    }
    EXPECT_EQ(scheduler_.held_pages(), 0);
    return std::exchange(computed_, 0);
  }

  bool Running(uint64_t id) const { return scripts_.contains(id); }
  bool idle() const { return scripts_.empty(); }
  int capacity() const { return scheduler_.capacity(); }

 private:
  struct Script {
    Tokens tokens;
    size_t length;
  };

  static SchedulerOptions WithPageShape(SchedulerOptions options) {
    options.page_tokens = kPageTokens;
    options.routing_width = 1;
    return options;
  }

  Tokens States(std::span<const int32_t> tokens) const {
    Tokens states;
    uint64_t digest = version_;
    for (const int32_t token : tokens) {
      digest = RandomBits(digest, token);
      states.push_back(static_cast<int32_t>(digest >> 33));
    }
    return states;
  }

  int32_t& Slot(const Segment& segment, size_t position) {
    return memory_.at(segment.pages[position / kPageTokens])[position % kPageTokens];
  }

  // As in a model's layer, all rows are written before any is read.
  Tokens Forward(const BatchPlan& plan) {
    Tokens rows;
    std::set<const int32_t*> written;
    for (const Segment& segment : plan.segments) {
      const Tokens states = States(segment.tokens);
      for (int position = 0; position < segment.first_position; ++position) {
        EXPECT_EQ(Slot(segment, position), states[position]) << "not yet computed";
      }
      for (size_t position = segment.first_position; position < states.size(); ++position) {
        EXPECT_TRUE(written.insert(&Slot(segment, position)).second);
        rows.push_back(Slot(segment, position) = states[position]);
      }
    }
    for (const Segment& segment : plan.segments) {
      const Tokens states = States(segment.tokens);
      for (size_t position = 0; position < states.size(); ++position)
        EXPECT_EQ(Slot(segment, position), states[position]);
    }
    return rows;
  }

  void Accept(uint64_t id, int32_t logits) {
    Script& script = scripts_.at(id);
    const Tokens states = States(std::span(script.tokens).first(script.length));
    EXPECT_EQ(logits, states.back());
    for (int position = 0; position < std::ssize(states); ++position) {
      EXPECT_EQ(scheduler_.Routing(id, position)[0], states[position]);
    }
    if (++script.length == script.tokens.size()) return Remove(id);
    scheduler_.Append(id, script.tokens[script.length - 1]);
  }

  SchedulerOptions options_;
  Scheduler scheduler_;
  std::vector<Tokens> memory_;
  std::map<uint64_t, Script> scripts_;
  uint64_t version_ = 0;
  int computed_ = 0;
};

constexpr SchedulerOptions kRoomy = {.max_batch_tokens = 64, .max_sequences = 16, .pages = 100};

TEST(Scheduler, ComputesAGroupsPromptOnceWhateverItsLengthAndTheChunkSize) {
  for (int length = 1; length <= 3 * kPageTokens + 1; ++length) {
    for (const int chunk : {1, 3, kPageTokens, 64}) {
      Simulation simulation({.max_batch_tokens = chunk, .max_sequences = 16, .pages = 100});
      for (int id = 0; id < 5; ++id) simulation.Add(id, Counting(length), Counting(3, 100 + 10 * id));
      EXPECT_EQ(simulation.Finish(), length + 5 * 2) << length << " tokens in chunks of " << chunk;
    }
  }
}

TEST(Scheduler, ComputesEqualSamplesOnce) {
  Simulation simulation(kRoomy);
  for (int id = 0; id < 8; ++id) simulation.Add(id, Counting(6), {1, 2, 3, id % 2, 4, 5});
  EXPECT_EQ(simulation.Finish(), 6 + 3 + 2 * 2);
}

TEST(Scheduler, ComputesOnlyTheLastPromptTokenOfALateSibling) {
  Simulation simulation(kRoomy);
  simulation.Add(1, Counting(10), {50, 51, 52});
  simulation.Finish();
  simulation.Add(2, Counting(10), {60});
  EXPECT_EQ(simulation.Finish(), 1);
}

TEST(Scheduler, ComputesOnlyTheNewTokensOfANextTurn) {
  Simulation simulation(kRoomy);
  simulation.Add(1, Counting(6), Counting(4, 6));
  simulation.Add(2, Counting(6), Counting(4, 50));
  simulation.Finish();
  simulation.Add(3, Counting(15), {0});
  EXPECT_EQ(simulation.Finish(), 1 + 5);  // The last sampled token was never an input.
}

TEST(Scheduler, WaitsForASharedPageButNotForAFewSharedTokens) {
  Simulation simulation(kRoomy);
  simulation.Add(1, {1, 2, 3, 4, 5, 6}, {0});
  simulation.Add(2, {1, 2, 3, 4, 5, 7}, {0});
  simulation.Add(3, {1, 2, 9}, {0});
  EXPECT_THAT(simulation.Step(), ElementsAre(1, 3));
  EXPECT_EQ(simulation.Finish(), 6 + 1 + 3);
}

TEST(Scheduler, KeepsDecodingWhileALongPromptIsPrefilled) {
  Simulation simulation({.max_batch_tokens = 5, .max_sequences = 16, .pages = 100});
  simulation.Add(1, {99}, Counting(10));
  simulation.Add(2, Counting(12), {0});
  EXPECT_THAT(simulation.Step(), ElementsAre(1));
  EXPECT_THAT(simulation.Step(), ElementsAre(1));
  EXPECT_THAT(simulation.Step(), ElementsAre(1, 2));
}

TEST(Scheduler, ForgetsTheLeastRecentlyUsedSequenceFromItsEnd) {
  Simulation simulation({.max_batch_tokens = 64, .max_sequences = 1, .pages = 6});
  simulation.Add(1, Counting(8, 100), {0});
  simulation.Add(2, Counting(8, 200), {0});
  simulation.Add(3, Counting(12, 300), {0});
  simulation.Finish();
  simulation.Add(4, Counting(8, 100), {0});
  EXPECT_EQ(simulation.Finish(), kPageTokens);
}

TEST(Scheduler, ComputesEverythingAgainUnderNewWeights) {
  Simulation simulation(kRoomy);
  simulation.Add(1, Counting(10), {1, 2});
  simulation.Step();
  simulation.ChangeWeights();
  EXPECT_EQ(simulation.Finish(), 10 + 11);
}

TEST(Scheduler, FinishesSequencesThatEachNeedTheWholeCache) {
  Simulation simulation({.max_batch_tokens = 64, .max_sequences = 16, .pages = 5});
  for (int id = 0; id < 4; ++id) simulation.Add(id, Counting(2), Counting(simulation.capacity() - 1, 100 * id));
  EXPECT_GT(simulation.Finish(), 2 + 4 * (simulation.capacity() - 2)) << "nothing was evicted";
}

TEST(Scheduler, GivesEverySequenceItsOwnStateUnderRandomTraffic) {
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
    Simulation simulation(
        {.max_batch_tokens = between(1, 30), .max_sequences = between(1, 8), .pages = between(2, 20)});
    const int longest = std::min(simulation.capacity(), 24);

    // Each sequence starts like an earlier one, and two token values make them meet again by chance.
    std::vector<Tokens> earlier = {{}};
    for (int id = 0; id < 40; ++id) {
      Tokens tokens = earlier[between(0, id)];
      tokens.resize(between(0, static_cast<int>(tokens.size())));
      for (const size_t length = between(2, longest + 1); tokens.size() < length;) tokens.push_back(between(0, 1));
      earlier.push_back(tokens);
      const auto cut = tokens.begin() + between(1, static_cast<int>(tokens.size()) - 1);
      simulation.Add(id, {tokens.begin(), cut}, {cut, tokens.end()});

      if (const int victim = between(0, 4 * id); simulation.Running(victim)) simulation.Remove(victim);
      if (between(0, 30) == 0) simulation.ChangeWeights();
      for (int steps = between(-4, 6); steps > 0 && !simulation.idle(); --steps) simulation.Step();
    }
    simulation.Finish();
  }
}

}  // namespace
}  // namespace baton
