#include "tools/launcher/worker_plan.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "rollout/job/job.h"
#include "rollout/job/servers.h"

namespace baton {

std::vector<PlannedWorker> PlanWorkers(const proto::Job& job, proto::Run::Kind kind) {
  std::vector<PlannedWorker> workers;
  if (!NeedsModel(job)) return workers;
  for (const std::string& url : ServerUrls(job)) workers.push_back({.roles = "inference", .url = url});
  const int own = UsesServers(job) ? 0 : job.worker().count();
  for (int i = 0; i < own; ++i) workers.push_back({.roles = "inference", .ranks = job.worker().ranks()});
  if (kind == proto::Run::TRAIN && job.trainer().external()) {
    if (!job.trainer().command().empty()) workers.push_back({.roles = "trainer", .is_users = true});
  } else if (kind == proto::Run::TRAIN) {
    // The two roles divide a model among ranks in different ways, so they cannot share a divided one.
    const bool has_ranks = job.worker().ranks() > 1 || job.trainer().ranks() > 1;
    if (job.worker().placement() == "apart" || own == 0 || has_ranks) {
      workers.push_back({.roles = "trainer", .ranks = job.trainer().ranks()});
    } else {
      workers.front().roles = "inference,trainer";
    }
  }
  int processes = 0;
  int samplers = 0;
  for (PlannedWorker& worker : workers) {
    worker.name = worker.roles == "inference" ? absl::StrCat("inference-", samplers++) : "trainer";
    worker.first_process = std::exchange(processes, processes + worker.ranks);
  }
  return workers;
}

}  // namespace baton
