// Which task a job trains on next.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/ledger.pb.h"
#include "rollout/scheduler/epoch_order.h"

namespace baton {

// Consecutive tasks from one source.
struct DataSet {
  int64_t tasks = 0;
  double weight = 1;      // Its share of the prompts, relative to the others'.
  int max_in_flight = 0;  // Rollouts. 0: no cap of its own.
};

// How many prompts lie before `position`, not counting those that were put back.
int64_t PromptsDrawn(const proto::DataPosition& position);

// Interleaves data sets by smooth weighted round robin, each through its own shuffled epochs. The order follows from
// the position alone, never from timing, so a slow data set keeps its share and a restart repeats no prompt.
class TaskMix {
 public:
  TaskMix(const std::vector<DataSet>& sets, uint64_t seed);

  // Some data set must have tasks and a weight above 0.
  int64_t Peek(const proto::DataPosition& position);

  // Moves past the task that Peek gives.
  void Skip(proto::DataPosition& position) const;

 private:
  struct Source {
    int64_t first_task = 0;
    double share = 0;
    EpochOrder order;
  };

  int MostBehind(const proto::DataPosition& position) const;

  std::vector<Source> sources_;
};

}  // namespace baton
