#include "sandbox/vm/qemu.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"
#include "sandbox/container/guest_socket.h"
#include "sandbox/container/replace_file.h"
#include "sandbox/guest/relay_protocol.h"

namespace baton::vm {
namespace {

constexpr char kMonitorSocket[] = "monitor";
constexpr char kPortSocket[] = "port";
constexpr char kContainerRecord[] = "container";
constexpr absl::Duration kHostPatience = absl::Seconds(60);
constexpr int64_t kQemuCall = 1;

absl::StatusOr<UniqueFd> ListenAnew(const fs::path& socket) {
  ::unlink(socket.c_str());
  return container::ListenForGuest(socket);
}

// Anything may be anywhere in a reply.
Json Field(const absl::StatusOr<Json>& reply, const char* name) {
  return reply.ok() && reply->contains(name) ? (*reply)[name] : Json();
}

absl::Status SendAll(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && !(errno == EAGAIN && Within(kHostPatience)(socket, POLLOUT))) {
      return absl::UnavailableError("QEMU did not take the machine's memory");
    }
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Qemu>> Qemu::Start(const Home& home, Plan plan, std::span<const UniqueFd> disks,
                                                  bool awaits_memory) {
  ASSIGN_OR_RETURN(UniqueFd monitor, ListenAnew(home.folder / kMonitorSocket));
  ASSIGN_OR_RETURN(UniqueFd port, ListenAnew(home.folder / kPortSocket));
  ASSIGN_OR_RETURN(QemuCommand command,
                   QemuCommand::Make(plan, disks, std::move(monitor), std::move(port), awaits_memory));
  ASSIGN_OR_RETURN(auto started, home.backend.Start({.layers = {plan.runtime->root()},
                                                     .limits = plan.HostLimits(),
                                                     .with_network = true,
                                                     .with_kvm = plan.wishes.with_kvm}));
  std::unique_ptr<Qemu> qemu(new Qemu(home.folder, std::make_unique<sandbox::ContainerEnclosure>(
                                                       std::move(started), home.ties, /*with_network=*/true)));
  qemu->layers_ = std::move(plan.layers);
  proto::SandboxState record;
  qemu->container_->Describe(record);
  RETURN_IF_ERROR(container::ReplaceFile(home.folder / kContainerRecord, record.SerializeAsString()).status());
  ::unlink(home.ties.socket.c_str());
  const wire::Channel::Waiter wait = Within(kHostPatience);
  RETURN_IF_ERROR(qemu->container_->Configure(
      {.time_to_live_millis = absl::ToInt64Milliseconds(home.time_to_live), .ignores_pauses = true}, wait));
  std::vector<int> fds(command.fds.size());
  std::ranges::transform(command.fds, fds.begin(), &UniqueFd::get);
  constexpr int64_t kLastWordsBytes = 3000;
  guest::RunScript run{.call = kQemuCall,
                       .timeout_millis = absl::ToInt64Milliseconds(absl::Hours(24 * 365 * 100)),
                       .max_output_bytes = kLastWordsBytes,
                       .fresh_shell = true,
                       .argv = std::move(command.argv)};
  if (!qemu->container_->guest().Send(std::move(run), fds, wait)) return absl::UnavailableError("cannot start QEMU");
  qemu->ConnectToMonitor();
  return qemu;
}

absl::StatusOr<std::unique_ptr<Qemu>> Qemu::Adopt(const Home& home) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(home.folder / kContainerRecord));
  proto::SandboxState record;
  if (!record.ParseFromString(bytes)) return absl::DataLossError("the record of its container is damaged");
  ASSIGN_OR_RETURN(auto adopted, sandbox::ContainerEnclosure::Adopt(home.backend, record, home.ties));
  std::unique_ptr<Qemu> qemu(new Qemu(home.folder, std::move(adopted)));
  qemu->is_adopted_ = true;
  qemu->ConnectToMonitor();
  return qemu;
}

void Qemu::ConnectToMonitor() {
  monitor_.emplace(container::ConnectToGuest(folder_ / kMonitorSocket).value_or(UniqueFd()));
}

UniqueFd Qemu::ConnectToPort() const { return container::ConnectToGuest(folder_ / kPortSocket).value_or(UniqueFd()); }

absl::StatusOr<UniqueFd> Qemu::OpenNames() {
  ASSIGN_OR_RETURN(UniqueFd connection, container_->Dial());
  wire::Channel channel(std::move(connection));
  const wire::Channel::Waiter wait = Within(kHostPatience);
  std::optional<wire::Frame> reply = channel.Send(guest::LendNames{}, {}, wait) ? channel.Receive(wait) : std::nullopt;
  if (!reply || reply->fds.empty()) return absl::UnavailableError("QEMU's container did not answer");
  return wire::TakeFirst(reply->fds);
}

absl::Status Qemu::Stop() { return monitor_->Call("stop").status(); }

absl::Status Qemu::Continue() {
  // A save whose reader has died takes a moment to fail, and meanwhile the machine cannot be started.
  for (const absl::Time end = MonotonicNow() + kHostPatience;; absl::SleepFor(absl::Milliseconds(10))) {
    absl::Status status = monitor_->Call("cont").status();
    if (status.ok() || MonotonicNow() > end || Field(monitor_->Call("query-status"), "status") != "finish-migrate")
      return status;
  }
}

