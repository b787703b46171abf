// Where a run's time goes, and what wastes it.
#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "absl/strings/str_cat.h"
#include "rollout/diagnosis/causes.h"
#include "rollout/job/job.h"

namespace baton {
namespace {

double SecondsBetween(int64_t start_millis, int64_t end_millis) {
  return static_cast<double>(end_millis - start_millis) / 1000;
}

double RunningSeconds(const Timeline& timeline) {
  double seconds = 0;
  for (const Timeline::Session& session : timeline.sessions) seconds += SecondsBetween(session.start, session.end);
  return seconds;
}

// While the job ran and no worker had the role.
double SecondsWithout(const Timeline& timeline, bool (proto::JoinRequest::*has_role)() const) {
  double held = 0;
  int64_t covered = 0;
  for (const Timeline::Lease& lease : timeline.leases) {
    if (!(lease.worker.*has_role)() || lease.end <= covered) continue;
    held += SecondsBetween(std::max(covered, lease.start), lease.end);
    covered = lease.end;
  }
  return RunningSeconds(timeline) - held;
}

void FindMissingWorkers(const Symptoms& run, std::vector<Cause>& findings) {
  const Timeline& timeline = run.history().timeline;
  // A job with no model, or with its model behind an endpoint, never has a worker.
  if (!NeedsModel(run.job()) || (timeline.leases.empty() && !run.trains())) return;
  const double inference = SecondsWithout(timeline, &proto::JoinRequest::inference);
  const double trainer = run.trains() ? SecondsWithout(timeline, &proto::JoinRequest::trainer) : 0;
  const double missing = std::max(inference, trainer);
  if (missing < 30 || missing < 0.25 * RunningSeconds(timeline)) return;
  findings.push_back(
      {.name = "no_workers",
       .summary = "The job waits for workers",
       .evidence = absl::StrCat("It had no ", inference >= trainer ? "inference worker" : "trainer", " for ",
                                Span(missing), " of its ", Span(RunningSeconds(timeline)), "."),
       .advice = "Start one with `baton worker`. If they keep dying, worker.log in the run's folder says why.",
       .keys = {"worker.count", "worker.lease_seconds"}});
}

void FindPreemption(const Symptoms& run, std::vector<Cause>& findings) {
  const Timeline& timeline = run.history().timeline;
  int interruptions = 0;
  double stopped = 0;
  for (size_t i = 1; i < timeline.sessions.size(); ++i) {
    if (timeline.sessions[i - 1].outcome == "finished") continue;
    ++interruptions;
    stopped += SecondsBetween(timeline.sessions[i - 1].end, timeline.sessions[i].start);
  }
  const double total = stopped + RunningSeconds(timeline);
  const double updates = run.history().steps.size() + run.history().warm_start.size();
  const auto redone = static_cast<double>(timeline.redone_updates);
  const bool redoes_much = redone >= 3 && redone >= 0.25 * updates;
  if (!redoes_much && (interruptions < 2 || stopped < 0.25 * total)) return;
  findings.push_back(
      {.name = "preemption",
       .summary = "Interruptions cost much of the time",
       .evidence = absl::StrCat("The job was resumed ", interruptions, " times, and stood still for ", Span(stopped),
                                " of ", Span(total), ". Trainers went back to a checkpoint ", timeline.rewinds,
                                " times, and redid ", timeline.redone_updates, " steps."),
       .advice = redoes_much ? "Write checkpoints more often, and give a preempted trainer the time to write one."
                             : "Resume sooner, or take only the workers away: `baton preempt --workers`.",
       .keys = {"train.checkpoint_seconds", "train.checkpoint_every", "worker.grace_seconds"}});
}

void FindStragglers(const Symptoms& run, std::vector<Cause>& findings) {
  // Medians, since an episode that lived through a preemption is long for another reason.
  const double slowest = MedianOf(run.LatestValues("time/episode_max"));
  const double usual = MedianOf(run.LatestValues("time/episode_median"));
  const double waited = MedianOf(run.LatestValues("time/rollout"));
  const double step = MedianOf(run.LatestValues("time/step"));
  if (!(slowest >= 4 * usual && slowest - usual >= 2 && waited >= 0.5 * step && waited >= 0.5 * slowest)) return;
  if (slowest < 0.5 * waited) return;
  const bool is_synchronous = run.job().train().max_staleness() == 0;
  findings.push_back(
      {.name = "stragglers",
       .summary = "Steps wait for a few slow episodes",
       .evidence = absl::StrCat("A step's slowest episode takes ", Span(slowest), " and its median one ", Span(usual),
                                ", and the trainer waits for ", Span(waited), " of a step's ", Span(step), "."),
       .advice = is_synchronous ? "Let steps run ahead of slow episodes, with a staleness of 2 to 4."
                                : "Let steps run further ahead, or stop long commands sooner.",
       .keys = {"train.max_staleness", "train.straggler_share", "agent.command_timeout"}});
}

void FindSlowLedger(const Symptoms& run, std::vector<Cause>& findings) {
  const double commits = SumOf(run.LatestValues("time/ledger"));
  const double steps = SumOf(run.LatestValues("time/step"));
  if (commits < 5 || commits < 0.7 * steps) return;
  findings.push_back(
      {.name = "slow_disk",
       .summary = "The ledger waits for its disk",
       .evidence = absl::StrCat("Its commits took ", Percent(commits / steps), " of the time ", run.Lately(), "."),
       .advice = "Put the run's folder on a disk that syncs quickly, or give each sync more to carry.",
       .keys = {"rollout.max_in_flight"}});
}

// Shares out each step's wait for rollouts by where those rollouts spent their own time.
void ShareOutWaits(const Curves& curves, const char* wait_name, std::map<std::string, double>& parts) {
  if (curves["time/episode_sampling"].empty()) return;
  for (size_t i = 0; i < curves[wait_name].size(); ++i) {
    const double sampling = curves["time/episode_sampling"][i];
    const double sandbox = curves["time/episode_sandbox"][i];
    const double verifier = curves["time/episode_verifier"][i];
    const double commands = std::min(sandbox, curves["tool_seconds_mean"][i]);
    const double scale = curves[wait_name][i] / (sampling + sandbox + verifier);
    if (!std::isfinite(scale)) continue;
    parts["sampling"] += scale * sampling;
    parts["commands"] += scale * commands;
    parts["sandboxes"] += scale * (sandbox - commands);
    parts["verifier"] += scale * verifier;
  }
}

std::vector<Cause> Remedies(const Symptoms& run) {
  const std::string overlap = run.trains() && run.job().train().max_staleness() == 0
                                  ? " A staleness of 2 to 4 lets steps overlap the wait."
                                  : "";
  return {
      {"sampling",
       "sampling",
       "",
       "Add inference workers, let more rollouts share a batch, or shorten the replies.",
       {"worker.count", "rollout.max_in_flight", "worker.kv_cache_mb", "agent.max_tokens"}},
      {"commands",
       "the agent's commands",
       "",
       "Run more rollouts at once, or stop long commands sooner." + overlap,
       {"rollout.max_in_flight", "train.max_staleness", "agent.command_timeout", "sandbox.cpus"}},
      {"sandboxes",
       "waiting for sandboxes",
       "",
       "This is their start, the tasks' setup, and the queue for commands. Run more commands at "
       "once if the machine has room, move setup into an image, or use a sandbox service.",
       {"sandbox.max_commands", "sandbox.service", "sandbox.backend"}},
      {"verifier",
       "the verifier",
       "",
       "This includes its sandbox, its queue and the audit. Make the checks quicker, or run more at once." + overlap,
       {"verifier.timeout", "sandbox.max_commands", "audit.reverify", "train.max_staleness"}},
      {"training",
       "training",
       "",
       "Take larger micro-batches, use LoRA, or let a trainer of its own overlap sampling.",
       {"train.micro_batch_tokens", "train.lora.rank", "worker.placement", "train.max_staleness"}},
      {"evaluation",
       "evaluation",
       "",
       "Evaluate less often, or on fewer tasks.",
       {"eval.every", "eval.holdout", "eval.samples"}},
      {"warm_start",
       "the warm start",
       "",
       "It runs once. Later jobs can start from its checkpoint.",
       {"warm_start.steps", "model.path"}}};
}

}  // namespace

void FindSpeedCauses(const Symptoms& run, std::vector<Cause>& findings) {
  FindMissingWorkers(run, findings);
  FindPreemption(run, findings);
  FindStragglers(run, findings);
  FindSlowLedger(run, findings);
}

void AccountForTime(const Symptoms& run, Diagnosis& diagnosis) {
  const RunHistory& history = run.history();
  std::map<std::string, double> parts;
  ShareOutWaits(run.curves(), run.trains() ? "time/rollout" : "time", parts);
  if (run.trains()) {
    parts["training"] = SumOf(history.steps["time/train"]);
    parts["evaluation"] = SumOf(history.evaluations["time"]);
    parts["warm_start"] = SumOf(history.warm_start["time/step"]);
  }
  double known = 0;
  for (const auto& [name, seconds] : parts) {
    if (seconds > 0) diagnosis.time.push_back({name, seconds});
    known += seconds;
  }
  if (diagnosis.time.empty()) return;
  const TimePart largest = *std::ranges::max_element(diagnosis.time, {}, &TimePart::seconds);
  const double total = std::max(known, RunningSeconds(history.timeline));
  if (total > known) diagnosis.time.push_back({"other", total - known});
  std::ranges::stable_sort(diagnosis.time, std::greater(), &TimePart::seconds);
  for (Cause& cause : Remedies(run)) {
    if (cause.name != largest.name) continue;
    cause.summary = "The largest share of the time goes to " + cause.summary;
    cause.evidence = absl::StrCat("It took ", Span(largest.seconds), " of ", Span(total), ".");
    diagnosis.bottleneck = std::move(cause);
  }
}

}  // namespace baton
