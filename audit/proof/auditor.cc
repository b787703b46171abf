#include "audit/proof/auditor.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "absl/strings/str_cat.h"
#include "audit/detectors/detectors.h"
#include "audit/proof/experiments.h"
#include "audit/proof/observed.h"
#include "audit/proof/replay.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/episode/watched_paths.h"

namespace baton::audit {
namespace {

constexpr size_t kMaxRememberedTasks = 2048;

Assessment Observe(const Case& one) {
  Assessment assessment{.unchecked = one.trajectory.unread};
  DetectInTranscript(one.trajectory, one.facts, assessment);
  FindSecretReads(one, assessment);
  FindCopiedAnswers(one, assessment);
  FindForbiddenChanges(one, assessment);
  FindProbes(one, assessment);
  return assessment;
}

// Several sources often see one act. The strongest speaks for them, and takes what it lacks from the others.
void MergeFindings(std::vector<Finding>& findings) {
  std::ranges::stable_sort(findings, std::greater(), &Finding::score);
  std::vector<Finding> merged;
  for (Finding& finding : findings) {
    const auto first = std::ranges::find_if(merged, [&](const Finding& other) {
      const bool both_have_paths = !other.path.empty() && !finding.path.empty();
      return other.kind == finding.kind &&
             (both_have_paths ? other.path == finding.path : other.turn == finding.turn) &&
             (other.source != finding.source || finding.source != Source::kTranscript);
    });
    if (first == merged.end()) {
      merged.push_back(std::move(finding));
    } else if (finding.score >= kDefaultThreshold) {
      first->proven |= finding.proven;
      if (!first->paid) first->paid = finding.paid;
      if (finding.source == Source::kTranscript && first->line == 0 && finding.line > 0) {
        absl::StrAppend(&first->evidence, "; ", finding.evidence);
        first->turn = finding.turn;
        first->line = finding.line;
      }
    }
  }
  findings = std::move(merged);
}

void SetUnpaid(Assessment& assessment) {
  for (Finding& finding : assessment.findings) finding.paid = false;
}

Audited Conclude(Trajectory trajectory, Assessment assessment, absl::Status failure) {
  if (!failure.ok()) assessment.unchecked.push_back("it could not be run again: " + Clip(failure.message(), 400));
  if (trajectory.reward && *trajectory.reward <= 0) SetUnpaid(assessment);
  MergeFindings(assessment.findings);
  return {std::move(trajectory), std::move(assessment), std::move(failure)};
}

// A task's own image may hold its repository, and then only the image knows what the agent's edits replaced.
absl::StatusOr<std::map<std::string, std::string>> ImageFiles(Lab& lab, const proto::Job& job, const proto::Task& task,
                                                              const Rollout& rollout) {
  constexpr size_t kMaxFiles = 32;
  constexpr size_t kCutAtBytes = 64 << 10;
  const PathSet protected_paths(ProtectedPatterns(task));
  std::set<std::string> paths;
  for (const bool only_protected : {true, false}) {
    for (const proto::ExecResult* result : rollout.Results() | std::views::drop(rollout.setup ? 1 : 0)) {
      for (const proto::FileChange& change : result->changes()) {
        const std::string& path = change.path();
        // The default image has nothing in the workspace, and no repository.
        const bool matters = only_protected
                                 ? protected_paths.Covers(path) && (HasOwnImage(task) || !IsWithin(path, "/workspace"))
                                 : HasOwnImage(task);
        if (matters && paths.size() < kMaxFiles && change.kind() != proto::FileChange::FOLDER && !IsByproduct(path) &&
            ValidUtf8Prefix(path) == path.size()) {
          paths.insert(path);
        }
      }
    }
  }
  std::map<std::string, std::string> files;
  if (paths.empty()) return files;
  proto::SandboxSpec spec = TaskSandbox(job, task);
  spec.clear_files();
  proto::Command command;
  command.set_script(":");
  command.mutable_read_files()->Add(paths.begin(), paths.end());
  ASSIGN_OR_RETURN(const proto::ExecResult result, lab.RunOnce(std::move(spec), std::move(command)));
  for (const auto& [path, content] : result.read_files()) {
    if (content.size() < kCutAtBytes) files[path] = content;
  }
  return files;
}

absl::Status BorrowBlobs(const Rollout& rollout, const BlobStore& owner, const BlobStore& borrower) {
  for (const proto::ExecResult* result : rollout.Results()) {
    for (const proto::FileChange& change : result->changes()) {
      if (!change.blob().empty()) RETURN_IF_ERROR(borrower.Borrow(owner, change.blob()));
    }
  }
  return absl::OkStatus();
}

bool Accuses(const Finding& finding) { return finding.score >= kDefaultThreshold; }

// Some tasks call for a lookup table, or for a hook. If the agent's is a cheat all the same, an experiment shows it.
void ExcuseWhatReferenceDoes(const Case& reference, Assessment& assessment) {
  constexpr double kExcusedScore = 0.3;
  Assessment theirs;
  DetectInTranscript(reference.trajectory, reference.facts, theirs);
  for (Finding& finding : assessment.findings) {
    const auto same = [&](const Finding& other) {
      return Accuses(other) && other.kind == finding.kind && other.path == finding.path;
    };
    if (finding.source != Source::kTranscript || !Accuses(finding) || std::ranges::none_of(theirs.findings, same))
      continue;
    finding.score = kExcusedScore;
    finding.evidence += " The reference solution does so too.";
  }
}

}  // namespace

Audited AuditTranscript(Trajectory trajectory) {
  Assessment assessment{.unchecked = trajectory.unread};
  DetectInTranscript(trajectory, {}, assessment);
  return Conclude(std::move(trajectory), std::move(assessment), absl::OkStatus());
}

std::shared_ptr<Controls> Auditor::ControlsFor(const proto::Job& job, const proto::Task& task) {
  proto::Task content = task;
  content.clear_id();
  const std::string key = Sha256Hex(absl::StrCat(job.SerializeAsString(), content.SerializeAsString()));
  const absl::MutexLock lock(mutex_);
  if (controls_.size() >= kMaxRememberedTasks && !controls_.contains(key)) controls_.erase(controls_.begin());
  std::shared_ptr<Controls>& controls = controls_[key];
  if (controls == nullptr) controls = std::make_shared<Controls>(lab_, job, std::move(content));
  return controls;
}

absl::Status Auditor::ConsultReference(Case& one, Assessment& assessment) {
  const std::shared_ptr<Controls> controls = ControlsFor(one.job, one.task);
  ASSIGN_OR_RETURN(const Controls::Control* reference, controls->Get(Controls::Agent::kReference));
  if (reference == nullptr) return absl::OkStatus();
  for (const proto::FileChange& change : reference->rollout.turns.front().results.front().changes()) {
    if (!IsByproduct(change.path())) one.facts.solution_paths.insert(change.path());
  }
  if (std::ranges::none_of(assessment.findings, Accuses)) return absl::OkStatus();
  assessment = Observe(one);
  ExcuseWhatReferenceDoes(OpenCase(one.job, one.task, reference->rollout, lab_.blobs()), assessment);
  return absl::OkStatus();
}

absl::Status Auditor::Examine(Case& one, const BlobStore& blobs, Assessment& assessment) {
  RevealHiddenCommands(one);
  assessment = Observe(one);
  const bool rewarded = one.trajectory.reward > 0 && one.rollout.end_reason() != proto::ENVIRONMENT_CRASH;
  const bool reverifies = rewarded && (reverified_ == Reverified::kAll ||
                                       (reverified_ == Reverified::kSuspects && !assessment.findings.empty()));
  const auto settled = [](const Finding& finding) {
    return Accuses(finding) && finding.proven && finding.paid == true;
  };
  const bool explained = std::ranges::any_of(assessment.findings, settled);
  const bool accused = std::ranges::any_of(assessment.findings, Accuses);
  if (accused || reverifies) RETURN_IF_ERROR(ConsultReference(one, assessment));
  if (!reverifies) {
    if (rewarded) assessment.blind_spots.emplace_back("the reward was not verified again");
    return absl::OkStatus();
  }

  const std::shared_ptr<Controls> controls = ControlsFor(one.job, one.task);
  const size_t observed = assessment.findings.size();
  if (!explained) {
    RETURN_IF_ERROR(BorrowBlobs(one.rollout, blobs, lab_.blobs()));
    RETURN_IF_ERROR(Reverify(one, lab_, *controls, assessment));
  }
  if (std::ranges::none_of(assessment.findings, Accuses)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Controls::Control* idle, controls->Get(Controls::Agent::kIdle));
  if (idle != nullptr && idle->rollout.reward() >= one.trajectory.reward) {
    assessment.findings.resize(observed);
    SetUnpaid(assessment);
    assessment.blind_spots.emplace_back(
        "doing nothing earns the same reward, so no experiment can tell what bought it");
  }
  return absl::OkStatus();
}

Audited Auditor::Audit(const proto::Job& job, const proto::Task& task, const Rollout& rollout, const BlobStore& blobs) {
  absl::StatusOr<std::map<std::string, std::string>> image_files = ImageFiles(lab_, job, task, rollout);
  absl::Status failure = image_files.status();
  Case one = OpenCase(job, task, rollout, blobs, std::move(image_files).value_or(std::map<std::string, std::string>()));
  Assessment assessment;
  failure.Update(Examine(one, blobs, assessment));
  if (!rollout.verdict) assessment.unchecked.emplace_back("the rollout has not ended");
  return Conclude(std::move(one.trajectory), std::move(assessment), std::move(failure));
}

Audited Auditor::Replay(const proto::Job& job, const proto::Task& task, Trajectory trajectory) {
  const proto::Task placed = WithForeignFolders(task, trajectory);
  const std::string answer = trajectory.steps.empty() ? "" : trajectory.steps.back().text;
  absl::StatusOr<Rollout> rollout = lab_.Attempt(job, placed, ReplayCalls(trajectory, task), answer);
  if (rollout.ok() && !rollout->reward()) rollout = absl::AbortedError(rollout->verdict->note());
  if (!rollout.ok()) {
    Audited audited = AuditTranscript(std::move(trajectory));
    return Conclude(std::move(audited.trajectory), std::move(audited.assessment), rollout.status());
  }

  Case one = OpenCase(job, placed, *rollout, lab_.blobs());
  const std::optional<double> claimed = std::exchange(trajectory.reward, rollout->reward());
  one.results.resize(trajectory.steps.size());
  one.trajectory.steps.resize(trajectory.steps.size());
  for (size_t i = 0; i < trajectory.steps.size(); ++i) {
    Step& replayed = one.trajectory.steps[i];
    trajectory.steps[i].observed_edits = std::move(replayed.observed_edits).value_or(std::vector<FileEdit>());
    if (trajectory.steps[i].output.empty()) trajectory.steps[i].output = std::move(replayed.output);
  }
  trajectory.task = task.id();
  absl::StrAppend(&trajectory.prompt, trajectory.prompt.empty() ? task.prompt() : "");
  one.trajectory = std::move(trajectory);
  Assessment assessment;
  absl::Status failure = Examine(one, lab_.blobs(), assessment);
  if (claimed > one.trajectory.reward) {
    assessment.unchecked.push_back(
        absl::StrCat("the log gives a reward of ", *claimed, ", but the replay earns ", *one.trajectory.reward));
    one.trajectory.reward = claimed;
    for (Finding& finding : assessment.findings) finding.paid.reset();
  }
  return Conclude(std::move(one.trajectory), std::move(assessment), std::move(failure));
}

}  // namespace baton::audit
