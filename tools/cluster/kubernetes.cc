#include <sys/mman.h>

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "base/unique_fd.h"
#include "tools/cluster/kubernetes_objects.h"
#include "tools/cluster/manager.h"

namespace baton {
namespace kubernetes {
namespace {

// Ours to enforce: with --request-timeout, kubectl ignores a pod's service account.
absl::Duration Patience(const ClusterPlan& plan) { return absl::Minutes(1) + plan.roles.size() * absl::Seconds(1); }

std::string Content(const UniqueFd& file) { return ReadFile(absl::StrCat("/proc/self/fd/", file.get())).value_or(""); }

// Returns what it has printed.
absl::StatusOr<std::string> Kubectl(const ClusterPlan& plan, std::vector<std::string> argv) {
  const std::string name = "kubectl " + argv.front();
  argv.insert(argv.begin(), "kubectl");
  if (!plan.settings.namespace_().empty()) argv.push_back("--namespace=" + plan.settings.namespace_());
  const UniqueFd output(::memfd_create("output", MFD_CLOEXEC));
  const UniqueFd errors(::memfd_create("errors", MFD_CLOEXEC));
  if (!output.valid() || !errors.valid()) return ErrnoError("cannot keep kubectl's output");
  absl::StatusOr<Subprocess> kubectl =
      Subprocess::Spawn({.argv = std::move(argv), .stdout_fd = output.get(), .stderr_fd = errors.get()});
  if (!kubectl.ok()) {
    return absl::UnavailableError(
        absl::StrCat("the launcher \"kubernetes\" needs kubectl: ", kubectl.status().message()));
  }
  const std::optional<int> exit_code = kubectl->Wait(Patience(plan));
  if (exit_code == 0) return Content(output);
  if (!exit_code) return absl::UnavailableError(name + " had no answer in " + absl::FormatDuration(Patience(plan)));
  // Before its last line come its retries, or the same complaint of each other object.
  const std::string said(absl::StripAsciiWhitespace(Content(errors)));
  return absl::UnavailableError(absl::StrCat(name, " failed: ", said.substr(said.rfind('\n') + 1)));
}

std::string Selector(const ClusterPlan& plan) { return absl::StrCat("--selector=", kRunLabel, "=", plan.name); }

// Null if it is absent.
const Json& At(const Json& object, std::initializer_list<const char*> path) {
  static const Json kAbsent;
  const Json* place = &object;
  for (const char* key : path) place = place->contains(key) ? &place->at(key) : &kAbsent;
  return *place;
}

std::string TextAt(const Json& object, std::initializer_list<const char*> path) {
  const Json& text = At(object, path);
  return text.is_string() ? text.get<std::string>() : "";
}

absl::StatusOr<Json> Get(const ClusterPlan& plan, const std::string& kinds, const std::string& selector) {
  ASSIGN_OR_RETURN(const std::string text, Kubectl(plan, {"get", kinds, selector, "--output=json"}));
  absl::StatusOr<Json> list = ParseJson(text);
  if (list.ok() && At(*list, {"items"}).is_array()) return std::move(list->at("items"));
  return absl::UnavailableError("kubectl get " + kinds + " printed something other than a list in JSON");
}

bool IsBeingDeleted(const Json& object) { return !At(object, {"metadata", "deletionTimestamp"}).is_null(); }

bool HasEnded(const Json& job) {
  const auto is_final = [](const Json& condition) {
    const std::string type = TextAt(condition, {"type"});
    return TextAt(condition, {"status"}) == "True" &&
           (type == "Complete" || type == "SuccessCriteriaMet" || type == "Failed" || type == "FailureTarget");
  };
  const Json& conditions = At(job, {"status", "conditions"});
  return IsBeingDeleted(job) || std::any_of(conditions.begin(), conditions.end(), is_final);
}

// Empty if it runs.
std::string WhyPodWaits(const Json& pod) {
  if (IsBeingDeleted(pod)) return "a pod is leaving";
  if (TextAt(pod, {"status", "phase"}) == "Running") return "";
  const auto explain = [](const Json& cause) {
    const std::string message = TextAt(cause, {"message"});
    return absl::StrCat(TextAt(cause, {"reason"}), message.empty() ? "" : ": ", message);
  };
  for (const Json& condition : At(pod, {"status", "conditions"})) {
    if (TextAt(condition, {"type"}) == "PodScheduled" && TextAt(condition, {"status"}) == "False") {
      return explain(condition);
    }
  }
  for (const Json& container : At(pod, {"status", "containerStatuses"})) {
    if (const Json& waiting = At(container, {"state", "waiting"}); !waiting.is_null()) return explain(waiting);
  }
  return "Pending";
}

// By the Job's uid. A pod that is refused, for a missing priority class, a quota or a policy, shows nowhere else.
std::map<std::string, std::string> Refusals(const ClusterPlan& plan) {
  std::map<std::string, std::string> refusals;
  for (const Json& event : Get(plan, "events", "--field-selector=reason=FailedCreate").value_or(Json::array())) {
    refusals[TextAt(event, {"involvedObject", "uid"})] = TextAt(event, {"message"});
  }
  return refusals;
}

struct JobPods {
  int running_or_done = 0;
  std::string why_one_waits;
};

// By the Job's uid, since the pods of a cancelled Job of the same name may linger.
std::map<std::string, JobPods> PodsOfJobs(const Json& objects) {
  std::map<std::string, JobPods> jobs;
  for (const Json& pod : objects) {
    const std::string phase = TextAt(pod, {"status", "phase"});
    if (TextAt(pod, {"kind"}) != "Pod" || phase == "Failed") continue;
    JobPods& pods = jobs[TextAt(pod, {"metadata", "labels", "batch.kubernetes.io/controller-uid"})];
    std::string why = phase == "Succeeded" ? "" : WhyPodWaits(pod);
    if (why.empty()) {
      ++pods.running_or_done;
    } else {
      pods.why_one_waits = std::move(why);
    }
  }
  return jobs;
}

class Manager final : public ClusterManager {
 public:
  absl::StatusOr<std::string> Describe(const ClusterPlan& plan) const override {
    ASSIGN_OR_RETURN(const Json jobs, JobsOf(plan));
    return DumpJson(jobs, 2) + "\n";
  }

