#include "sandbox/service/service.h"

#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/egress/rules.h"
#include "base/files.h"
#include "base/host_name.h"
#include "base/machine_memory.h"
#include "base/sha256.h"
#include "base/status.h"
#include "sandbox/service/announcement.h"
#include "sandbox/service/blob_service.h"
#include "sandbox/service/fenced_relay.h"
#include "sandbox/service/node_control.h"
#include "sandbox/service/project_calls.h"
#include "sandbox/service/remote.h"
#include "sandbox/session/services.h"
#include "sandbox/stop_signals.h"

namespace baton::sandbox {
namespace {

constexpr char kDrainMark[] = "draining";

Front::Services NewServices(const Keys& keys, Owners& owners) {
  const OwnerFinder find_owner = [&](const grpc::ServerContext& call) -> absl::StatusOr<std::shared_ptr<Owner>> {
    ASSIGN_OR_RETURN(const Principal caller, keys.Authenticate(call));
    return owners.Find(caller.project, MetadataValue(call, kOwnerMetadata));
  };
  const NodeFinder find_node = [find_owner](const grpc::ServerContext& call) -> absl::StatusOr<std::shared_ptr<Node>> {
    ASSIGN_OR_RETURN(const std::shared_ptr<Owner> owner, find_owner(call));
    return std::shared_ptr<Node>(owner, &owner->node());
  };
  Front::Services services = NewSessionServices(find_node, owners.fncall_node());
  services.push_back(NewNodeService(find_node));
  services.push_back(NewBlobService(find_owner));
  return services;
}

std::vector<Gauge> GaugesOf(Owners& owners, const std::optional<std::string>& project) {
  const Owners::Census census = owners.Count(project);
  std::vector<Gauge> gauges = {
      {"baton_sandboxes",
       "Sandboxes that exist",
       {{"running", census.sandboxes.running}, {"paused", census.sandboxes.paused}, {"idle", census.sandboxes.idle}}},
      {"baton_owners", "Owners that have a name", {{"", census.owners}}}};
  if (project) return gauges;
  gauges.front().by_state["fncall"] = census.fncall_sandboxes;
  gauges.push_back({"baton_memory_available_bytes",
                    "The machine's MemAvailable",
                    {{"", MachineMemory("MemAvailable").value_or(0)}}});
  return gauges;
}

absl::StatusOr<std::vector<std::string>> DeniedDestinations(const ServiceOptions& options, const ListeningHost& host) {
  std::vector<std::string> deny = options.deny;
  for (const std::string& rule : deny) RETURN_IF_ERROR(WithContext(egress::CheckRule(rule), "--deny"));
  // What listens there trusts this machine, and the clients are elsewhere.
  if (!host.is_loopback || !options.front.gateway_keys.empty()) {
    deny.insert(deny.end(), {"127.0.0.0/8", "::1", "169.254.0.0/16", "fe80::/10"});
  }
  return deny;
}

// Several nodes may share a host, and one that adopts another's sandboxes must have its name.
std::string DefaultNodeName(const std::string& own_key) {
  const std::string host = HostName();
  const std::string word = host.substr(0, std::min<size_t>(host.find('.'), 32));
  return absl::StrCat(IsNodeName(word) ? word : "node", "-", Sha256Hex("name:" + own_key).substr(0, 6));
}

std::string AdvertisedUrl(const ServiceOptions& options, const ListeningHost& host, int port) {
  const bool is_any = host.address == "0.0.0.0" || host.address == "::";
  const std::string name = !options.advertise.empty() ? options.advertise : is_any ? HostName() : options.front.host;
  return absl::StrCat(options.front.tls ? "https://" : "http://", JoinHostAndPort(name, port));
}

// A node that restarts replaces its own file, and never that of another of its name. The host counts too, since a
// machine's image may come with a state folder.
std::string AnnouncementStem(const std::string& name, const std::string& own_key, const std::string& portless_url) {
  return absl::StrCat(name, ".", Sha256Hex(absl::StrCat("announcement:", own_key, portless_url)).substr(0, 12));
}

absl::Status CheckAnnouncing(const ServiceOptions& options, const ListeningHost& host) {
  if (!options.name.empty() && !IsNodeName(options.name)) return BadInput("--name must be ", kNodeNameRule);
  if (options.announce.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(WithContext(RemoteAddress::Parse(AdvertisedUrl(options, host, 1), false).status(), "--advertise"));
  absl::Status usable = CreateFolders(options.announce);
  if (usable.ok() && ::access(options.announce.c_str(), W_OK | X_OK) != 0) {
    usable = ErrnoError("cannot write to " + options.announce.string());
  }
  return usable.ok() ? usable : BadInput("--announce: ", usable.message());
}

}  // namespace

absl::Status RunService(const ServiceOptions& options, const std::function<void(const StartedService&)>& on_listening) {
  // This comes first, since a failure after adoption ends the adopted sandboxes.
  ASSIGN_OR_RETURN(const ListeningHost host, CheckFront(options.front));
  ASSIGN_OR_RETURN(std::vector<std::string> deny, DeniedDestinations(options, host));
  RETURN_IF_ERROR(CheckAnnouncing(options, host));
  const fs::path folder = fs::absolute(options.state);
  ASSIGN_OR_RETURN(std::optional<StateFolder> state, StateFolder::Open(folder));
  if (!state) {
    return absl::FailedPreconditionError("another service uses " + folder.string() + "; give this one its own --state");
  }
  RETURN_IF_ERROR(state->StoreEpoch(0));
  ASSIGN_OR_RETURN(const std::string own_key, KeptSecret(folder / "key"));
  ASSIGN_OR_RETURN(const Keys keys, KeysOf(options.front, own_key));
  StartedService started{.name = options.name.empty() ? DefaultNodeName(own_key) : options.name};

  std::signal(SIGPIPE, SIG_IGN);  // A client that hangs up must not end the service.
  StopSignals stop_signals;
  Tally tally(options.quota, options.front.projects);
  PlatformOptions parts = options.platform;
  parts.cgroup_record = state->cgroup_record();
  ASSIGN_OR_RETURN(Platform platform, Platform::Open(parts));
  platform.relay = Fence(platform.relay, std::move(deny));
  ASSIGN_OR_RETURN(const std::unique_ptr<Owners> owners, Owners::Open(platform, tally, folder, options.owners));

  {
    Audience audience;
    Front::Services services = NewServices(keys, *owners);
    ScopeFnCallToProjects(services, keys, tally, platform.images);
    services.push_back(NewNodeControl({.name = started.name,
                                       .demands_gateway_key = !options.front.gateway_keys.empty(),
                                       .drain_mark = folder / kDrainMark},
                                      keys, tally, audience));
    const auto gauges = [&](const std::optional<std::string>& project) { return GaugesOf(*owners, project); };
    ASSIGN_OR_RETURN(const std::unique_ptr<Front> front,
                     Front::Start(options.front, {host, keys, own_key, std::move(services), gauges}));
    const absl::Cleanup close = [&] { owners->Close(); };  // Before the front waits for their calls.
    started.addresses = front->addresses();
    const std::string url = AdvertisedUrl(options, host, started.addresses.port);
    const std::string stem = AnnouncementStem(started.name, own_key, AdvertisedUrl(options, host, 0));
    if (!options.announce.empty()) RETURN_IF_ERROR(AnnounceNode(options.announce, stem, url));
    for (const auto& shortcoming : platform.host->Shortcomings()) started.unenforced.push_back(shortcoming.problem);
    on_listening(started);

    platform.host->RemoveUnadopted();  // It may wait for processes to end, so calls are served meanwhile.
    constexpr absl::Duration kTick = absl::Milliseconds(100);
    while (stop_signals.Await(kTick) == 0) owners->Tend(kTick);
    if (IsDrained(tally.Report())) audience.AwaitAllKnowItIsDrained();
    if (!options.announce.empty()) WithdrawNode(options.announce, stem, url);
  }
  owners->RemoveFiles();
  ::unlink((folder / kDrainMark).c_str());
  return absl::OkStatus();
}

}  // namespace baton::sandbox
