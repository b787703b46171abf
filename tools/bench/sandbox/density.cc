#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/machine_memory.h"
#include "tools/bench/sandbox/bench_node.h"
#include "tools/bench/sandbox/sandbox_bench.h"
#include "tools/bench/sandbox/timing.h"

namespace baton {
namespace {

using Rows = std::vector<BenchRow>;

constexpr double kMebibyte = 1 << 20;

// The kernel frees namespaces and cgroups in the background. Pages on its per-processor lists are free, but are not
// counted as available.
double SettledAvailableMib() {
  absl::SleepFor(absl::Seconds(3));
  double listed_pages = 0;
  const std::string zones = ReadFile("/proc/zoneinfo").value_or("");
  for (std::string_view line : absl::StrSplit(zones, '\n')) {
    line = absl::StripLeadingAsciiWhitespace(line);
    if (absl::ConsumePrefix(&line, "count:")) listed_pages += std::strtod(std::string(line).c_str(), nullptr);
  }
  return (static_cast<double>(MachineMemory("MemAvailable").value_or(0)) + 4096 * listed_pages) / kMebibyte;
}

absl::StatusOr<Rows> MeasureLive(BenchNode& node, int count) {
  RETURN_IF_ERROR(node.RunOnce(ScriptCommand("true")));
  const double before = SettledAvailableMib();
  std::vector<double> creations(count);
  for (int index = 0; index < count; ++index) {
    const std::string id = absl::StrCat("live-", index);
    ASSIGN_OR_RETURN(creations[index], Milliseconds([&] { return node.Create(id); }));
    RETURN_IF_ERROR(node.Exec(id, ScriptCommand(absl::StrCat("me=", index))).status());
  }
  int answering = 0;
  for (int index = 0; index < count; ++index) {
    ASSIGN_OR_RETURN(const proto::ExecResult result,
                     node.Exec(absl::StrCat("live-", index), ScriptCommand("/bin/echo -n $me")));
    answering += result.output() == std::to_string(index);
  }
  const double each = (before - SettledAvailableMib()) * kMebibyte / 1e6 / count;
  const int ends = std::min(count, 100);
  return Rows{{"live", "sandboxes", static_cast<double>(answering)},
              {"memory_each", "MB", each},
              {"create_last", "ms", Median({creations.end() - ends, creations.end()}),
               Median({creations.begin(), creations.begin() + ends}), "the first ones"}};
}

double CountEntries(const fs::path& folder, bool only_folders = false) {
  std::error_code ignored;
  return static_cast<double>(std::ranges::count_if(fs::directory_iterator(folder, ignored), [&](const auto& entry) {
    return !only_folders || entry.is_directory();
  }));
}

double CountLines(const fs::path& file) {
  return static_cast<double>(std::ranges::count(ReadFile(file).value_or(""), '\n'));
}

// By name and unit. The spawner is the node's only child.
std::map<std::pair<std::string, std::string>, double> Holdings(const BenchNode& node) {
  const double available = SettledAvailableMib();
  const fs::path process = absl::StrCat("/proc/", node.pid());
  std::vector<fs::path> processes = {process};
  for (const fs::directory_entry& thread : fs::directory_iterator(process / "task")) {
    const std::string children = ReadFile(thread.path() / "children").value_or("");
    for (const std::string_view child : absl::StrSplit(children, ' ', absl::SkipEmpty()))
      processes.push_back(fs::path("/proc") / child);
  }
  double descriptors = 0;
  double mounts = 0;
  double resident_pages = 0;
  for (const fs::path& one : processes) {
    descriptors += CountEntries(one / "fd");
    mounts += CountLines(one / "mountinfo");
    const std::string sizes = ReadFile(one / "statm").value_or("0 0");
    resident_pages += std::strtod(&sizes[sizes.find(' ')], nullptr);
  }
  double cgroups = 0;
  const std::string trees = ReadFile(node.state() / "cgroups").value_or("");
  for (const std::string_view tree : absl::StrSplit(trees, '\n', absl::SkipEmpty()))
    cgroups += CountEntries(tree, true);
  return {
      {{"descriptors", "count"}, descriptors},
      {{"mounts", "count"}, mounts},
      {{"cgroups", "count"}, cgroups},
      {{"state_files", "count"}, CountEntries(node.state())},
      {{"node_memory", "MiB"}, resident_pages * 4096 / kMebibyte},
      {{"machine_memory", "MiB"}, static_cast<double>(MachineMemory("MemTotal").value_or(0)) / kMebibyte - available}};
}

absl::StatusOr<Rows> MeasureCycles(BenchNode& node, int cycles) {
  std::atomic<int> done = 0;
  const Work cycle = [&] {
    const proto::Command command = ProgramCommand({"/bin/true"});
    if (done % 10'000 == 9'999) std::cerr << "baton: " << done + 1 << " cycles\n";
    return done++ % 2 == 0 ? node.RunOnce(command) : node.RunInKeptSandbox(command);
  };
  constexpr int kClients = 4;
  RETURN_IF_ERROR(Repeat(cycle, cycles / 50 + 1, kClients));
  auto before = Holdings(node);
  done = 0;
  ASSIGN_OR_RETURN(const double time, Milliseconds([&] { return Repeat(cycle, cycles, kClients); }));
  Rows rows = {{"cycle_rate", "sandboxes/s", 1000 * cycles / time}};
  for (const auto& [what, after] : Holdings(node))
    rows.push_back({what.first, what.second, after, before[what], "before the cycles"});
  return rows;
}

// Sandboxes that hold a test runner and the same table in memory, and wait.
absl::StatusOr<double> IdleMib(BenchNode& node, const proto::SandboxSpec& spec, absl::Duration wait) {
  constexpr int kSandboxes = 32;
  const proto::Command start = ScriptCommand(
      "mkfifo ready; python -c 'import pytest, signal; table = {n: str(n) for n in range(200000)}; "
      "open(\"ready\", \"w\").close(); signal.pause()' & cat ready");
  const double before = SettledAvailableMib();
  for (int index = 0; index < kSandboxes; ++index) {
    RETURN_IF_ERROR(node.Create(std::to_string(index), spec));
    RETURN_IF_ERROR(node.Exec(std::to_string(index), start).status());
  }
  absl::SleepFor(wait);
  const double used = before - SettledAvailableMib();
  for (int index = 0; index < kSandboxes; ++index) {
    RETURN_IF_ERROR(node.Exec(std::to_string(index), ScriptCommand("kill -0 $!")).status());
    RETURN_IF_ERROR(node.Destroy(std::to_string(index)));
  }
  return used / kSandboxes;
}

absl::StatusOr<Rows> MeasureMemory(BenchNode& node) {
  if (!ReadFile("/sys/kernel/mm/ksm/run").value_or("").starts_with('1'))
    std::cerr << "baton: page merging is off on this machine\n";
  if (MachineMemory("SwapTotal").value_or(0) == 0) std::cerr << "baton: with no swap, a pause frees next to nothing\n";
  proto::SandboxSpec merging;
  merging.set_merge_pages(true);
  proto::SandboxSpec pausing;
  pausing.set_idle_pause_seconds(1);
  ASSIGN_OR_RETURN(const double plain, IdleMib(node, {}, absl::ZeroDuration()));
  ASSIGN_OR_RETURN(const double merged, IdleMib(node, merging, absl::Seconds(12)));
  ASSIGN_OR_RETURN(const double paused, IdleMib(node, pausing, absl::Seconds(5)));
  return Rows{{"memory_merged", "MiB", merged, plain, "with neither"},
              {"memory_reclaimed", "MiB", paused, plain, "with neither"}};
}

absl::StatusOr<Rows> MeasureLatency(BenchNode& node) {
  proto::SandboxSpec spec;
  const proto::Command spin = ScriptCommand("for ((i = 0; i < 2 * $(nproc); i++)); do while :; do :; done & done");
  for (const std::string load : {"normal", "best-effort"}) {
    spec.set_cpu_class(load == "normal" ? proto::SandboxSpec::NORMAL : proto::SandboxSpec::BEST_EFFORT);
    RETURN_IF_ERROR(node.Create("load-" + load, spec));
    RETURN_IF_ERROR(node.Exec("load-" + load, spin).status());
    RETURN_IF_ERROR(node.SetPaused("load-" + load, true));
  }
  RETURN_IF_ERROR(node.Create("plain"));
  spec.set_cpu_class(proto::SandboxSpec::LATENCY_SENSITIVE);
  RETURN_IF_ERROR(node.Create("sensitive", spec));
  const proto::Command step = ProgramCommand({"python3", "-c", "sum(n * n for n in range(500000))"});
  std::map<std::string, std::vector<double>> times;
  for (int round = 0; round < 60; ++round) {
    for (const auto& [load, agent] : {std::pair<std::string, std::string>{"", "plain"},
                                      {"load-normal", "plain"},
                                      {"load-best-effort", "sensitive"}}) {
      if (!load.empty()) RETURN_IF_ERROR(node.SetPaused(load, false));
      absl::SleepFor(absl::Milliseconds(30));
      ASSIGN_OR_RETURN(times[load].emplace_back(), Milliseconds([&] { return node.Exec(agent, step).status(); }));
      if (!load.empty()) RETURN_IF_ERROR(node.SetPaused(load, true));
    }
  }
  return Rows{{"step_with_classes", "ms", Median(times["load-best-effort"]), Median(times[""]), "with no load"},
              {"step_without_classes", "ms", Median(times["load-normal"]), Median(times[""]), "with no load"}};
}

}  // namespace

absl::StatusOr<Rows> RunDensityBench(const DensityOptions& options) {
  Rows all;
  for (const std::string& part : options.parts) {
    ASSIGN_OR_RETURN(const std::unique_ptr<BenchNode> node, BenchNode::Start());
    ASSIGN_OR_RETURN(const Rows rows, part == "live"     ? MeasureLive(*node, options.sandboxes)
                                      : part == "cycles" ? MeasureCycles(*node, options.cycles)
                                      : part == "memory" ? MeasureMemory(*node)
                                                         : MeasureLatency(*node));
    all.insert(all.end(), rows.begin(), rows.end());
  }
  return all;
}

}  // namespace baton
