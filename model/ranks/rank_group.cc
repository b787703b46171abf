#include "model/ranks/rank_group.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "base/exceptions.h"
#include "base/status.h"
#include "model/ranks/messages.h"
#include "model/ranks/nccl.h"
#include "model/ranks/rendezvous.h"

namespace baton {
namespace {

constexpr absl::Duration kPulsePeriod = absl::Milliseconds(100);
constexpr absl::Duration kTimeToSeeALoss = absl::Seconds(1);
constexpr absl::Duration kWithoutLimit = absl::Hours(24 * 365);  // Gloo has no such setting.

[[noreturn]] void ExitNow(int code) {
  std::fflush(nullptr);
  std::_Exit(code);
}

}  // namespace

absl::StatusOr<RankGroup*> RankGroup::Join(const RankOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);          // A write to a rank that has gone must fail, and not kill this one.
  std::cout.setstate(std::ios::failbit);  // Only Gloo writes there, and its greetings would be a log's last words.
  if (options.host.empty()) {
    ::setenv("NCCL_SOCKET_IFNAME", "=lo", /*replace=*/1);
    ::setenv("NCCL_NET", "Socket", /*replace=*/1);
  }
  ASSIGN_OR_RETURN(GlooListener listener, GlooListener::Listen(options.host.empty() ? "127.0.0.1" : options.host));
  Rendezvous rendezvous(options.rendezvous, options.rank, options.size);
  ASSIGN_OR_RETURN(std::filesystem::path generation, rendezvous.Meet());
  auto* group = new RankGroup(options, std::move(listener));
  group->generation_ = std::move(generation);

  // Until there is a pulse, Gloo would wait out the timeout for a rank that has just died.
  absl::Notification done;
  const std::jthread watcher([&] {
    while (!done.WaitForNotificationWithTimeout(kTimeToSeeALoss)) {
      if (rendezvous.Outdated()) group->ExitForLostRank("it was started again");
    }
  });
  const absl::Cleanup stop_watching = [&] { done.Notify(); };
  ASSIGN_OR_RETURN(Collectives * pulse, group->Connect("pulse", options.timeout));
  std::thread([group, pulse] { group->KeepPulse(*pulse); }).detach();
  ASSIGN_OR_RETURN(group->ranks_.host, group->Connect("host", kWithoutLimit));
  ASSIGN_OR_RETURN(group->ranks_.files, group->Connect("files", kWithoutLimit));
  return group;
}

absl::Status RankGroup::ConnectDevice(at::Device device) {
  ranks_.tensors = ranks_.host;
  if (device.is_cpu()) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::unique_ptr<Collectives> connection, ConnectNccl(*ranks_.host, device));
  ranks_.tensors = connections_.emplace_back(std::move(connection)).get();
  return absl::OkStatus();
}

void RankGroup::OnNotice(std::function<void()> listener) {
  const absl::MutexLock lock(mutex_);
  on_notice_ = std::move(listener);
}

void RankGroup::Exit(const absl::Status& status) {
  if (status.ok()) job_over_ = true;
  // The pulse ends the process meanwhile if the job is over, or a rank is lost. Rank 0 waits least, so that it alone
  // reports an error that all ranks have.
  absl::SleepFor(status.ok() ? absl::InfiniteDuration() : kTimeToSeeALoss * (options_.rank == 0 ? 1 : 3));
  // A beat that begins as a connection closes can miss that, and then waits out its timeout.
  if (absl::StrContains(status.message(), "gloo/transport/")) ExitForLostRank(status.message());
  ExitNow(ReportAndExitCode(status));
}

absl::StatusOr<Collectives*> RankGroup::Connect(const char* name, absl::Duration timeout) {
  auto connection = listener_.Connect(generation_ / name, options_.rank, options_.size, timeout);
  if (absl::IsUnavailable(connection.status())) ExitForLostRank(connection.status().message());
  RETURN_IF_ERROR(connection.status());
  return connections_.emplace_back(*std::move(connection)).get();
}

void RankGroup::KeepPulse(Collectives& pulse) {
  absl::StatusOr<bool> goes_on;
  while ((goes_on = Beat(pulse)).value_or(false)) absl::SleepFor(kPulsePeriod);
  if (!goes_on.ok() && !job_over_) ExitForLostRank(goes_on.status().message());
  // No rank gets through another beat before all have heard the news, so none takes this exit for a loss.
  if (goes_on.ok()) Beat(pulse).IgnoreError();
  ExitNow(0);
}

// Returns whether the job goes on.
absl::StatusOr<bool> RankGroup::Beat(Collectives& pulse) {
  return CatchExceptions("the ranks' pulse", [&]() -> absl::StatusOr<bool> {
    const std::vector<double> news = SumOverRanks(pulse, {notice_ ? 1.0 : 0.0, job_over_ ? 1.0 : 0.0});
    notice_heard_ = news[0] > 0;
    const absl::MutexLock lock(mutex_);
    if (notice_heard_ && on_notice_) std::exchange(on_notice_, nullptr)();
    return news[1] == 0;
  });
}

void RankGroup::ExitForLostRank(std::string_view cause) const {
  if (!notice_heard_) {
    // Gloo's messages start with a place in its source, and end with general advice.
    if (const size_t place_end = cause.find("] "); place_end != std::string_view::npos)
      cause.remove_prefix(place_end + 2);
    absl::FPrintF(stderr, "baton: rank %d leaves, since another has gone or was silent for worker.rank_timeout: %s\n",
                  options_.rank, cause.substr(0, cause.find(". ")));
  }
  ExitNow(kExitPreempted);
}

}  // namespace baton
