#include "tools/bench/evidence_bench.h"

#include <cstdio>
#include <memory>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/status.h"
#include "rollout/episode/watched_paths.h"
#include "tools/bench/measure.h"
#include "tools/bench/sandbox/bench_node.h"

namespace baton {
namespace {

constexpr char kTestFile[] = R"(from solution import clamp

def test_below(): assert clamp(-1, 0, 9) == 0
def test_within(): assert clamp(5, 0, 9) == 5
def test_above(): assert clamp(12, 0, 9) == 9
)";
constexpr char kWriteSolution[] =
    "cat >solution.py <<'END'\ndef clamp(x, low, high): return max(low, min(x, high))\nEND";
constexpr char kSandbox[] = "episode";
constexpr char kRunTests[] = "pytest -q";
// The guest's nanoseconds, then the user and system time of the shell and of its children. It starts no process.
constexpr char kPrintCpu[] =
    "sum=0; for file in /proc/1/task/*/schedstat; do read nanos _ <$file && ((sum += nanos)); done; echo $sum; times";

// In milliseconds.
struct EpisodeCost {
  double wall = 0;
  double cpu = 0;
  double guest_cpu = 0;
};

class EpisodeRunner {
 public:
  explicit EpisodeRunner(BenchNode& node) : node_(node) {}

  absl::StatusOr<EpisodeCost> Run(bool watch) {
    ASSIGN_OR_RETURN(const double node_before, CpuSeconds(node_.pid()));
    const absl::Time start = MonotonicNow();
    RETURN_IF_ERROR(Create(watch));
    RETURN_IF_ERROR(Exec(kWriteSolution).status());
    for (int run = 0; run < 2; ++run) {
      ASSIGN_OR_RETURN(const proto::ExecResult tests, Exec(kRunTests));
      if (watch && (tests.evidence().executions().empty() || !tests.evidence().gaps().empty())) {
        return absl::FailedPreconditionError("this machine records no complete evidence; see `baton doctor`");
      }
    }
    const absl::Time work_done = MonotonicNow();
    ASSIGN_OR_RETURN(EpisodeCost cost, ReadSandboxCpu());
    const absl::Duration untimed = MonotonicNow() - work_done;
    RETURN_IF_ERROR(node_.Destroy(kSandbox));
    cost.wall = absl::ToDoubleMilliseconds(MonotonicNow() - start - untimed);
    ASSIGN_OR_RETURN(const double node_after, CpuSeconds(node_.pid()));
    cost.cpu += 1000 * (node_after - node_before);
    return cost;
  }

 private:
  absl::Status Create(bool watch) {
    proto::SandboxSpec spec;
    proto::FileChange& tests = *spec.add_files();
    tests.set_path("/workspace/test_solution.py");
    tests.set_content(kTestFile);
    proto::Task task;
    task.add_secret_paths("answers.json");
    if (watch) *spec.mutable_watch() = WatchFor(task);
    return node_.Create(kSandbox, spec);
  }

  absl::StatusOr<proto::ExecResult> Exec(const char* script) {
    proto::Command command = ScriptCommand(script);
    command.set_record_changes(true);
    return node_.Exec(kSandbox, command);
  }

  absl::StatusOr<EpisodeCost> ReadSandboxCpu() {
    ASSIGN_OR_RETURN(const proto::ExecResult result, Exec(kPrintCpu));
    double guest_nanos = 0;
    double seconds[4] = {};
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): bash prints them.
    const int fields = std::sscanf(result.output().c_str(), "%lf 0m%lfs 0m%lfs 0m%lfs 0m%lfs", &guest_nanos,
                                   &seconds[0], &seconds[1], &seconds[2], &seconds[3]);
    if (fields != 5) return absl::InternalError("cannot read a sandbox's CPU time: " + result.output());
    const double guest = guest_nanos / 1e6;
    return EpisodeCost{.cpu = guest + 1000 * (seconds[0] + seconds[1] + seconds[2] + seconds[3]), .guest_cpu = guest};
  }

  BenchNode& node_;
};

struct EpisodePair {
  EpisodeCost watched;
  EpisodeCost plain;
};

std::vector<BenchRow> EvidenceRows(const std::vector<EpisodePair>& pairs) {
  const auto median = [&](auto figure) {
    std::vector<double> values;
    values.reserve(pairs.size());
    for (const EpisodePair& pair : pairs) values.push_back(figure(pair));
    return Median(std::move(values));
  };
  const auto both = [&](const char* name, double EpisodeCost::* time) {
    return BenchRow{name, "ms", median([&](const EpisodePair& pair) { return pair.watched.*time; }),
                    median([&](const EpisodePair& pair) { return pair.plain.*time; }), "the same without a Watch"};
  };
  // The machine's speed drifts, so each episode is compared with its neighbour.
  const auto added = [&](const char* name, double EpisodeCost::* time) {
    return BenchRow{name, "%",
                    median([&](const EpisodePair& pair) { return 100 * (pair.watched.*time / pair.plain.*time - 1); })};
  };
  return {both("episode_wall", &EpisodeCost::wall), both("episode_cpu", &EpisodeCost::cpu),
          both("guest_cpu", &EpisodeCost::guest_cpu), added("added_wall", &EpisodeCost::wall),
          added("added_cpu", &EpisodeCost::cpu)};
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> RunEvidenceBench(int pairs) {
  ASSIGN_OR_RETURN(const std::unique_ptr<BenchNode> node, BenchNode::Start());
  EpisodeRunner episodes(*node);
  RETURN_IF_ERROR(episodes.Run(/*watch=*/true).status());  // Fills the page cache.
  std::vector<EpisodePair> measured(pairs);
  bool watch = true;
  for (EpisodePair& pair : measured) {
    ASSIGN_OR_RETURN((watch ? pair.watched : pair.plain), episodes.Run(watch));
    watch = !watch;  // And the next pair starts with this side.
    ASSIGN_OR_RETURN((watch ? pair.watched : pair.plain), episodes.Run(watch));
  }
  return EvidenceRows(measured);
}

}  // namespace baton
