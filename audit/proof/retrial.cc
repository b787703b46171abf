#include "audit/proof/retrial.h"

#include "base/status.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/episode/tools.h"
#include "rollout/episode/verifier.h"

namespace baton::audit {

Retrial::Retrial(Lab& lab, const proto::Job& job, const proto::Task& task, const Rollout& rollout)
    : lab_(lab),
      task_(task),
      untouched_(UntouchedSandbox(job, task, rollout)),
      command_(VerifyCommand(job, task, rollout, /*untouched=*/false)) {
  if (!task.shared_verifier()) {
    const proto::SandboxSpec verified = VerifierSandbox(job, task, rollout);
    work_.Add(verified.files().begin() + untouched_.files_size(), verified.files().end());
    return;
  }
  NetChanges net;
  for (const Turn& turn : rollout.turns) {
    for (const proto::ExecResult& result : turn.results) {
      for (const proto::FileChange& change : result.changes()) net.Add(change);
    }
  }
  work_ = net.List();
}

absl::StatusOr<Retried> Retrial::Run(const Variation& variation) const {
  proto::SandboxSpec spec = untouched_;
  for (const proto::FileChange& change : work_) {
    if (!variation.undone.contains(change.path())) *spec.add_files() = change;
  }
  // The agent may have removed a whole folder above them.
  for (const proto::FileChange& original : untouched_.files()) {
    if (variation.undone.contains(original.path())) *spec.add_files() = original;
  }
  proto::Command command = command_;
  for (const std::string& path : variation.watched) spec.mutable_watch()->add_paths(path);
  command.set_record_changes(spec.has_watch());
  if (variation.verify) command.set_script(*variation.verify);
  command.mutable_files()->Add(variation.files.begin(), variation.files.end());
  command.mutable_read_files()->Add(variation.files_wanted.begin(), variation.files_wanted.end());
  ASSIGN_OR_RETURN(proto::ExecResult result, RefusalAsCrash(lab_.RunOnce(std::move(spec), std::move(command))));

  Retried outcome{.output = result.output()};
  for (const proto::Evidence::Access& access : result.evidence().accesses()) {
    if (access.kind() == proto::Evidence::Access::READ) outcome.reads.emplace(access.path(), access.program());
  }
  for (const std::string& path : variation.files_wanted) {
    outcome.files[path] = (*result.mutable_read_files())[path];
    result.mutable_read_files()->erase(path);
  }
  if (const absl::StatusOr<double> reward = ReadReward(task_, result); reward.ok()) outcome.reward = *reward;
  return outcome;
}

absl::StatusOr<const Controls::Control*> Controls::Get(Agent agent) {
  const std::lock_guard lock(mutex_);
  const bool solves = agent == Agent::kReference;
  if (solves && task_.solution().empty()) return nullptr;
  if (!controls_.contains(agent)) {
    std::vector<proto::Call> calls;
    if (solves) calls.push_back(ShellCall(task_.solution()));
    proto::Job job = job_;
    if (solves) job.mutable_agent()->set_kind("oracle");
    ASSIGN_OR_RETURN(Rollout rollout, lab_.Attempt(job, task_, calls, ""));
    std::optional<Control>& control = controls_[agent];
    if (rollout.reward() && (!solves || *rollout.reward() > 0)) {
      const Retrial retrial(lab_, job_, task_, rollout);
      control.emplace(std::move(rollout), retrial);
    }
  }
  const std::optional<Control>& control = controls_[agent];
  return control ? &*control : nullptr;
}

absl::StatusOr<std::optional<Retried>> Controls::Run(Agent agent, const std::string& experiment,
                                                     const Variation& variation) {
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(const Control* control, Get(agent));
  if (control == nullptr) return std::nullopt;
  const std::pair key(agent, experiment);
  if (!outcomes_.contains(key)) {
    ASSIGN_OR_RETURN(Retried outcome, control->retrial.Run(variation));
    outcomes_[key] = std::move(outcome);
  }
  return outcomes_[key];
}

}  // namespace baton::audit
