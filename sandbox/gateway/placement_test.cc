#include "sandbox/gateway/placement.h"

#include <map>
#include <set>

#include "base/random.h"
#include "base/testing.h"

namespace baton::gateway {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

absl::Time At(int64_t seconds) { return absl::FromUnixSeconds(seconds); }

NodeReport Holding(const std::string& name, int64_t sandboxes, int64_t capacity = 10'000) {
  return {.name = name, .backends = {"container"}, .sandboxes = sandboxes, .capacity = capacity};
}

std::map<std::string, int> Create(Placement& placement, int count, absl::Time now,
                                  const std::vector<std::string>& layers = {}) {
  std::map<std::string, int> counts;
  for (int i = 0; i < count; ++i) {
    const std::string node = placement.Place({.backend = "container", .layers = layers}, now).value();
    placement.Settle(node, true, now);
    ++counts[node];
  }
  return counts;
}

TEST(PlacementTest, SaysWhyNoNodeCanTakeASandbox) {
  Placement placement({});
  placement.Report(Holding("a", 0), At(0));
  EXPECT_THAT(placement.Place({.backend = "vm"}, At(0)),
              StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr("\"vm\"")));
  const std::vector<std::string> refused = {"a"};
  EXPECT_THAT(placement.Place({.backend = "container", .refused = refused}, At(0)),
              StatusIs(absl::StatusCode::kResourceExhausted));
  EXPECT_THAT(placement.Place({.backend = "container"}, At(31)), StatusIs(absl::StatusCode::kUnavailable));
  placement.MarkUnreachable("a");
  EXPECT_THAT(placement.Place({.backend = "container"}, At(1)), StatusIs(absl::StatusCode::kUnavailable));
  placement.Report(Holding("a", 0), At(2));
  EXPECT_THAT(placement.Place({.backend = "container"}, At(2)), IsOkAndHolds("a"));
}

TEST(PlacementTest, CountsItsOwnPlacementsUntilAReportDoes) {
  Placement placement({});
  placement.Report(Holding("a", 0), At(0));
  placement.Report(Holding("b", 10), At(0));
  EXPECT_THAT(Create(placement, 10, At(2)), ElementsAre(Pair("a", 10)));
  placement.Report(Holding("a", 0), At(1));  // Asked for before they were made.
  EXPECT_THAT(Create(placement, 2, At(2)), ElementsAre(Pair("a", 1), Pair("b", 1)));
  placement.Report(Holding("a", 6), At(3));
  placement.Report(Holding("a", 99), At(2));  // Overtaken.
  EXPECT_THAT(Create(placement, 7, At(3)), ElementsAre(Pair("a", 6), Pair("b", 1)));
}

TEST(PlacementTest, AnUnansweredPlacementOutlastsReportsAndARefusedOneIsForgotten) {
  Placement placement({});
  placement.Report(Holding("a", 0), At(0));
  for (int i = 0; i < 5; ++i) ASSERT_OK(placement.Place({.backend = "container"}, At(0)));
  placement.Report(Holding("a", 0), At(1));
  placement.Report(Holding("b", 0), At(1));
  EXPECT_THAT(Create(placement, 5, At(1)), ElementsAre(Pair("b", 5)));
  for (int i = 0; i < 5; ++i) placement.Settle("a", false, At(1));
  EXPECT_THAT(Create(placement, 5, At(1)), ElementsAre(Pair("a", 5)));
}

TEST(PlacementTest, FillsNodesInProportionToTheirCapacity) {
  Placement placement({});
  placement.Report(Holding("large", 0, 3000), At(0));
  placement.Report(Holding("small", 0, 1000), At(0));
  EXPECT_THAT(Create(placement, 400, At(0)), ElementsAre(Pair("large", 300), Pair("small", 100)));
}

TEST(PlacementTest, FindsTheLastRoomAndThenLeavesTheWordToTheNodes) {
  Placement placement({});
  for (int i = 0; i < 100; ++i) placement.Report(Holding(absl::StrCat(i), i == 57 ? 7 : 10, 10), At(0));
  EXPECT_THAT(Create(placement, 3, At(0)), ElementsAre(Pair("57", 3)));
  EXPECT_OK(placement.Place({.backend = "container"}, At(0)));
}

TEST(PlacementTest, PrefersCachedLayersOnlyAmongNodesOfLikeLoad) {
  Placement placement({});
  NodeReport warm = Holding("warm", 1);
  warm.cached = {"base", "tools"};
  placement.Report(warm, At(0));
  placement.Report(Holding("cold", 0), At(0));
  EXPECT_THAT(Create(placement, 1, At(0), {"base", "tools"}), ElementsAre(Pair("warm", 1)));
  const int on_warm = Create(placement, 2000, At(0), {"base", "tools"})["warm"];
  EXPECT_GT(on_warm, 1000);
  EXPECT_LT(on_warm, 1015);
}

TEST(PlacementTest, ReplicasWithOldReportsDoNotAllRushToANewNode) {
  int on_new = 0;
  for (uint64_t replica = 0; replica < 8; ++replica) {
    Placement placement({.seed = replica});
    for (int i = 0; i < 100; ++i) placement.Report(Holding(absl::StrCat(i), i == 0 ? 0 : 2000), At(0));
    on_new += Create(placement, 1000, At(0))["0"];
  }
  EXPECT_NEAR(on_new, 8000 * 4 / 100.0, 80);
}

TEST(PlacementTest, UnderRandomChangesItChoosesAnEligibleNodeWheneverThereIsOne) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    uint64_t counter = 0;
    const auto below = [&](uint64_t bound) { return static_cast<int64_t>(RandomBits(seed, counter++) % bound); };
    const auto some_backend = [&] { return below(2) == 0 ? "container" : "vm"; };
    Placement placement({.seed = seed});
    std::map<std::string, std::pair<NodeReport, int64_t>> known;
    for (int64_t now = 0; now < 500; ++now) {
      const std::string name = absl::StrCat(below(12));
      if (below(8) == 0) {
        placement.Remove(name);
        known.erase(name);
      } else if (below(2) == 0) {
        const NodeReport report{name, {some_backend()}, below(20), below(20), {}, below(4) == 0, below(4) != 0};
        placement.Report(report, At(now));
        known[name] = {report, now};
      }
      const std::string backend = some_backend();
      const std::vector<std::string> refused = {absl::StrCat(below(12)), absl::StrCat(below(12))};
      std::set<std::string> eligible;
      for (const auto& [node, entry] : known) {
        const auto& [report, asked_at] = entry;
        if (report.backends[0] == backend && report.healthy && !report.draining && now - asked_at <= 30 &&
            node != refused[0] && node != refused[1]) {
          eligible.insert(node);
        }
      }
      const absl::StatusOr<std::string> chosen = placement.Place({.backend = backend, .refused = refused}, At(now));
      ASSERT_EQ(chosen.ok(), !eligible.empty()) << chosen.status();
      if (!chosen.ok()) continue;
      ASSERT_TRUE(eligible.contains(*chosen));
      placement.Settle(*chosen, below(2) == 0, At(now));
    }
  }
}

}  // namespace
}  // namespace baton::gateway
