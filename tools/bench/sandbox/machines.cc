#include <algorithm>
#include <cstdlib>
#include <random>
#include <sstream>

#include "tools/bench/sandbox/bench_node.h"
#include "tools/bench/sandbox/sandbox_bench.h"
#include "tools/bench/sandbox/timing.h"

namespace baton {
namespace {

constexpr char kReadLayers[] = "find /usr/bin /usr/lib /toolkit -type f -size +16k -exec cat {} + >/dev/null";

// `setting` is turned off for this node alone.
absl::StatusOr<std::unique_ptr<BenchNode>> StartNodeWithout(const char* setting) {
  ::setenv(setting, "0", 1);
  absl::StatusOr<std::unique_ptr<BenchNode>> node = BenchNode::Start();
  ::unsetenv(setting);
  return node;
}

absl::Status WriteToolkit(const fs::path& folder, int mebibytes) {
  std::mt19937_64 random(1);
  std::vector<uint64_t> words((1 << 20) / sizeof(uint64_t));
  for (int file = 0; file < mebibytes; ++file) {
    std::ranges::generate(words, std::ref(random));
    const std::string_view bytes(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t));
    RETURN_IF_ERROR(WriteFileAtomically(folder / "toolkit" / absl::StrCat(file), bytes));
  }
  return CreateFolders(folder / "toolkit");
}

// Of a process and all below it, with each shared page counted once.
double TreeBytes(const std::string& pid) {
  const std::string figures = ReadFile("/proc/" + pid + "/smaps_rollup").value_or("");
  const size_t at = figures.find("\nPss:");
  double bytes = at == std::string::npos ? 0 : 1024 * std::strtod(&figures[at + 5], nullptr);
  std::error_code ignored;
  for (const auto& thread : fs::directory_iterator("/proc/" + pid + "/task", ignored)) {
    std::istringstream children(ReadFile(thread.path() / "children").value_or(""));
    for (std::string child; children >> child;) bytes += TreeBytes(child);
  }
  return bytes;
}

absl::StatusOr<double> PeakMegabytes(BenchNode& node, const proto::SandboxSpec& spec, int guests) {
  for (int guest = 0; guest < guests; ++guest) RETURN_IF_ERROR(node.Create(absl::StrCat("reader-", guest), spec));
  proto::Command command = ScriptCommand(kReadLayers);
  command.set_timeout_seconds(110);
  double peak = 0;
  for (int guest = 0; guest < guests; ++guest) {
    RETURN_IF_ERROR(node.Exec(absl::StrCat("reader-", guest), command).status());
    peak = std::max(peak, TreeBytes(absl::StrCat(node.pid())));
  }
  for (int guest = 0; guest < guests; ++guest) RETURN_IF_ERROR(node.Destroy(absl::StrCat("reader-", guest)));
  return peak / 1e6;
}

// Until its first command has run.
Work StartOne(BenchNode& node, const proto::SandboxSpec& spec) {
  return [&]() -> absl::Status {
    RETURN_IF_ERROR(node.Create("started", spec));
    RETURN_IF_ERROR(node.Exec("started", ScriptCommand("true")).status());
    return node.Destroy("started");
  };
}

absl::StatusOr<std::vector<BenchRow>> TimePauses(BenchNode& node, const proto::SandboxSpec& spec, int rounds) {
  RETURN_IF_ERROR(node.Create("kept", spec));
  proto::Command recorded = ScriptCommand("date >now");
  recorded.set_record_changes(true);
  const Work command = [&] { return node.Exec("kept", recorded).status(); };
  // They take turns in the order of their names.
  ASSIGN_OR_RETURN(auto times, MedianMilliseconds({{"command", command},
                                                   {"pause", [&] { return node.SetPaused("kept", true); }},
                                                   {"resume", command}},
                                                  rounds, absl::ZeroDuration()));
  RETURN_IF_ERROR(node.Destroy("kept"));
  return std::vector<BenchRow>{
      {"recorded_command", "ms", times["command"]}, {"pause", "ms", times["pause"]}, {"resume", "ms", times["resume"]}};
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> RunVmBench(const VmBenchOptions& options) {
  const ScratchFolder toolkit;
  RETURN_IF_ERROR(WriteToolkit(toolkit.path(), options.toolkit_mebibytes));
  for (const char* setting : {"BATON_VM_TEMPLATES", "BATON_VM_SHARED_LAYERS"}) ::unsetenv(setting);
  ASSIGN_OR_RETURN(const std::unique_ptr<BenchNode> ours, BenchNode::Start());
  ASSIGN_OR_RETURN(const std::unique_ptr<BenchNode> booting, StartNodeWithout("BATON_VM_TEMPLATES"));
  ASSIGN_OR_RETURN(const std::unique_ptr<BenchNode> copying, StartNodeWithout("BATON_VM_SHARED_LAYERS"));

  proto::SandboxSpec spec;
  spec.set_backend("microvm");
  ASSIGN_OR_RETURN(auto starts,
                   MedianMilliseconds({{"template", StartOne(*ours, spec)}, {"boot", StartOne(*booting, spec)}},
                                      options.rounds, absl::ZeroDuration()));
  std::vector<BenchRow> rows = {{"start", "ms", starts["template"], starts["boot"], "boot"}};
  ASSIGN_OR_RETURN(const std::vector<BenchRow> pauses, TimePauses(*ours, spec, options.rounds));

  spec.add_layers(toolkit.path());
  ASSIGN_OR_RETURN(const double shared, PeakMegabytes(*ours, spec, options.guests));
  ASSIGN_OR_RETURN(const double copied, PeakMegabytes(*copying, spec, options.guests));
  rows.push_back({"peak_memory", "MB", shared, copied, "virtio-blk"});
  rows.push_back({"memory_saved", "%", 100 * (1 - shared / copied)});
  rows.insert(rows.end(), pauses.begin(), pauses.end());
  return rows;
}

}  // namespace baton