// Returns our end of the stream.
absl::StatusOr<UniqueFd> Qemu::BeginMigration(const std::string& command) {
  int ends[2] = {-1, -1};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return ErrnoError("cannot create a socket");
  UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);
  const Json skip_layers = {{"capability", "x-ignore-shared"}, {"state", true}};
  RETURN_IF_ERROR(monitor_->Call("migrate-set-capabilities", {{"capabilities", Json::array({skip_layers})}}).status());
  RETURN_IF_ERROR(monitor_->Call("migrate-set-parameters", {{"max-bandwidth", int64_t{1} << 40}}).status());
  RETURN_IF_ERROR(monitor_->Call("getfd", {{"fdname", "memory"}}, theirs.get()).status());
  RETURN_IF_ERROR(monitor_->Call(command, {{"uri", "fd:memory"}}).status());
  return ours;
}

absl::Status Qemu::AwaitMigration() {
  for (const absl::Time end = MonotonicNow() + kHostPatience; MonotonicNow() < end;
       absl::SleepFor(absl::Milliseconds(2))) {
    const absl::StatusOr<Json> progress = monitor_->Call("query-migrate");
    RETURN_IF_ERROR(progress.status());
    if (Field(progress, "status") == "completed") return absl::OkStatus();
    if (Field(progress, "status") == "failed") break;
  }
  return absl::InternalError("QEMU could not transfer the machine's memory");
}

absl::Status Qemu::SaveMemory(int64_t max_bytes, ByteSink take) {
  // QEMU saves a machine only once between two runs. One that is held changes nothing on its disk meanwhile.
  if (Field(monitor_->Call("query-status"), "status") == "postmigrate") {
    RETURN_IF_ERROR(Continue());
    RETURN_IF_ERROR(Stop());
  }
  ASSIGN_OR_RETURN(const UniqueFd stream, BeginMigration("migrate"));
  std::vector<char> buffer(1 << 20);
  while (Within(kHostPatience)(stream.get(), POLLIN)) {
    const ssize_t count = ::read(stream.get(), buffer.data(), buffer.size());
    if (count == 0) return AwaitMigration();
    max_bytes -= count;
    if (count < 0 || max_bytes < 0) break;
    RETURN_IF_ERROR(take({buffer.data(), static_cast<size_t>(count)}));
  }
  return absl::InternalError("QEMU did not give the machine's memory");
}

absl::Status Qemu::LoadMemory(absl::FunctionRef<absl::Status(ByteSink)> feed) {
  ASSIGN_OR_RETURN(const UniqueFd stream, BeginMigration("migrate-incoming"));
  RETURN_IF_ERROR(feed([&](std::string_view bytes) { return SendAll(stream.get(), bytes); }));
  ::shutdown(stream.get(), SHUT_WR);
  return AwaitMigration();
}

// `halt` tells no device. It leaves every processor waiting for an interrupt that it has masked.
bool Qemu::HasHalted() {
  const Json text = monitor_->Call("human-monitor-command", {{"command-line", "info registers -a"}}).value_or(Json());
  if (!text.is_string()) return false;
  bool has_seen_any = false;
  for (const std::string_view line : absl::StrSplit(text.get_ref<const std::string&>(), '\n')) {
    const size_t at = line.find("FL=");
    if (at == std::string_view::npos || !absl::StrContains(line, "HLT=")) continue;
    constexpr uint32_t kTakesInterrupts = 0x200;
    uint32_t flags = kTakesInterrupts;
    std::from_chars(line.data() + at + 3, line.data() + line.size(), flags, 16);
    if ((flags & kTakesInterrupts) != 0 || !absl::StrContains(line, "HLT=1")) return false;
    has_seen_any = true;
  }
  return has_seen_any;
}

// A QEMU that has ended counts as alive here, since its port tells of that.
Qemu::Condition Qemu::Examine(bool has_booted) {
  const Json status = Field(monitor_->Call("query-status"), "status");
  if (status == "io-error") return Condition::kFailedOnHost;
  if (status == "shutdown" || status == "guest-panicked" || status == "internal-error" || status == "suspended" ||
      HasHalted()) {
    return Condition::kGuestHasEnded;
  }
  if (!has_booted) return Condition::kAlive;
  for (const Json& device : monitor_->Call("query-chardev").value_or(Json())) {
    if (Field(device, "label") == "port" && Field(device, "frontend-open") == false) return Condition::kGuestHasEnded;
  }
  return Condition::kAlive;
}

const std::optional<guest::Outcome>& Qemu::AwaitExit() {
  if (exit_) return exit_;
  wire::Channel& guest = container_->guest();
  const wire::Channel::Waiter wait = Within(absl::Seconds(10));
  // The answer to Attach comes first, and then the outcome is had by asking for the same call again.
  if (std::exchange(is_adopted_, false) && guest.Receive(wait))
    guest.Send(guest::RunScript{.call = kQemuCall}, {}, wait);
  if (const std::optional<wire::Frame> frame = guest.Receive(wait)) exit_ = frame->As<guest::Outcome>();
  return exit_;
}

bool Qemu::HasCrashed() {
  const std::optional<guest::Outcome>& exit = AwaitExit();
  // It exits with 0 on the signals that ask it to.
  constexpr int kKilled = 128 + SIGKILL;
  return exit && exit->exit_code != 0 && exit->exit_code != kKilled ? true : container_->OutOfMemoryKills() > 0;
}

std::string Qemu::LastWords() {
  monitor_->Call("quit").IgnoreError();
  const std::optional<guest::Outcome>& exit = AwaitExit();
  return exit ? absl::CHexEscape(exit->output) : "";
}

}  // namespace baton::vm
