// Which workers a job has, wherever they run.
#pragma once

#include <string>
#include <vector>

#include "proto/job.pb.h"
#include "proto/ledger.pb.h"

namespace baton {

// What holds one lease.
struct PlannedWorker {
  std::string name;       // "trainer", or "inference-N".
  std::string roles;      // As `baton worker --roles` takes them.
  std::string url;        // Of its server, if it is an adapter.
  bool is_users = false;  // It runs trainer.command.
  int ranks = 1;
  int first_process = 0;  // Ranks are numbered through all of a job's workers.
};

std::vector<PlannedWorker> PlanWorkers(const proto::Job& job, proto::Run::Kind kind);

}  // namespace baton
