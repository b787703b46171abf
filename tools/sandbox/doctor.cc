#include "tools/sandbox/doctor.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "sandbox/confined/host.h"
#include "sandbox/sandbox.h"
#include "sandbox/vm/host.h"
#include "tools/sandbox/installation.h"

namespace baton::sandbox {
namespace {

struct Check {
  std::string name;
  bool ok = false;
  std::string detail;
  std::string remedy;  // Empty if `ok`.
};

// A script that succeeds in a small sandbox if the machine has the ability.
struct Trial {
  std::string_view name;
  std::string_view script;
  std::string_view if_passed;
  std::string_view if_failed;
  std::string_view remedy;
};

constexpr std::string_view kReportKernel = "Use a stock Debian or Ubuntu kernel, version 5.11 or later.";
constexpr std::string_view kRebuildImage =
    "Delete the folder images in Baton's cache. The next command makes it again.";

constexpr Trial kTrials[] = {
    {"tools", "git --version && python -c 'import pytest'", "The image's Python, pytest and git work.",
     "The image's Python, pytest or git is broken.", kRebuildImage},
    {"hardening",
     "grep -q '^CapBnd:.0*$' /proc/self/status && grep -q '^Seccomp:.2' /proc/self/status && ! unshare -U true",
     "Commands have no capabilities, and run under seccomp.", "Commands keep privileges that they must not have.",
     kReportKernel},
    {"disk", "! head -c 9M /dev/zero >big", "The disk limit is enforced.", "The disk limit is not enforced.",
     kReportKernel},
    {"memory", "! python -c 'b\"x\" * (128 << 20)'", "The memory limit is enforced.",
     "The memory limit is not enforced.", kReportKernel},
    {"pids", "! sh -c 'for i in $(seq 32); do sleep 9 & done'", "The limit on processes is enforced.",
     "The limit on processes is not enforced.", kReportKernel},
    {"cpu", "TIMEFORMAT=%P; p=$({ time while ((++i < 50000)); do :; done; } 2>&1); ((${p%.*} < 75))",
     "The CPU limit is enforced.", "The CPU limit is not enforced.", kReportKernel},
    {"image files", "echo >>/etc/hosts", "Commands can change the image's files.", "The image's files are read-only.",
     kRebuildImage},
    {"image folders", "rm -r /usr/share/git-core && mkdir /usr/share/git-core",
     "Commands can replace the image's folders.", "Commands cannot remove or replace the image's folders.",
     "Use Linux 6.6 or later."},
};

// In place of the trial of that name, which needs /proc.
constexpr Trial kConfinedHardening = {
    "hardening", "((UID != 0)) && ! kill -0 $PPID && ! chroot / true && ! touch /usr/bin/new && ! unshare -U true",
    "Commands have a user of their own and no capabilities, and run under seccomp.",
    "Commands keep privileges that they must not have.", kReportKernel};

std::optional<Check> FindShortcoming(const Platform& platform, std::string_view limit) {
  for (const container::Shortcoming& shortcoming : platform.host->Shortcomings()) {
    if (shortcoming.limit == limit) return Check{shortcoming.limit, false, shortcoming.problem, shortcoming.remedy};
  }
  return std::nullopt;
}

bool IsConfined(const Platform& platform) { return FindShortcoming(platform, confined::kIsolationLimit).has_value(); }

absl::StatusOr<proto::ExecResult> Try(const Platform& platform, std::string_view script, double cpus = 0) {
  proto::SandboxSpec spec;
  spec.mutable_limits()->set_memory_bytes(96 << 20);
  spec.mutable_limits()->set_disk_bytes(8 << 20);
  spec.mutable_limits()->set_pids(16);
  spec.mutable_limits()->set_cpus(cpus);
  ASSIGN_OR_RETURN(const auto sandbox, Sandbox::Create(platform, spec, [] { return false; }));
  proto::Command command;
  command.set_script(script);
  return sandbox->Exec(command);
}

bool SettingIs(const char* path, std::string_view value) {
  return absl::StripAsciiWhitespace(ReadFile(path).value_or("")) == value;
}

std::string RemedyForNoSandboxes() {
  if (SettingIs("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1")) {
    return "AppArmor restricts user namespaces. Run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`.";
  }
  if (SettingIs("/proc/sys/kernel/unprivileged_userns_clone", "0")) {
    return "Run `sudo sysctl kernel.unprivileged_userns_clone=1`.";
  }
  if (SettingIs("/proc/sys/user/max_user_namespaces", "0")) return "Run `sudo sysctl user.max_user_namespaces=65536`.";
  return "Containers need Linux 5.11 or later with user namespaces and overlayfs. Inside Docker, run as root for "
         "confined "
         "sandboxes, or use --privileged. A job can also name a sandbox service in `sandbox.service`.";
}

Check CheckSandboxes(const absl::StatusOr<Platform>& platform) {
  const absl::StatusOr<proto::ExecResult> result = platform.ok() ? Try(*platform, "true") : platform.status();
  if (result.ok() && result->exit_code() == 0) {
    return {"sandboxes", true, IsConfined(*platform) ? "Confined sandboxes run." : "Container sandboxes run."};
  }
  if (result.ok()) return {"sandboxes", false, "The image's shell does not start.", std::string(kRebuildImage)};
  const bool image_is_missing = absl::IsInvalidArgument(result.status());
  return {"sandboxes", false, std::string(result.status().message()),
          image_is_missing ? "Build the image." : RemedyForNoSandboxes()};
}

Check RunTrial(const Platform& platform, const Trial& trial) {
  const std::string name(trial.name);
  if (const std::optional<Check> lack = FindShortcoming(platform, name)) return *lack;
  const absl::StatusOr<proto::ExecResult> result = Try(platform, trial.script, name == "cpu" ? 0.2 : 0);
  if (result.ok() && result->exit_code() == 0) return {name, true, std::string(trial.if_passed)};
  return {name, false, std::string(result.ok() ? trial.if_failed : result.status().message()),
          std::string(trial.remedy)};
}

absl::StatusOr<proto::Evidence> TryWatch(const Platform& platform) {
  proto::SandboxSpec spec;
  spec.mutable_watch()->add_paths("/etc/hosts");
  ASSIGN_OR_RETURN(const auto sandbox, Sandbox::Create(platform, spec, [] { return false; }));
  RETURN_IF_ERROR(sandbox->SetBaseline());
  proto::Command command;
  command.set_script("cat /etc/hosts; : </dev/tcp/192.0.2.1/80");
  command.set_record_changes(true);
  ASSIGN_OR_RETURN(const proto::ExecResult result, sandbox->Exec(command));
  return result.evidence();
}

Check CheckEvidence(const Platform& platform) {
  const absl::StatusOr<proto::Evidence> seen = TryWatch(platform);
  if (!seen.ok()) return {"evidence", false, std::string(seen.status().message()), std::string(kReportKernel)};
  if (const std::optional<Check> mode = FindShortcoming(platform, confined::kIsolationLimit);
      mode && seen->gaps_size() == 1 && !seen->executions().empty() && !seen->accesses().empty()) {
    return {"evidence", false, "Programs and uses of watched paths are recorded, but not refused IP connections.",
            mode->remedy};
  }
  if (!seen->gaps().empty()) {
    return {"evidence", false, seen->gaps(0),
            "Set kernel.yama.ptrace_scope below 3, and run outside any container that intercepts system calls."};
  }
  if (seen->executions().empty() || seen->accesses().empty() || seen->refused_connections().empty()) {
    return {"evidence", false, "Some of what commands do is not recorded.", std::string(kReportKernel)};
  }
  return {"evidence", true, "Programs, uses of watched paths and refused connections are recorded."};
}

void CheckAbilities(const Platform& platform, std::vector<Check>& checks) {
  const bool is_confined = IsConfined(platform);
  for (const Trial& trial : kTrials) {
    checks.push_back(RunTrial(platform, is_confined && trial.name == "hardening" ? kConfinedHardening : trial));
  }
  checks.push_back(CheckEvidence(platform));
  for (const container::Shortcoming& shortcoming : platform.host->Shortcomings()) {
    if (std::ranges::count(checks, shortcoming.limit, &Check::name) > 0) continue;
    checks.push_back({shortcoming.limit, false, shortcoming.problem, shortcoming.remedy});
  }
}

absl::Status TryMachine(const Platform& platform) {
  proto::SandboxSpec spec;
  spec.set_backend("microvm");
  ASSIGN_OR_RETURN(const auto sandbox, Sandbox::Create(platform, spec, [] { return false; }));
  return sandbox->SetBaseline();
}

void CheckMachines(const Platform& platform, std::vector<Check>& checks) {
  const absl::StatusOr<bool> has_kvm = platform.machines->Prepare(*platform.relay);
  if (const absl::Status tried = has_kvm.ok() ? TryMachine(platform) : has_kvm.status(); !tried.ok()) {
    return checks.push_back(
        {"vm", false, std::string(tried.message()), "Use Debian 12 or later, with its apt sources in reach."});
  }
  checks.push_back({"vm", true, "Virtual machines run."});
  checks.push_back({"kvm", *has_kvm, *has_kvm ? "They use KVM." : "They are emulated, which is many times slower.",
                    "Use a host with hardware virtualisation, as root or as a member of the group kvm."});
}

void PrintJson(const std::vector<Check>& checks, uid_t user, const Json& mode) {
  Json list = Json::array();
  for (const Check& check : checks) {
    list.push_back({{"name", check.name},
                    {"ok", check.ok},
                    {"detail", check.detail},
                    {"remedy", check.ok ? Json() : Json(check.remedy)}});
  }
  std::cout << DumpJson({{"ok", checks.front().ok}, {"mode", mode}, {"uid", user}, {"checks", list}}, 2) << '\n';
}

void PrintText(const std::vector<Check>& checks, uid_t user) {
  std::cout << "Sandboxes on this machine, as " << (user == 0 ? "root" : absl::StrCat("user ", user)) << ":\n";
  for (const Check& check : checks) {
    std::cout << absl::StrFormat("  %-3s  %-13s  %s\n", check.ok ? "ok" : "NO", check.name,
                                 EscapeForTerminal(check.detail));
    if (!check.ok) std::cout << absl::StrFormat("%22s%s\n", "", check.remedy);
  }
}

}  // namespace

int Doctor(bool json, bool with_machines) {
  const uid_t user = ::geteuid();  // Before the platform makes us root of a namespace.
  const absl::StatusOr<Platform> platform = Platform::Open(InstalledPlatform());
  std::vector<Check> checks = {CheckSandboxes(platform)};
  const bool sandboxes_run = checks.front().ok;
  if (sandboxes_run) CheckAbilities(*platform, checks);
  if (sandboxes_run && with_machines) CheckMachines(*platform, checks);
  if (json) {
    PrintJson(checks, user, !sandboxes_run ? Json() : Json(IsConfined(*platform) ? "confined" : "container"));
  } else {
    PrintText(checks, user);
  }
  return sandboxes_run ? 0 : kExitFailure;
}

}  // namespace baton::sandbox
