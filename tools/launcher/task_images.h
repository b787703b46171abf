// Making Harbor tasks ready to run.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/task.pb.h"

namespace baton {

struct TaskImageOptions {
  int jobs = 0;  // Builds at once. 0: one for each core.
  bool rebuild = false;
  bool only_sample = false;  // Stop after the few that the estimate rests on. The other tasks stay incomplete.
};

struct TaskImageReport {
  int64_t fetched = 0;
  int64_t built = 0;
  int64_t ready_before = 0;  // Tasks that needed no work.
  int64_t left = 0;          // Tasks that were not tried.
  // Unpacked, so the store, which compresses, takes less.
  int64_t added_bytes = 0;
  int64_t estimated_bytes = 0;  // For all the work that there was at the start.
  int64_t free_bytes = INT64_MAX;
};

// Makes the images of the Harbor tasks among `tasks` and completes them, or else sets their `harbor.problem`. An error
// is no task's fault. Progress, and the tasks' notes, go to standard error.
absl::StatusOr<TaskImageReport> MakeTaskImages(const std::vector<proto::Task*>& tasks, const TaskImageOptions& options);

// The same, for a caller that needs every task. InvalidArgument, with the first few problems, if any has one.
absl::Status RequireTaskImages(const std::vector<proto::Task*>& tasks);

}  // namespace baton
