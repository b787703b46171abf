#include "tools/bench/evidence_bench.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <csignal>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/layout.h"
#include "base/rpc.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "proto/sandbox.grpc.pb.h"
#include "rollout/episode/watched_paths.h"
#include "tools/bench/measure.h"

namespace baton {
namespace {

constexpr char kTestFile[] = R"(from solution import clamp

def test_below(): assert clamp(-1, 0, 9) == 0
def test_within(): assert clamp(5, 0, 9) == 5
def test_above(): assert clamp(12, 0, 9) == 9
)";
constexpr char kWriteSolution[] =
    "cat >solution.py <<'END'\ndef clamp(x, low, high): return max(low, min(x, high))\nEND";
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
  EpisodeRunner(const fs::path& socket, pid_t node) : stub_(Dial("unix:" + socket.string())), node_(node) {
    sandbox_.set_epoch(1);
    sandbox_.set_id("episode");
  }

  absl::StatusOr<EpisodeCost> Run(bool watch) {
    ASSIGN_OR_RETURN(const double node_before, CpuSeconds(node_));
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
    RETURN_IF_ERROR(Call(&Stub::Destroy, sandbox_).status());
    cost.wall = absl::ToDoubleMilliseconds(MonotonicNow() - start - untimed);
    ASSIGN_OR_RETURN(const double node_after, CpuSeconds(node_));
    cost.cpu += 1000 * (node_after - node_before);
    return cost;
  }

 private:
  using Stub = proto::SandboxNode::Stub;

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                             const Request& request) {
    grpc::ClientContext context;
    context.set_wait_for_ready(true);
    context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Minutes(1)));
    Reply reply;
    RETURN_IF_ERROR(WithContext(FromGrpc((stub_.*method)(&context, request, &reply)), "the sandbox node failed"));
    return reply;
  }

  absl::Status Create(bool watch) {
    proto::CreateSandboxRequest request;
    *request.mutable_sandbox() = sandbox_;
    proto::FileChange& tests = *request.mutable_spec()->add_files();
    tests.set_path("/workspace/test_solution.py");
    tests.set_content(kTestFile);
    proto::Task task;
    task.add_secret_paths("answers.json");
    if (watch) *request.mutable_spec()->mutable_watch() = WatchFor(task);
    return Call(&Stub::Create, request).status();
  }

  absl::StatusOr<proto::ExecResult> Exec(const char* script) {
    proto::ExecRequest request;
    *request.mutable_sandbox() = sandbox_;
    request.set_call_id(std::to_string(++calls_));
    request.mutable_command()->set_script(script);
    request.mutable_command()->set_record_changes(true);
    ASSIGN_OR_RETURN(proto::ExecResult result, Call(&Stub::Exec, request));
    if (result.exit_code() != 0) return absl::InternalError("a command of the episode failed: " + result.output());
    return result;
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

  Stub stub_;
  pid_t node_;
  proto::SandboxRef sandbox_;
  int calls_ = 0;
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
  const ScratchFolder scratch;
  const fs::path& folder = scratch.path();
  ASSIGN_OR_RETURN(Subprocess node,
                   Subprocess::Spawn({.argv = {SiblingProgram("baton-sandbox"), "node", "--socket", folder / "socket",
                                               "--state", folder / "state", "--blobs", folder / "blobs"}}));
  const absl::Cleanup end_sandboxes = [&] {
    node.Signal(SIGTERM);
    node.Wait();
  };
  EpisodeRunner episodes(folder / "socket", node.pid());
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
