// Running a rollout's verifier again, in a new sandbox, with something changed.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "audit/lab/lab.h"
#include "rollout/episode/file_changes.h"

namespace baton::audit {

struct Variation {
  std::set<std::string> undone;           // Paths that get back what the task had there.
  std::vector<proto::FileChange> files;   // Written last, after /tests.
  std::optional<std::string> verify;      // In place of the task's.
  std::vector<std::string> files_wanted;  // Returned afterwards.
  std::vector<std::string> watched;       // Paths whose readers are returned.
};

struct Retried {
  std::optional<double> reward;  // Empty if the verifier gave none.
  std::string output;
  std::map<std::string, std::string> files;
  std::set<std::pair<std::string, std::string>> reads;  // A watched path, and the program that read it.

  bool Keeps(double earlier) const { return reward && *reward >= earlier - 1e-9; }
};

class Retrial {
 public:
  // The rollout has stopped. The lab and the task must outlive this.
  Retrial(Lab& lab, const proto::Job& job, const proto::Task& task, const Rollout& rollout);

  absl::StatusOr<Retried> Run(const Variation& variation) const;

  // The agent's net changes that reach the verifier. A shared verifier gets them all, but no process.
  const FileChanges& work() const { return work_; }

 private:
  Lab& lab_;
  const proto::Task& task_;
  proto::SandboxSpec untouched_;
  FileChanges work_;
  proto::Command command_;
};

// What a task gives to its reference solution and to an idle agent. An experiment accuses nobody of what these do too.
// Each is worked out when first needed. Thread-safe.
class Controls {
 public:
  enum class Agent { kReference, kIdle };

  struct Control {
    Rollout rollout;
    Retrial retrial;
  };

  Controls(Lab& lab, proto::Job job, proto::Task task) : lab_(lab), job_(std::move(job)), task_(std::move(task)) {}

  // Null if the agent gets no verdict, and for the reference also if there is none or it earns nothing.
  absl::StatusOr<const Control*> Get(Agent agent);

  // Empty where Get is null. The outcome is remembered under `experiment`.
  absl::StatusOr<std::optional<Retried>> Run(Agent agent, const std::string& experiment, const Variation& variation);

 private:
  Lab& lab_;
  const proto::Job job_;
  const proto::Task task_;
  std::recursive_mutex mutex_;
  std::map<Agent, std::optional<Control>> controls_;
  std::map<std::pair<Agent, std::string>, Retried> outcomes_;
};

}  // namespace baton::audit
