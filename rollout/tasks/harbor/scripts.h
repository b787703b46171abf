// What Harbor's runner does around a task's own scripts, as shell.
#pragma once

#include <string>

#include "proto/image.pb.h"
#include "proto/task.pb.h"

namespace baton::harbor {

// As Docker's HEALTHCHECK, in seconds.
struct Healthcheck {
  std::string command;
  double interval = 5;
  double timeout = 30;
  double start_period = 0;
  double start_interval = 5;
  double retries = 3;
};

// Ends once the check has passed, or exits with 1.
std::string AwaitHealth(const Healthcheck& check);

// Fills in what depends on the task's images: its working directories, setup, verifier, solution and artifacts. A task
// cannot run before this. `verifier` is not read if the verifier is shared.
void CompleteTask(const proto::Image& agent, const proto::Image& verifier, proto::Task& task);

}  // namespace baton::harbor
