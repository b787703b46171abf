#include "sandbox/requests.h"

#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/egress/rules.h"
#include "base/status.h"
#include "sandbox/harness.h"

namespace baton::sandbox {
namespace {

using Variables = google::protobuf::Map<std::string, std::string>;
using proto::FileChange;

constexpr int64_t kMebibyte = 1 << 20;
constexpr double kYearSeconds = 365 * 24 * 3600;

template <typename Number>
Number OrDefault(Number value, std::type_identity_t<Number> fallback) {
  return value == 0 ? fallback : value;
}

// 0 stands for a default, and always passes.
template <typename Number>
absl::Status CheckRange(std::string_view name, Number value, std::type_identity_t<Number> least,
                        std::type_identity_t<Number> most) {
  if (value == 0 || (least <= value && value <= most)) return absl::OkStatus();
  return BadInput(name, " is ", value, ", and must be between ", least, " and ", most);
}

absl::Status CheckPath(std::string_view path) {
  const std::vector<std::string_view> names = absl::StrSplit(path, '/', absl::SkipEmpty());
  const auto is_bad = [](std::string_view name) { return name == ".." || name.size() > NAME_MAX; };
  if (path.starts_with('/') && path.size() < PATH_MAX && !absl::StrContains(path, '\0') && !names.empty() &&
      std::ranges::none_of(names, is_bad)) {
    return absl::OkStatus();
  }
  return BadInput("\"", absl::CHexEscape(path.substr(0, 200)), "\" is not an absolute path of a file, free of \"..\"");
}

absl::Status CheckFiles(const google::protobuf::RepeatedPtrField<FileChange>& files) {
  for (const FileChange& file : files) {
    RETURN_IF_ERROR(CheckPath(file.path()));
    if (!FileChange::Kind_IsValid(file.kind())) return BadInput("unknown kind of file change: ", file.kind());
    if (file.kind() != FileChange::FILE && (file.content().size() >= PATH_MAX || !file.blob().empty())) {
      return BadInput(absl::CHexEscape(file.path()), " is not a regular file, and cannot have that content");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckEnvironment(const Variables& variables) {
  int64_t bytes = 0;
  for (const auto& [name, value] : variables) {
    const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
    if (name.empty() || absl::ascii_isdigit(name[0]) || !std::ranges::all_of(name, is_word)) {
      return BadInput("\"", absl::CHexEscape(name), "\" is not a name of an environment variable");
    }
    if (absl::StrContains(value, '\0')) return BadInput("the environment variable ", name, " holds a NUL byte");
    bytes += std::ssize(name) + std::ssize(value);
  }
  return CheckRange("the size of the environment", bytes, 0, 100'000);
}

absl::Status CheckWatch(const proto::Watch& watch) {
  RETURN_IF_ERROR(CheckRange("the number of watched paths", watch.paths_size(), 0, guest::kMaxWatchedPatterns));
  for (const std::string& pattern : watch.paths()) {
    if (pattern.starts_with('/') && pattern.size() < PATH_MAX && !absl::StrContains(pattern, '\0')) continue;
    return BadInput("the watched path \"", absl::CHexEscape(pattern.substr(0, 200)), "\" is not an absolute pattern");
  }
  return absl::OkStatus();
}

std::vector<std::string> Override(const std::vector<std::string>& environment, const Variables& overrides) {
  std::vector<std::string> merged;
  for (const std::string& entry : environment) {
    if (!overrides.contains(entry.substr(0, entry.find('=')))) merged.push_back(entry);
  }
  for (const auto& [name, value] : overrides) merged.push_back(absl::StrCat(name, "=", value));
  std::ranges::sort(merged);
  return merged;
}

absl::Status CheckSpec(const proto::SandboxSpec& spec) {
  if (!spec.backend().empty() && spec.backend() != "container" && spec.backend() != "fncall" && !IsMachine(spec)) {
    return BadInput("there is no sandbox backend \"", absl::CHexEscape(spec.backend().substr(0, 100)),
                    "\"; use container, fncall, microvm or vm");
  }
  if (!spec.disk().empty() && spec.backend() != "vm") return BadInput("a disk needs the backend vm");
  if (!spec.disk().empty() && !(spec.image().empty() && spec.layers().empty())) {
    return BadInput("a machine boots a disk or an image, not both");
  }
  if (absl::StrContains(spec.disk(), '\0')) return BadInput("the disk's path holds a NUL byte");
  if (!proto::SandboxSpec::CpuClass_IsValid(spec.cpu_class())) return BadInput("unknown CPU class: ", spec.cpu_class());
  RETURN_IF_ERROR(CheckRange("ttl_seconds", spec.ttl_seconds(), 0, kYearSeconds));
  RETURN_IF_ERROR(CheckRange("idle_pause_seconds", spec.idle_pause_seconds(), 0, kYearSeconds));
  RETURN_IF_ERROR(CheckLifetime(spec.lifetime_seconds()));
  RETURN_IF_ERROR(CheckRange<int64_t>("the size of the shell's state", spec.shell().ByteSizeLong(), 0, 8 * kMebibyte));
  int64_t label_bytes = 0;
  for (const auto& [name, value] : spec.labels()) label_bytes += std::ssize(name) + std::ssize(value) + 1;
  RETURN_IF_ERROR(CheckRange("the size of the labels", label_bytes, 0, 64 << 10));
  RETURN_IF_ERROR(CheckEnvironment(spec.environment()));
  RETURN_IF_ERROR(CheckWatch(spec.watch()));
  RETURN_IF_ERROR(CheckNetwork(spec.network()));
  return CheckFiles(spec.files());
}

absl::Status ResolveLimits(proto::SandboxLimits& limits, bool has_files_in_memory) {
  constexpr int64_t kMostBytes = int64_t{1} << 50;
  RETURN_IF_ERROR(CheckRange("the memory limit in bytes", limits.memory_bytes(), 16 * kMebibyte, kMostBytes));
  RETURN_IF_ERROR(CheckRange("the disk limit in bytes", limits.disk_bytes(), kMebibyte, kMostBytes));
  RETURN_IF_ERROR(CheckRange("the limit on processes", limits.pids(), 4, 4'000'000));
  RETURN_IF_ERROR(CheckRange("the CPU limit", limits.cpus(), 0.01, 4096));
  limits.set_memory_bytes(OrDefault(limits.memory_bytes(), 2048 * kMebibyte));
  int64_t disk = OrDefault(limits.disk_bytes(), 1024 * kMebibyte);
  // A full disk must leave enough memory to run `rm`.
  if (has_files_in_memory) disk = std::min(disk, limits.memory_bytes() / 4 * 3);
  limits.set_disk_bytes(disk / 4096 * 4096);
  limits.set_pids(OrDefault(limits.pids(), 512));
  return absl::OkStatus();
}

// Each of `entries` is NAME=value. In a value, "$PATH" stands for the path so far, so that a toolkit can extend it.
void AddVariables(const auto& entries, Variables& variables) {
  for (const std::string& entry : entries) {
    const std::pair<std::string, std::string> variable = absl::StrSplit(entry, absl::MaxSplits('=', 1));
    const std::string path = variables["PATH"];
    variables[variable.first] =
        variable.first == "PATH" ? absl::StrReplaceAll(variable.second, {{"$PATH", path}}) : variable.second;
  }
}

}  // namespace

absl::Status CheckSandboxId(std::string_view id) {
  const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("-_.", c); };
  if (!id.empty() && id.size() <= 64 && std::ranges::all_of(id, is_allowed)) return absl::OkStatus();
  return BadInput("\"", absl::CHexEscape(id.substr(0, 100)), "\" is not a sandbox id: 1 to 64 letters, digits or -_.");
}

absl::Status CheckCommand(const proto::Command& command) {
  RETURN_IF_ERROR(CheckRange("timeout_seconds", command.timeout_seconds(), 0, kYearSeconds));
  RETURN_IF_ERROR(CheckRange("max_output_bytes", command.max_output_bytes(), 0, 16 * kMebibyte));
  RETURN_IF_ERROR(CheckRange("the size of the script", std::ssize(command.script()), 0, 16 * kMebibyte));
  RETURN_IF_ERROR(CheckRange("the number of read_files", command.read_files_size(), 0, 64));
  for (const std::string& path : command.read_files()) RETURN_IF_ERROR(CheckPath(path));
  RETURN_IF_ERROR(CheckRange("the number of guarded_folders", command.guarded_folders_size(), 0, 64));
  for (const std::string& path : command.guarded_folders()) RETURN_IF_ERROR(CheckPath(path));
  if (!command.fresh_shell() && !command.guarded_folders().empty())
    return BadInput("guarded_folders needs fresh_shell");
  if (!command.argv().empty() && !command.script().empty()) return BadInput("a command has a script or argv, not both");
  RETURN_IF_ERROR(CheckRange<int64_t>("the number of words in argv", command.argv_size(), 0, wire::kMaxListSize));
  int64_t argv_bytes = 0;
  for (const std::string& word : command.argv()) argv_bytes += std::ssize(word);
  RETURN_IF_ERROR(CheckRange("the size of argv", argv_bytes, 0, 2 * kMebibyte));
  if (!command.fresh_shell() && command.argv().empty() && !command.environment().empty()) {
    return BadInput("environment needs fresh_shell or argv");
  }
  RETURN_IF_ERROR(CheckHarness(command));
  RETURN_IF_ERROR(CheckNetwork(command.network()));
  RETURN_IF_ERROR(CheckEnvironment(command.environment()));
  return CheckFiles(command.files());
}

absl::Status CheckNetwork(const proto::Network& network) {
  RETURN_IF_ERROR(CheckRange("the number of network rules", network.allow_size() + network.deny_size(), 0, 1000));
  for (const auto* rules : {&network.allow(), &network.deny()}) {
    for (const std::string& rule : *rules) RETURN_IF_ERROR(egress::CheckRule(rule));
  }
  return absl::OkStatus();
}

absl::Status CheckLifetime(double seconds) { return CheckRange("lifetime_seconds", seconds, 0, kYearSeconds); }

absl::StatusOr<proto::SandboxSpec> ResolveSpec(const proto::SandboxSpec& spec) {
  RETURN_IF_ERROR(CheckSpec(spec));
  proto::SandboxSpec resolved = spec;
  resolved.clear_files();
  resolved.clear_shell();
  RETURN_IF_ERROR(ResolveLimits(*resolved.mutable_limits(), !IsMachine(spec)));
  return resolved;
}

proto::SandboxSpec AsForkOf(const proto::SandboxSpec& original, proto::SandboxSpec spec) {
  spec.clear_memory();
  spec.set_backend(original.backend());
  spec.set_image(original.image());
  *spec.mutable_layers() = original.layers();
  spec.set_disk(original.disk());
  *spec.mutable_limits() = original.limits();
  *spec.mutable_environment() = original.environment();
  spec.clear_watch();
  if (original.has_watch()) *spec.mutable_watch() = original.watch();
  return spec;
}

container::Blueprint ToBlueprint(const proto::SandboxSpec& resolved) {
  const proto::SandboxLimits& limits = resolved.limits();
  const int guest_threads = resolved.has_watch() ? 1 : 0;
  return {.limits = {limits.memory_bytes(), limits.disk_bytes(), limits.pids() + guest_threads, limits.cpus(),
                     static_cast<container::CpuClass>(resolved.cpu_class())},
          .with_network = resolved.has_network(),
          .merge_pages = resolved.merge_pages()};
}

absl::Duration TimeToLive(const proto::SandboxSpec& spec) { return absl::Seconds(OrDefault(spec.ttl_seconds(), 3600)); }

int64_t TimeoutMillis(const proto::Command& command) {
  return static_cast<int64_t>(std::ceil(1000 * OrDefault(command.timeout_seconds(), 60)));
}

guest::Configure ToConfigure(const proto::SandboxSpec& spec, const proto::Image& root) {
  // LC_CTYPE alone gives UTF-8; with LANG, every program would load a dozen locale files.
  const std::vector<std::string> defaults = {
      "HOME=/root", "LC_CTYPE=C.UTF-8", "SHELL=/bin/bash",
      "TERM=dumb",  "USER=root",        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"};
  Variables inherited;
  AddVariables(defaults, inherited);
  AddVariables(root.environment(), inherited);
  return {.environment = Override(Override({}, inherited), spec.environment()),
          .folder = spec.has_shell() ? spec.shell().folder() : guest::kWorkspace,
          .variables = spec.shell().variables(),
          .time_to_live_millis = absl::ToInt64Milliseconds(TimeToLive(spec)),
          .has_watch = spec.has_watch(),
          .watched_patterns = {spec.watch().paths().begin(), spec.watch().paths().end()}};
}

guest::RunScript ToRunScript(const proto::Command& command, const std::vector<std::string>& environment) {
  guest::RunScript request{.script = command.script(),
                           .timeout_millis = TimeoutMillis(command),
                           .max_output_bytes = OrDefault(command.max_output_bytes(), kMebibyte),
                           .report_changes = command.record_changes(),
                           .fresh_shell = command.fresh_shell() || !command.argv().empty(),
                           .read_files = {command.read_files().begin(), command.read_files().end()},
                           .argv = {command.argv().begin(), command.argv().end()}};
  AddHarness(command, request);
  std::erase(request.script, '\0');  // As bash does when it reads a script.
  if (request.fresh_shell) request.environment = Override(environment, command.environment());
  return request;
}

guest::ChangeFile ToChangeFile(const FileChange& change) {
  using enum guest::ChangeFile::Kind;
  const guest::ChangeFile::Kind kind = change.kind() == FileChange::FILE      ? kFile
                                       : change.kind() == FileChange::FOLDER  ? kFolder
                                       : change.kind() == FileChange::SYMLINK ? kSymlink
                                                                              : kDeleted;
  return {.kind = kind,
          .path = change.path(),
          .mode = OrDefault(change.mode(), kind == kFolder ? 0755 : 0644) & ALLPERMS,
          .mtime_nanos = change.mtime_nanos()};
}

}  // namespace baton::sandbox
