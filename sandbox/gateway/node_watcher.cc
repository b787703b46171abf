#include "sandbox/gateway/node_watcher.h"

#include <algorithm>
#include <condition_variable>
#include <iostream>
#include <mutex>
#include <utility>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/rpc.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/sandbox_cluster.grpc.pb.h"
#include "sandbox/service/address.h"
#include "sandbox/service/announcement.h"
#include "sandbox/service/protocol.h"

namespace baton::gateway {
namespace {

void SleepUnlessStopped(absl::Duration time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, absl::ToChronoMilliseconds(time), [] { return false; });
}

absl::StatusOr<proto::NodeReport> AskForReport(const std::shared_ptr<grpc::Channel>& channel,
                                               const NodeSources& sources, const std::stop_token& stop) {
  grpc::ClientContext context;
  const absl::Duration allowance = std::clamp(sources.patience, absl::Seconds(2), absl::Seconds(5));
  context.set_deadline(absl::ToChronoTime(absl::Now() + allowance));
  sandbox::AddKey(context, sources.key);
  const std::stop_callback cancellation(stop, [&] { context.TryCancel(); });
  proto::NodeReport report;
  const absl::Status status = FromGrpc(proto::NodeControl::Stub(channel).Report(&context, {}, &report));
  if (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status)) {
    return absl::UnavailableError("it does not have the key of --node-key-file in its --gateway-key-file");
  }
  if (absl::IsUnimplemented(status)) return absl::UnavailableError("it is no `baton sandbox serve`, or an older one");
  RETURN_IF_ERROR(status);
  if (!sandbox::IsNodeName(report.name())) return absl::UnavailableError("it reports no usable name");
  if (sources.must_demand_key && !report.demands_gateway_key()) {
    return absl::UnavailableError(
        "it demands no gateway's key, so a sandbox there could get around this gateway's keys; start it with "
        "--gateway-key-file");
  }
  return report;
}

}  // namespace

NodeWatcher::NodeWatcher(const NodeSources& sources, NodeTable& table)
    : sources_(sources), table_(table), thread_([this](const std::stop_token& stop) { Watch(stop); }) {}

void NodeWatcher::Watch(const std::stop_token& stop) {
  std::map<std::string, std::jthread> pollers;
  for (; !stop.stop_requested(); SleepUnlessStopped(kPollInterval, stop)) {
    const absl::Time began = MonotonicNow();
    const Addresses found = Search();
    for (const auto& [url, address] : found) {
      if (pollers.contains(url)) continue;
      table_.Add(url);
      pollers[url] = std::jthread([this, address](const std::stop_token& own) { Poll(address, own); });
    }
    table_.NoteSearch(began);
    std::erase_if(pollers, [&](const auto& poller) {
      return !found.contains(poller.first) && table_.RemoveIfLost(poller.first);
    });
  }
  for (auto& [url, poller] : pollers) poller.request_stop();  // So that they end side by side.
}

NodeWatcher::Addresses NodeWatcher::Search() {
  Addresses found;
  for (sandbox::RemoteAddress address : sources_.addresses) {
    const absl::StatusOr<std::vector<std::string>> ips = sandbox::AddressesOf(address.host);
    TellOnce(ips.status());
    for (const std::string& ip : ips.value_or(std::vector<std::string>())) {
      address.ip = ip;
      found.emplace(address.Url(), address);
    }
  }
  if (!sources_.folder.empty()) TellOnce(SearchFolder(found));
  return found;
}

absl::Status NodeWatcher::SearchFolder(Addresses& found) {
  std::error_code error;
  for (fs::directory_iterator file(sources_.folder, error), end; !error && file != end; file.increment(error)) {
    if (file->path().extension() == sandbox::kAnnouncementExtension) TellOnce(AddAnnounced(file->path(), found));
  }
  return absl::ErrnoToStatus(error.value(), "cannot list " + sources_.folder.string());
}

absl::Status NodeWatcher::AddAnnounced(const fs::path& file, Addresses& found) const {
  ASSIGN_OR_RETURN(const std::string url, sandbox::ReadNodeAnnouncement(file));
  ASSIGN_OR_RETURN(const sandbox::RemoteAddress address,
                   WithContext(sandbox::RemoteAddress::Parse(url, !sources_.authorities.empty()), file.string()));
  if (!address.has_tls && !sources_.authorities.empty()) {
    return BadInput(file.string(), " names ", address.Url(), ", which would get the nodes' key without a certificate ",
                    "that --tls-ca vouches for; give that node --tls-cert and --tls-key");
  }
  found.emplace(address.Url(), address);
  return absl::OkStatus();
}

void NodeWatcher::TellOnce(const absl::Status& problem) {
  if (problem.ok() || !told_.emplace(problem.message()).second) return;
  std::cerr << "baton: while looking for nodes: " + EscapeForTerminal(problem.message()) + "\n";
}

void NodeWatcher::Poll(const sandbox::RemoteAddress& address, const std::stop_token& stop) const {
  sandbox::Remote remote(address, sources_.authorities);
  for (; !stop.stop_requested(); SleepUnlessStopped(kPollInterval, stop)) {
    const absl::StatusOr<std::shared_ptr<grpc::Channel>> channel = remote.Connect();
    const absl::Time asked_at = MonotonicNow();
    absl::StatusOr<proto::NodeReport> report =
        channel.ok() ? AskForReport(*channel, sources_, stop) : absl::StatusOr<proto::NodeReport>(channel.status());
    if (stop.stop_requested()) return;
    if (report.ok()) {
      table_.NoteReport(address.Url(), *std::move(report), *channel, asked_at);
    } else {
      // A node that is only slow may still serve calls.
      table_.NoteSilence(address.Url(), report.status(),
                         absl::IsDeadlineExceeded(report.status()) ? *channel : nullptr);
    }
  }
}

}  // namespace baton::gateway
