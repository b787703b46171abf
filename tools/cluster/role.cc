#include "tools/cluster/role.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "base/files.h"
#include "base/status.h"
#include "storage/ledger.h"
#include "tools/cluster/cluster_run.h"
#include "tools/cluster/plan.h"
#include "tools/cluster/role_context.h"
#include "tools/launcher/signal_queue.h"

namespace baton {
namespace {

// IPv4 if it has both.
absl::StatusOr<std::string> AddressOfInterface(const std::string& name) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return ErrnoError("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  char text[INET6_ADDRSTRLEN] = "";
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_name != name || entry->ifa_addr == nullptr) continue;
    if (entry->ifa_addr->sa_family == AF_INET) {
      return ::inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr, text, sizeof text);
    }
    const auto* address = reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr);
    if (entry->ifa_addr->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr)) {
      ::inet_ntop(AF_INET6, &address->sin6_addr, text, sizeof text);
    }
  }
  if (text[0] == 0) return BadInput("launcher.interface: ", HostName(), " has no address on \"", name, "\"");
  return text;
}

absl::StatusOr<std::string> OwnHost(const proto::Job::Launcher& settings) {
  const char* given = std::getenv("BATON_HOST");
  if (given == nullptr || *given == 0) {
    return settings.interface().empty() ? HostName() : AddressOfInterface(settings.interface());
  }
  const auto is_in_names = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_'; };
  if (IsIpAddress(given) || std::ranges::all_of(std::string_view(given), is_in_names)) return given;
  return BadInput("$BATON_HOST is \"", given, "\", which is neither a host's name nor an address");
}

absl::StatusOr<proto::Run> ReadRunRecord(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  return ledger->ReadRun();
}

absl::StatusOr<int> ChooseRank(const PlannedRole& role, std::optional<int> rank) {
  for (const char* variable : {"JOB_COMPLETION_INDEX", "SLURM_PROCID"}) {
    if (!rank && role.ranks > 1) rank = NumberFromEnvironment(variable);
  }
  const int chosen = rank.value_or(role.ranks == 1 ? 0 : -1);
  if (chosen >= 0 && chosen < role.ranks) return chosen;
  return BadInput("the role ", role.name, " needs --rank, from 0 to ", role.ranks - 1);
}

absl::StatusOr<int> Play(RoleContext& context, PlannedRole::Kind kind, int rank) {
  ASSIGN_OR_RETURN(context.host, OwnHost(context.plan.settings));
  if (kind == PlannedRole::Kind::kCoordinator) return RunCoordinatorRole(context);
  return kind == PlannedRole::Kind::kSandbox ? RunSandboxRole(context) : RunWorkerRole(context, rank);
}

}  // namespace

std::optional<int> NumberFromEnvironment(const char* variable) {
  const char* text = std::getenv(variable);
  int number = 0;
  return text != nullptr && absl::SimpleAtoi(text, &number) ? std::optional(number) : std::nullopt;
}

bool AwaitNotice() {
  for (auto signal = NextSignal(kRolePollInterval); signal; signal = NextSignal(absl::ZeroDuration())) {
    if (signal->number == SIGTERM || signal->number == SIGINT || signal->number == SIGHUP) return true;
  }
  return false;
}

bool IsStillWanted(const RoleContext& role) {
  const absl::Duration patience = std::max(absl::Minutes(5), absl::Seconds(role.run.job().worker().wait_seconds()));
  if (std::min(role.submission.TimeWithoutCoordinator(), MonotonicNow() - role.started) <= patience)
    return role.submission.IsActive();
  std::fputs("no coordinator has come within worker.wait_seconds; `baton resume` continues the run\n", stderr);
  role.submission.End(kExitPreempted).IgnoreError();
  ClusterRun(role.submission, role.folder, role.run).WithdrawOtherRoles(absl::ZeroDuration());
  return false;
}

absl::StatusOr<int> RunRole(const RunFolder& given, const std::string& name, std::optional<int> rank) {
  QueueSignals();
  const RunFolder folder{fs::canonical(given.root)};
  ASSIGN_OR_RETURN(const std::optional<Submission> submission, Submission::Latest(folder));
  if (!submission) {
    return BadInput(given.root.string(), " has no roles; `baton resume --launcher manual` gives it some");
  }
  if (!submission->IsActive()) {
    std::fputs("the run has ended or been preempted, so there is nothing to do\n", stderr);
    return 0;
  }
  RoleContext context{.folder = folder, .submission = *submission, .name = name};
  ASSIGN_OR_RETURN(context.run, ReadRunRecord(folder));
  context.plan = PlanCluster(folder, context.run.job(), context.run.kind());
  const auto role = std::ranges::find(context.plan.roles, name, &PlannedRole::name);
  if (role == context.plan.roles.end()) {
    const auto add_name = [](std::string* names, const PlannedRole& other) { *names += other.name; };
    return BadInput("the run has no role \"", name, "\", only ", absl::StrJoin(context.plan.roles, ", ", add_name));
  }
  ASSIGN_OR_RETURN(const int own_rank, ChooseRank(*role, rank));
  absl::StatusOr<int> exit_code = Play(context, role->kind, own_rank);
  if (exit_code.ok()) return exit_code;
  submission->Fail(WithContext(exit_code.status(), absl::StrCat(name, " on ", HostName()))).IgnoreError();
  if (role->kind == PlannedRole::Kind::kCoordinator) submission->End(Submission::kUnreported).IgnoreError();
  return exit_code;
}

}  // namespace baton
