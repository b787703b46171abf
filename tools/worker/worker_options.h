#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/time/time.h"

namespace baton {

class RankGroup;

struct WorkerOptions {
  std::string coordinator;  // An address that Dial takes.
  bool inference = false;
  bool trainer = false;
  int cores_shared_by = 1;        // Workers on this machine.
  std::optional<int> local_rank;  // Chooses among this machine's GPUs, if the job names none.
  RankGroup* group = nullptr;     // Null unless the worker has several ranks. It then has one role.
  absl::Duration join_timeout = absl::Seconds(30);
  // Ends the process after a notice. It is called from another thread, whatever the device is doing, once the last
  // checkpoint is written, is not needed, or has used up the grace period.
  std::function<void()> leave = [] {};
};

}  // namespace baton
