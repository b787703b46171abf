#include "tools/cluster/kubernetes_objects.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "tools/cluster/kubernetes_names.h"
#include "tools/cluster/time_limit.h"

namespace baton::kubernetes {
namespace {

// deploy/priority-classes.yaml defines these.
constexpr char kDurableClass[] = "baton-durable";
constexpr char kPreemptibleClass[] = "baton-preemptible";

constexpr char kHome[] = "/var/lib/baton";
constexpr absl::Duration kKeptAfterEnd = absl::Hours(24);  // For `kubectl logs`.

bool IsWithin(const fs::path& path, const fs::path& folder) {
  const fs::path rest = path.lexically_normal().lexically_relative(folder.lexically_normal());
  return !rest.empty() && *rest.begin() != "..";
}

absl::Status CheckObjectName(std::string_view key, const std::string& name) {
  if (name.empty() || IsDnsName(name)) return absl::OkStatus();
  return BadInput(key, " is \"", name, "\", but a name in Kubernetes has only small letters, digits, '-' and '.'");
}

absl::Status CheckVolume(const ClusterPlan& plan) {
  const std::string& mount = plan.settings.mount_path();
  const std::string folder = plan.run_folder;
  if (plan.settings.volume_claim().empty()) {
    return BadInput("launcher.volume_claim must name the PersistentVolumeClaim that holds the run's folder");
  }
  RETURN_IF_ERROR(CheckObjectName("launcher.volume_claim", plan.settings.volume_claim()));
  if (mount.empty()) return BadInput("launcher.mount_path must say where this host has launcher.volume_claim mounted");
  if (IsWithin("/tmp", mount) || IsWithin(kHome, mount)) {
    return BadInput("launcher.mount_path cannot be ", mount, ", since each pod has a /tmp and a ", kHome,
                    " of its own");
  }
  if (!IsWithin(folder, mount)) {
    return BadInput("the run's folder, ", folder, ", is not under launcher.mount_path, ", mount,
                    ", so no pod would have it");
  }
  if (ValidUtf8Prefix(folder) == folder.size()) return absl::OkStatus();
  return BadInput("Kubernetes cannot be told of ", ToValidUtf8(folder), "; choose a folder whose name is UTF-8");
}

absl::Status CheckSettings(const ClusterPlan& plan) {
  const proto::Job::Launcher& settings = plan.settings;
  if (settings.image().empty() || !std::ranges::all_of(settings.image(), absl::ascii_isgraph)) {
    return BadInput("launcher.image is \"", settings.image(),
                    "\", but must name a container image that holds Baton; deploy/Dockerfile builds one");
  }
  if (!settings.namespace_().empty() && !IsDnsLabel(settings.namespace_())) {
    return BadInput("launcher.namespace is \"", settings.namespace_(),
                    "\", but a namespace has at most 63 small letters, digits and '-'");
  }
  RETURN_IF_ERROR(CheckObjectName("launcher.secret", settings.secret()));
  return CheckVolume(plan);
}

absl::StatusOr<Json> NodeSelector(const proto::Job::Resources& resources) {
  Json labels = Json::object();
  for (const std::string& text : resources.node_selector()) {
    const std::vector<std::string> parts = absl::StrSplit(text, '=');
    if (parts.size() != 2 || !IsQualifiedName(parts[0]) || !IsLabelValue(parts[1])) {
      return BadInput("\"", text, "\" is not a node's label, such as \"example.com/pool=spot\"");
    }
    if (labels.contains(parts[0])) return BadInput("\"", parts[0], "\" comes twice, and a node has one value for it");
    labels[parts[0]] = parts[1];
  }
  return labels;
}

// They are written as `kubectl taint` takes them. What is left out may be anything.
absl::StatusOr<Json> Tolerations(const proto::Job::Resources& resources) {
  Json tolerations = Json::array();
  for (const std::string& text : resources.tolerations()) {
    const std::vector<std::string> taint = absl::StrSplit(text, absl::MaxSplits(':', 1));
    const std::vector<std::string> label = absl::StrSplit(taint[0], absl::MaxSplits('=', 1));
    const bool has_value = label.size() > 1, has_effect = taint.size() > 1;
    if (!IsQualifiedName(label[0]) || (has_value && !IsLabelValue(label[1])) ||
        (has_effect && taint[1] != "NoSchedule" && taint[1] != "PreferNoSchedule" && taint[1] != "NoExecute")) {
      return BadInput("\"", text, "\" is not KEY[=VALUE][:EFFECT], where an effect is NoSchedule, PreferNoSchedule or ",
                      "NoExecute");
    }
    Json toleration = {{"key", label[0]}, {"operator", has_value ? "Equal" : "Exists"}};
    if (has_value) toleration["value"] = label[1];
    if (has_effect) toleration["effect"] = taint[1];
    tolerations.push_back(std::move(toleration));
  }
  return tolerations;
}

// The kubelet expands $(NAME) in commands and in variables' values.
std::string Literal(std::string_view text) { return absl::StrReplaceAll(text, {{"$", "$$"}}); }

// This host's, if the pods can reach it. The usual default would end with each pod's home.
std::string ImageStore(const ClusterPlan& plan) {
  const char* given = std::getenv("BATON_IMAGE_STORE");
  std::string store = given == nullptr ? "" : given;
  if (store.starts_with("s3://") || IsWithin(store, plan.settings.mount_path())) return store;
  return plan.run_folder / "cluster/images";
}

Json Variables(const ClusterPlan& plan) {
  return Json::array({{{"name", "BATON_HOST"}, {"valueFrom", {{"fieldRef", {{"fieldPath", "status.podIP"}}}}}},
                      {{"name", "HOME"}, {"value", kHome}},
                      {{"name", "BATON_IMAGE_STORE"}, {"value", Literal(ImageStore(plan))}}});
}

// Processors have no limit, which would only throttle a role on an idle node.
Json Amounts(const proto::Job::Resources& resources) {
  Json amounts = Json::object();
  if (resources.cpus() > 0) amounts["requests"]["cpu"] = absl::StrCat(resources.cpus());
  for (const char* kind : {"requests", "limits"}) {
    if (resources.memory_mb() > 0) amounts[kind]["memory"] = absl::StrCat(resources.memory_mb(), "Mi");
    if (resources.devices() > 0) amounts[kind]["nvidia.com/gpu"] = absl::StrCat(resources.devices());
  }
  return amounts;
}

// The roles and the login node write to one another's files, so they are one user. A sandbox needs namespaces, mounts
// and an unmasked /proc, which a runtime gives only to a privileged container.
Json Rights(const PlannedRole& role) {
  Json rights = {{"runAsUser", ::geteuid()}, {"runAsGroup", ::getegid()}};
  if (role.runs_sandboxes) {
    rights["privileged"] = true;
    return rights;
  }
  rights["runAsNonRoot"] = ::geteuid() != 0;
  rights["allowPrivilegeEscalation"] = false;
  rights["capabilities"]["drop"] = Json::array({"ALL"});
  rights["seccompProfile"]["type"] = "RuntimeDefault";
  return rights;
}

Json Container(const ClusterPlan& plan, const PlannedRole& role) {
  Json container = {{"name", "baton"}, {"image", plan.settings.image()}};
  for (const std::string& word : role.command) container["command"].push_back(Literal(word));
  container["env"] = Variables(plan);
  if (!plan.settings.secret().empty()) container["envFrom"][0]["secretRef"]["name"] = plan.settings.secret();
  container["resources"] = Amounts(role.resources);
  container["securityContext"] = Rights(role);
  container["terminationMessagePolicy"] = "FallbackToLogsOnError";
  return container;
}

void AddVolume(Json& pod, const char* name, const std::string& path, const char* kind, const Json& source) {
  pod["volumes"].push_back({{"name", name}, {kind, source}});
  pod["containers"][0]["volumeMounts"].push_back({{"name", name}, {"mountPath", path}});
}

int64_t WholeSeconds(absl::Duration time) {
  return std::min<int64_t>(absl::ToInt64Seconds(absl::Ceil(time, absl::Seconds(1))), INT32_MAX);
}

absl::StatusOr<Json> PodSpec(const ClusterPlan& plan, const PlannedRole& role) {
  const proto::Job::Resources& resources = role.resources;
  const std::string table = absl::StrCat("launcher.", role.table(), ".");
  RETURN_IF_ERROR(CheckObjectName(table + "priority_class", resources.priority_class()));
  const char* usual_class = role.preemptible() ? kPreemptibleClass : kDurableClass;
  Json pod = {{"restartPolicy", "Never"},
              {"priorityClassName", resources.priority_class().empty() ? usual_class : resources.priority_class()},
              {"terminationGracePeriodSeconds", WholeSeconds(plan.notice)},
              // Process 1 has to reap orphans, and is deaf to signals that it does not handle, so it is not ours.
              {"shareProcessNamespace", true},
              {"enableServiceLinks", false}};
  if (role.kind != PlannedRole::Kind::kCoordinator) pod["automountServiceAccountToken"] = false;
  // At a pod's deadline the kubelet gives notice, and the Job makes another. A Job's own deadline would be final.
  ASSIGN_OR_RETURN(const absl::Duration time, WithContext(ParseTimeLimit(resources.time()), table + "time"));
  if (time != absl::InfiniteDuration()) pod["activeDeadlineSeconds"] = WholeSeconds(time);
  ASSIGN_OR_RETURN(pod["nodeSelector"], WithContext(NodeSelector(resources), table + "node_selector"));
  ASSIGN_OR_RETURN(pod["tolerations"], WithContext(Tolerations(resources), table + "tolerations"));
  pod["containers"].push_back(Container(plan, role));
  AddVolume(pod, "tmp", "/tmp", "emptyDir", Json::object());
  AddVolume(pod, "home", kHome, "emptyDir", Json::object());
  // NCCL needs more than a container's 64 MiB.
  if (resources.devices() > 0) AddVolume(pod, "shm", "/dev/shm", "emptyDir", {{"medium", "Memory"}});
  AddVolume(pod, "shared", plan.settings.mount_path(), "persistentVolumeClaim",
            {{"claimName", plan.settings.volume_claim()}});
  return pod;
}

// The first rule that matches decides. What none matches, such as a crash, counts against the backoff limit.
Json FailureRules() {
  const auto on_exit = [](const char* action, const std::vector<int>& ascending_codes) {
    return Json{{"action", action}, {"onExitCodes", {{"operator", "In"}, {"values", ascending_codes}}}};
  };
  Json on_disruption = {{"action", "Ignore"}};
  on_disruption["onPodConditions"].push_back({{"type", "DisruptionTarget"}, {"status", "True"}});
  return Json::array({on_disruption, on_exit("Ignore", {kExitPreempted, 128 + SIGKILL, 128 + SIGTERM}),
                      on_exit("FailJob", {kExitFailure, kExitBadInput})});
}

absl::StatusOr<Json> JobOf(const ClusterPlan& plan, const PlannedRole& role) {
  const Json labels = {{"app.kubernetes.io/name", "baton"}, {kRunLabel, plan.name}, {kRoleLabel, role.name}};
  Json job = {{"apiVersion", "batch/v1"},
              {"kind", "Job"},
              {"metadata", {{"name", absl::StrCat(plan.name, "-", role.name)}, {"labels", labels}}}};
  if (!plan.settings.namespace_().empty()) job["metadata"]["namespace"] = plan.settings.namespace_();
  job["spec"] = {{"completionMode", role.ranks > 1 ? "Indexed" : "NonIndexed"},
                 {"completions", role.ranks},
                 {"parallelism", role.ranks},
                 {"backoffLimit", plan.settings.max_restarts()},
                 {"podFailurePolicy", {{"rules", FailureRules()}}},
                 {"ttlSecondsAfterFinished", WholeSeconds(kKeptAfterEnd)}};
  Json& pod = job["spec"]["template"];
  pod["metadata"]["labels"] = labels;
  pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] =
      role.preemptible() ? "true" : "false";
  ASSIGN_OR_RETURN(pod["spec"], PodSpec(plan, role));
  return job;
}

}  // namespace

absl::StatusOr<Json> JobsOf(const ClusterPlan& plan) {
  RETURN_IF_ERROR(CheckSettings(plan));
  Json list = {{"apiVersion", "v1"}, {"kind", "List"}, {"items", Json::array()}};
  for (const PlannedRole& role : plan.roles) {
    ASSIGN_OR_RETURN(Json job, JobOf(plan, role));
    list["items"].push_back(std::move(job));
  }
  return list;
}

}  // namespace baton::kubernetes