  absl::Status Submit(const ClusterPlan& plan) const override {
    ASSIGN_OR_RETURN(const std::string jobs, Describe(plan));
    const ScratchFolder scratch;
    const fs::path file = scratch.path() / "jobs.json";
    RETURN_IF_ERROR(WriteFileAtomically(file, jobs));
    return Kubectl(plan, {"create", "--filename=" + file.string()}).status();
  }

  absl::StatusOr<std::vector<SubmittedRole>> List(const ClusterPlan& plan) const override {
    ASSIGN_OR_RETURN(const Json objects, Get(plan, "jobs.batch,pods", Selector(plan)));
    std::map<std::string, JobPods> pods_of_jobs = PodsOfJobs(objects);
    std::optional<std::map<std::string, std::string>> refusals;
    std::vector<SubmittedRole> roles;
    for (const Json& job : objects) {
      if (TextAt(job, {"kind"}) != "Job" || HasEnded(job)) continue;
      const std::string uid = TextAt(job, {"metadata", "uid"});
      const JobPods& pods = pods_of_jobs[uid];
      const bool running = At(job, {"spec", "completions"}) <= pods.running_or_done;
      std::string state = running ? "Running" : pods.why_one_waits;
      if (state.empty()) {
        if (!refusals) refusals = Refusals(plan);
        state = refusals->contains(uid) ? refusals->at(uid) : "its next pod has not been made yet";
      }
      roles.push_back({.name = TextAt(job, {"metadata", "labels", kRoleLabel}),
                       .running = running,
                       .detail = absl::StrCat("job/", TextAt(job, {"metadata", "name"}), " ", state)});
    }
    return roles;
  }

  // The kubelet keeps the end of a failed container's output, or why it could not start it, in the pod's status.
  std::string LastOutput(const ClusterPlan& plan, const std::string& role) const override {
    const absl::StatusOr<Json> pods = Get(plan, "pods", absl::StrCat(Selector(plan), ",", kRoleLabel, "=", role));
    if (!pods.ok()) return std::string(pods.status().message());
    if (pods->empty()) return "Its Job has no pod left";
    const Json& pod = *std::max_element(pods->begin(), pods->end(), [](const Json& one, const Json& other) {
      return At(one, {"metadata", "creationTimestamp"}) < At(other, {"metadata", "creationTimestamp"});
    });
    std::string words = TextAt(pod, {"status", "message"});
    for (const Json& container : At(pod, {"status", "containerStatuses"})) {
      words += TextAt(container, {"state", "terminated", "message"});
    }
    return absl::StrCat("The pod ", TextAt(pod, {"metadata", "name"}),
                        " ended with: ", absl::StripAsciiWhitespace(words));
  }

  // In the background, so that the Jobs' names are free at once, while their pods still have their notice.
  absl::Status Cancel(const ClusterPlan& plan) const override {
    return Kubectl(plan, {"delete", "jobs.batch", Selector(plan), "--cascade=background", "--wait=false",
                          "--ignore-not-found"})
        .status();
  }
};

}  // namespace
}  // namespace kubernetes

std::unique_ptr<ClusterManager> NewKubernetes() { return std::make_unique<kubernetes::Manager>(); }

}  // namespace baton
