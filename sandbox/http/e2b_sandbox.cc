#include "sandbox/http/e2b_sandbox.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "sandbox/http/e2b_network.h"
#include "sandbox/http/replies.h"

namespace baton::sandbox::http {
namespace {

// Sandboxes keep these labels across upgrades: add to them, and change none.
constexpr char kTemplateLabel[] = "e2b.template";
constexpr char kResumeLabel[] = "e2b.resume_seconds";  // With auto-resume: the lifetime that it gives.
constexpr std::string_view kMetadataPrefix = "e2b.metadata.";
constexpr char kBackendKey[] = "baton.backend";  // In the metadata, since E2B has no field for it.

// The SDK decides by this what it may ask for. From 0.6.2 it would send metadata with files.
constexpr char kEnvdVersion[] = "0.6.1";

constexpr int64_t kYear = 365 * 24 * 3600;

absl::Status NotFound(const std::string& id, std::string_view why = "") {
  // The SDK looks for "was not found".
  return absl::NotFoundError(absl::StrCat("the sandbox ", id.substr(0, 100), " was not found", why));
}

void AddHome(const char* path, uint32_t mode, proto::SandboxSpec& spec) {
  proto::FileChange& folder = *spec.add_files();
  folder.set_path(path);
  folder.set_kind(proto::FileChange::FOLDER);
  folder.set_mode(mode);
}

std::vector<proto::SandboxInfo> MadeOverHttp(proto::ListSandboxesReply all) {
  std::vector<proto::SandboxInfo> ours;
  for (proto::SandboxInfo& info : *all.mutable_sandboxes()) {
    if (info.spec().labels().contains(kTemplateLabel)) ours.push_back(std::move(info));
  }
  return ours;
}

}  // namespace

double Lifetime(const Fields& request, const std::string& name) {
  return std::max(request.Number(name, kDefaultTimeout, 0, kYear), 0.001);
}

absl::Status CheckImageName(std::string_view name) {
  if (!name.empty() && absl::ascii_isalnum(name[0]) && std::ranges::all_of(name, absl::ascii_isgraph)) {
    return absl::OkStatus();
  }
  return BadInput("\"", name.substr(0, 200), "\" is not the name or id of an image");
}

absl::StatusOr<proto::SandboxSpec> ToSpec(const Fields& request) {
  for (const char* name : {"mcp", "iam", "volumeMounts"}) {
    if (!request.IsBlank(name)) return absl::UnimplementedError(absl::StrCat(name, " is not supported"));
  }
  proto::SandboxSpec spec;
  auto& labels = *spec.mutable_labels();
  const std::string name = request.Text("templateID", "base");
  RETURN_IF_ERROR(CheckImageName(name));
  spec.set_image(name == "base" ? "baton/base" : name);
  labels[kTemplateLabel] = name;
  for (const auto& [key, value] : request.TextMap("metadata")) labels[absl::StrCat(kMetadataPrefix, key)] = value;
  if (const auto backend = labels.find(absl::StrCat(kMetadataPrefix, kBackendKey)); backend != labels.end()) {
    spec.set_backend(backend->second);
  }

  AddHome(kUserHome, 0755, spec);
  AddHome(kRootHome, 0700, spec);
  (*spec.mutable_environment())["HOME"] = kUserHome;
  for (const auto& [key, value] : request.TextMap("envVars")) (*spec.mutable_environment())[key] = value;
  spec.mutable_limits()->set_cpus(request.Number("cpuCount", 0, 0.01, 4096));
  spec.mutable_limits()->set_memory_bytes(request.Integer("memoryMB", 0, 16, 1 << 30) << 20);

  spec.set_lifetime_seconds(Lifetime(request));
  const double retention = request.Number("pausedRetentionSeconds", kYear, 3600, 101 * kYear);
  spec.set_ttl_seconds(std::clamp<double>(retention, spec.lifetime_seconds(), kYear));
  spec.set_pause_at_end(request.Flag("autoPause"));
  if (request.Object("autoResume").Flag("enabled")) {
    labels[kResumeLabel] = absl::StrCat(static_cast<int64_t>(std::max(spec.lifetime_seconds(), kDefaultTimeout)));
  }
  ASSIGN_OR_RETURN(*spec.mutable_network(),
                   ToNetwork(request.Object("network"), request.Flag("allow_internet_access", true)));
  RETURN_IF_ERROR(request.status());
  return spec;
}

absl::StatusOr<proto::SandboxInfo> UpdateSandbox(const Caller& caller, const std::string& id,
                                                 proto::UpdateSandboxRequest change) {
  if (id.empty() || !std::ranges::all_of(id, absl::ascii_isgraph)) return NotFound(id);
  change.mutable_sandbox()->set_id(id);
  absl::StatusOr<proto::SandboxInfo> info = caller.Call(caller.backend.node, &NodeStub::Update, change);
  if (info.ok() ? !info->spec().labels().contains(kTemplateLabel) : absl::IsNotFound(info.status()))
    return NotFound(id);
  return info;
}

absl::StatusOr<proto::SandboxInfo> FindSandbox(const Caller& caller, const std::string& id) {
  return UpdateSandbox(caller, id, {});
}

absl::StatusOr<std::vector<proto::SandboxInfo>> ListSandboxes(const Caller& caller) {
  ASSIGN_OR_RETURN(proto::ListSandboxesReply all,
                   caller.Call(caller.backend.node, &NodeStub::List, proto::ListSandboxesRequest()));
  return MadeOverHttp(std::move(all));
}

absl::StatusOr<ReachableSandboxes> ListReachableSandboxes(const Caller& caller) {
  CallContext context(caller);
  context.get()->AddMetadata(kPartialMetadata, "1");
  proto::ListSandboxesReply all;
  RETURN_IF_ERROR(FromGrpc(caller.backend.node.List(context.get(), proto::ListSandboxesRequest(), &all)));
  return ReachableSandboxes{MadeOverHttp(std::move(all)),
                            !context.get()->GetServerTrailingMetadata().contains(kNodeMetadata)};
}

absl::Status ReachSandbox(const Caller& caller, const std::string& id) {
  ASSIGN_OR_RETURN(const proto::SandboxInfo info, FindSandbox(caller, id));
  if (!info.paused()) return absl::OkStatus();
  const auto label = info.spec().labels().find(kResumeLabel);
  double seconds = 0;
  if (label == info.spec().labels().end() || !absl::SimpleAtod(label->second, &seconds)) {
    return NotFound(id, " running: it is paused, and connecting to it resumes it");
  }
  proto::UpdateSandboxRequest resume;
  resume.set_lifetime_seconds(seconds);
  resume.set_wake(true);
  return UpdateSandbox(caller, id, resume).status();
}

std::string TemplateOf(const proto::SandboxInfo& info) { return info.spec().labels().at(kTemplateLabel); }

std::map<std::string, std::string> MetadataOf(const proto::SandboxInfo& info) {
  std::map<std::string, std::string> metadata;
  for (const auto& [label, value] : info.spec().labels()) {
    if (label.starts_with(kMetadataPrefix)) metadata[label.substr(kMetadataPrefix.size())] = value;
  }
  return metadata;
}

absl::Time StartOf(const proto::SandboxInfo& info) { return absl::FromUnixMicros(std::llround(info.created() * 1e6)); }

Json DescribeSandbox(const proto::SandboxInfo& info) {
  const proto::SandboxSpec& spec = info.spec();
  const double cpus = spec.limits().cpus() > 0 ? spec.limits().cpus() : std::thread::hardware_concurrency();
  const absl::Time end = info.ends() > 0 ? absl::UnixEpoch() + absl::Seconds(info.ends()) : absl::Now();
  return {
      {"sandboxID", info.id()},
      {"templateID", TemplateOf(info)},
      {"alias", TemplateOf(info)},
      {"clientID", "baton"},
      {"envdVersion", kEnvdVersion},
      {"state", info.paused() ? "paused" : "running"},
      {"startedAt", TimeText(StartOf(info))},
      {"endAt", TimeText(end)},
      {"cpuCount", std::llround(std::ceil(cpus))},
      {"memoryMB", spec.limits().memory_bytes() >> 20},
      {"diskSizeMB", spec.limits().disk_bytes() >> 20},
      {"metadata", MetadataOf(info)},
      {"pausedRetentionSeconds", std::llround(spec.ttl_seconds())},
      {"expiresAt", nullptr},
      {"allowInternetAccess", AllowsInternet(spec.network())},
      {"network", DescribeNetwork(spec.network())},
      {"lifecycle",
       {{"autoResume", spec.labels().contains(kResumeLabel)}, {"onTimeout", spec.pause_at_end() ? "pause" : "kill"}}}};
}

}  // namespace baton::sandbox::http
