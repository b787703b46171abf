// What `--tasks` names.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "audit/trajectory.h"
#include "proto/job.pb.h"
#include "proto/task.pb.h"

namespace baton::audit {

class TaskSource {
 public:
  // A task file, a folder of Harbor tasks, or a job file (*.toml), whose tasks and limits are taken. `limit`: the first
  // so many, or all for 0. A task that cannot run is kept, with its `harbor.problem`.
  static absl::StatusOr<TaskSource> Load(const std::string& path, size_t limit);

  const proto::Job& job() const { return job_; }
  const std::vector<proto::Task>& tasks() const { return tasks_; }

  // The task whose id the trajectory gives, or else the one with the longest prompt that its own contains. May be null.
  const proto::Task* Find(const Trajectory& trajectory) const;

 private:
  const proto::Task* BestMatch(const Trajectory& trajectory) const;

  proto::Job job_;
  std::vector<proto::Task> tasks_;
  absl::flat_hash_map<std::string, size_t> by_id_;
};

}  // namespace baton::audit
