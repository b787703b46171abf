#include "sandbox/http/control_routes.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "sandbox/backend_names.h"
#include "sandbox/http/body.h"
#include "sandbox/http/e2b_network.h"
#include "sandbox/http/e2b_sandbox.h"
#include "sandbox/http/sandbox_list.h"

namespace baton::sandbox::http {
namespace {

constexpr int64_t kMaxControlBytes = 1 << 20;
constexpr int kMaxForks = 100;

struct ControlCall {
  const Caller& caller;
  const Access& access;
  const Request& request;
  Fields body;
  proto::SandboxInfo sandbox;  // The one in the path, if any.
};

Json DescribeWithToken(const ControlCall& call, const proto::SandboxInfo& info) {
  Json json = DescribeSandbox(info);
  json["envdAccessToken"] = call.access.Token(call.caller.credentials.project, info.id());
  return json;
}

// A repeated Idempotency-Key gives the same id, and creating an id that exists changes nothing.
absl::StatusOr<Json> CreateOne(const ControlCall& call, const proto::SandboxSpec& spec, int index) {
  const std::string repeat = call.request.Header("idempotency-key");
  const std::string id = call.access.NewId(
      repeat.empty() ? ""
                     : absl::StrCat(call.caller.credentials.key, "\n", call.sandbox.id(), "\n", index, "\n", repeat));
  proto::CreateSandboxRequest create;
  create.mutable_sandbox()->set_id(id);
  *create.mutable_spec() = spec;
  Caller creator = call.caller;
  creator.id_is_new = repeat.empty();
  ASSIGN_OR_RETURN(const proto::CreateSandboxReply made, creator.Call(creator.backend.node, &NodeStub::Create, create));
  ASSIGN_OR_RETURN(const proto::SandboxInfo info, FindSandbox(call.caller, made.id().empty() ? id : made.id()));
  return DescribeWithToken(call, info);
}

Reply Create(const ControlCall& call) {
  ASSIGN_OR_RETURN(const proto::SandboxSpec spec, ToSpec(call.body));
  ASSIGN_OR_RETURN(const Json sandbox, CreateOne(call, spec, 0));
  return JsonResponse(sandbox, 201);
}

Reply Get(const ControlCall& call) { return JsonResponse(DescribeWithToken(call, call.sandbox)); }

Reply Kill(const ControlCall& call) {
  proto::SandboxRef sandbox;
  sandbox.set_id(call.sandbox.id());
  RETURN_IF_ERROR(call.caller.Call(call.caller.backend.node, &NodeStub::Destroy, sandbox).status());
  return Response{.status = 204};
}

absl::StatusOr<proto::SandboxInfo> SetLifetime(const ControlCall& call, double seconds) {
  RETURN_IF_ERROR(call.body.status());
  proto::UpdateSandboxRequest change;
  change.set_lifetime_seconds(seconds);
  change.set_wake(call.sandbox.paused());
  return UpdateSandbox(call.caller, call.sandbox.id(), change);
}

absl::StatusOr<proto::SandboxInfo> ExtendLifetime(const ControlCall& call, double seconds) {
  RETURN_IF_ERROR(call.body.status());
  const double left = call.sandbox.ends() - absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  if (!call.sandbox.paused() && left >= seconds) return call.sandbox;
  return SetLifetime(call, seconds);
}

Reply Resume(const ControlCall& call) {
  if (call.sandbox.paused() &&
      (!call.body.Flag("memory", true) || call.body.Has("memoryMB") || call.body.Has("cpuCount"))) {
    return absl::UnimplementedError("a sandbox resumes as it was, and is not rebooted or resized");
  }
  ASSIGN_OR_RETURN(const proto::SandboxInfo info, ExtendLifetime(call, Lifetime(call.body)));
  const bool was_resumed = call.sandbox.paused() || call.request.path.ends_with("/resume");
  return JsonResponse(DescribeWithToken(call, info), was_resumed ? 201 : 200);
}

absl::Status CheckRunning(const ControlCall& call) {
  if (!call.sandbox.paused()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("the sandbox ", call.sandbox.id(), " is paused"));
}

Reply SetTimeout(const ControlCall& call) {
  RETURN_IF_ERROR(CheckRunning(call));
  if (!call.body.Has("timeout")) return BadInput("timeout is required");
  RETURN_IF_ERROR(SetLifetime(call, Lifetime(call.body)).status());
  return Response{.status = 204};
}

Reply Refresh(const ControlCall& call) {
  RETURN_IF_ERROR(CheckRunning(call));
  RETURN_IF_ERROR(ExtendLifetime(call, Lifetime(call.body, "duration")).status());
  return Response{.status = 204};
}

Reply Pause(const ControlCall& call) {
  RETURN_IF_ERROR(CheckRunning(call));
  proto::PauseRequest pause;
  pause.add_ids(call.sandbox.id());
  RETURN_IF_ERROR(call.caller.Call(call.caller.backend.node, &NodeStub::Pause, pause).status());
  return Response{.status = 204};
}

absl::StatusOr<proto::SnapshotReply> Store(const ControlCall& call, const std::string& name, bool with_memory) {
  RETURN_IF_ERROR(call.body.status());
  proto::SnapshotRequest snapshot;
  snapshot.mutable_sandbox()->set_id(call.sandbox.id());
  snapshot.set_name(name);
  snapshot.set_with_memory(with_memory);
  return call.caller.Call(call.caller.backend.node, &NodeStub::Snapshot, snapshot);
}

Reply Snapshot(const ControlCall& call) {
  const std::string name = call.body.Text("name");
  if (name == "base" || name == "baton/base") return BadInput(name, " always means the default image");
  ASSIGN_OR_RETURN(const proto::SnapshotReply stored, Store(call, name, /*with_memory=*/false));
  if (name.empty()) return JsonResponse({{"snapshotID", stored.image()}, {"names", Json::array()}}, 201);
  return JsonResponse({{"snapshotID", name}, {"names", Json::array({name})}}, 201);
}

Reply Fork(const ControlCall& call) {
  const int64_t count = call.body.Integer("count", 1, 1, kMaxForks);
  proto::SandboxSpec spec = call.sandbox.spec();
  spec.set_lifetime_seconds(Lifetime(call.body));
  spec.clear_layers();
  ASSIGN_OR_RETURN(const proto::SnapshotReply stored,
                   Store(call, "", /*with_memory=*/IsMachineBackend(spec.backend())));
  spec.set_image(stored.image());
  spec.set_memory(stored.memory());
  Json results = Json::array();
  for (int i = 0; i < count; ++i) {
    const absl::StatusOr<Json> fork = CreateOne(call, spec, i);
    results.push_back(fork.ok() ? Json{{"sandbox", *fork}} : Json{{"error", ErrorJson(fork.status())}});
  }
  return JsonResponse(results, 201);
}

Reply SetNetwork(const ControlCall& call) {
  proto::UpdateSandboxRequest change;
  ASSIGN_OR_RETURN(*change.mutable_network(), ToNetwork(call.body, call.body.Flag("allow_internet_access", true)));
  RETURN_IF_ERROR(UpdateSandbox(call.caller, call.sandbox.id(), change).status());
  return Response{.status = 204};
}

Reply Unsupported(const ControlCall& call) {
  return absl::UnimplementedError(absl::StrCat(call.request.method, " ", call.request.path, " is not supported"));
}

}  // namespace

Reply AnswerControl(const Caller& caller, const Access& access, const Request& request) {
  static const std::map<std::string, Reply (*)(const ControlCall&)> kRoutes = {
      {"POST /sandboxes", Create},
      {"GET /sandboxes/ID", Get},
      {"DELETE /sandboxes/ID", Kill},
      {"POST /sandboxes/ID/connect", Resume},
      {"POST /sandboxes/ID/resume", Resume},
      {"POST /sandboxes/ID/timeout", SetTimeout},
      {"POST /sandboxes/ID/refreshes", Refresh},
      {"POST /sandboxes/ID/pause", Pause},
      {"POST /sandboxes/ID/snapshots", Snapshot},
      {"POST /sandboxes/ID/fork", Fork},
      {"PUT /sandboxes/ID/network", SetNetwork},
      {"PUT /sandboxes/ID/paused-retention", Unsupported},
      {"GET /sandboxes/ID/metrics", Unsupported},
      {"GET /sandboxes/ID/logs", Unsupported}};
  std::vector<std::string> words = absl::StrSplit(request.path, '/', absl::SkipEmpty());
  const bool is_versioned = !words.empty() && (words[0] == "v2" || words[0] == "v3");
  if (is_versioned) words.erase(words.begin());
  if (!words.empty() && (words[0] == "templates" || words[0] == "snapshots")) {
    return absl::UnimplementedError(
        "templates and snapshots are images here: `baton image` builds, lists and removes them");
  }
  const std::string id = words.size() > 1 ? std::exchange(words[1], "ID") : "";
  std::string route = request.method + " ";
  for (const std::string& word : words) absl::StrAppend(&route, "/", word);
  if (route == "GET /sandboxes") return AnswerList(caller, request, is_versioned);
  const auto answer = kRoutes.find(route);
  if (answer == kRoutes.end()) return NoSuchRoute(request);

  ASSIGN_OR_RETURN(const Json body, ReadJsonObject(request, kMaxControlBytes));
  ControlCall call{caller, access, request, Fields(body)};
  if (!id.empty()) {
    ASSIGN_OR_RETURN(call.sandbox, FindSandbox(caller, id));
  }
  return answer->second(call);
}

}  // namespace baton::sandbox::http
