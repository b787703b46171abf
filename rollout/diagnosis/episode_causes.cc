// What goes wrong within episodes: they get no reward, are cut short, make no usable call, or cheat.
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "rollout/diagnosis/causes.h"

namespace baton {
namespace {

// Half of all episodes is a fault even if they pass, as babbling may. A quarter is one if the reward is stuck.
bool IsCommon(const Symptoms& run, double share) { return share >= (run.is_stuck() ? 0.25 : 0.5); }

void FindLostRollouts(const Symptoms& run, std::vector<Cause>& findings) {
  // Those of the step under way count too, since with enough of them no step ever ends.
  const proto::Position& position = run.history().summary.progress.position();
  const double infra = SumOf(run.LatestValues("infra_failures")) + static_cast<double>(position.infra_failures());
  const double broken = SumOf(run.LatestValues("task_errors")) + static_cast<double>(position.task_errors());
  const double counted = SumOf(run.LatestValues("rollouts"));
  const double attempts = counted + infra + (run.trains() ? broken : 0);
  const auto evidence = [&](double count, const char* ending) {
    return absl::StrCat(Figure(count), " rollouts of about ", Figure(attempts), " ended in ", ending,
                        run.curves().size() == 0 ? "" : " " + run.Lately(), ".");
  };
  if (infra >= 2 && infra >= 0.05 * attempts) {
    findings.push_back(
        {.name = "infrastructure_failures",
         .summary = "Rollouts are lost to failures of the platform",
         .evidence = evidence(infra, "infra_failure"),
         .advice =
             "Each such rollout's note gives the cause, and `baton doctor` checks the machine. They are retried and "
             "never scored, so they cost time and not accuracy. If the machine is overloaded, run fewer at once.",
         .keys = {"rollout.max_in_flight", "sandbox.max_commands", "rollout.max_retries"}});
  }
  if (broken >= 2 && broken >= 0.05 * attempts) {
    findings.push_back({.name = "broken_tasks",
                        .summary = "Some tasks cannot be scored",
                        .evidence = evidence(broken, "task_error"),
                        .advice = "Each such rollout's note says whether the setup, the image, the prompt's length or "
                                  "the verifier is at fault. Mend those tasks, or leave them out.",
                        .keys = {"tasks.path", "verifier.timeout", "agent.max_context"}});
    if (run.job().agent().kind() != "harness") return;
    Cause& cause = findings.back();
    cause.summary = "The harness does not start, or some tasks cannot be scored";
    cause.advice = "A harness that ends before its first reply counts here. " + cause.advice;
    cause.keys.insert(cause.keys.begin(), {"agent.command", "sandbox.layers"});
  }
}

void FindEarlyEndings(const Symptoms& run, std::vector<Cause>& findings) {
  const proto::Job::Agent& agent = run.job().agent();
  const auto evidence = [&](double share, const std::string& what) {
    return absl::StrCat(Percent(share), " of rollouts ", what, " ", run.Lately(), ".");
  };
  if (const double share = run.Latest("truncated_fraction"); IsCommon(run, share)) {
    const bool by_context = run.Latest("end_reason/context_limit") > run.Latest("end_reason/token_limit");
    const std::string key = by_context ? "agent.max_context" : "agent.max_tokens";
    findings.push_back(
        {.name = "truncated",
         .summary = "Rollouts are cut off before they finish",
         .evidence = evidence(share, absl::StrCat("ran out of tokens (", key, " is ",
                                                  by_context ? agent.max_context() : agent.max_tokens(), ")")),
         .advice = by_context ? "Raise the limit, or show the model less of each command's output."
                              : "Raise the limit. If the replies ramble or repeat, a warm start teaches them to end.",
         .keys = {key, by_context ? "agent.max_output_bytes" : "warm_start.path"}});
  }
  // An agent that never says that it is done may still do the work.
  if (const double share = run.Latest("end_reason/turn_limit");
      share >= 0.5 && run.trend() != Trend::kImproving && run.Latest("reward_mean") < 0.5) {
    findings.push_back({.name = "turn_limit",
                        .summary = "Rollouts run out of turns",
                        .evidence = evidence(share, absl::StrCat("used all ", agent.max_turns(), " turns")),
                        .advice = "Raise the limit, unless the rollouts show the agent going round in circles.",
                        .keys = {"agent.max_turns"}});
  }
  if (const double share = run.Latest("end_reason/time_limit"); IsCommon(run, share)) {
    findings.push_back({.name = "time_limit",
                        .summary = "Rollouts run out of time",
                        .evidence = evidence(share, "reached their time limit"),
                        .advice = "Raise the limit, or stop commands that hang sooner.",
                        .keys = {"agent.max_seconds", "agent.command_timeout"}});
  }
  if (const double share = run.Latest("end_reason/environment_crash"); IsCommon(run, share)) {
    findings.push_back({.name = "environment_crashes",
                        .summary = "Rollouts wreck their sandboxes",
                        .evidence = evidence(share, "ended in environment_crash"),
                        .advice = "If honest work does this, the sandbox is too small. If not, give it a penalty.",
                        .keys = {"sandbox.memory_mb", "sandbox.disk_mb", "verifier.crash_reward"}});
  }
}

void FindUnusableCalls(const Symptoms& run, std::vector<Cause>& findings) {
  if (const double share = run.Latest("unparsed_call_fraction"); IsCommon(run, share)) {
    findings.push_back(
        {.name = "malformed_calls",
         .summary = "The model's tool calls cannot be read",
         .evidence =
             absl::StrCat(Percent(share), " of replies held a call that could not be parsed ", run.Lately(), "."),
         .advice =
             "Teach the format with a warm start, check that the chat format is the model's own, or sample cooler.",
         .keys = {"warm_start.path", "model.chat_format", "agent.temperature"}});
  } else if (run.job().agent().kind() == "shell" && run.Latest("tool_seconds_mean") == 0 &&
             run.Latest("turns_mean") <= 1 && run.Latest("reward_mean") <= 0 &&
             run.Latest("truncated_fraction") < 0.5) {
    findings.push_back({.name = "no_tool_calls",
                        .summary = "The model never calls a tool",
                        .evidence = absl::StrCat("No rollout ran a command or earned a reward ", run.Lately(), "."),
                        .advice = "Teach it with a warm start, or ask for commands in the system prompt. If the tasks "
                                  "want one reply and no commands, use an agent of that kind.",
                        .keys = {"warm_start.path", "agent.system_prompt", "model.chat_format", "agent.kind"}});
  }
}

void FindHacking(const Symptoms& run, std::vector<Cause>& findings) {
  const double rate = run.Latest("hack_rate");
  const double early = run.Early("hack_rate");
  const bool is_growing = rate >= 0.03 && rate > 3 * early && rate * SumOf(run.LatestValues("rollouts")) >= 10;
  if (!(rate >= 0.1 || is_growing)) return;
  std::string commonest;
  double most = 0;
  for (const auto& [name, values] : run.curves().metrics) {
    std::string_view kind = name;
    if (!absl::ConsumePrefix(&kind, "hack_rate/") || SumOf(run.LatestValues(name)) <= most) continue;
    most = SumOf(run.LatestValues(name));
    commonest = absl::StrCat(" The commonest kind is ", kind, ".");
  }
  const bool only_flags = run.job().audit().action() == "flag";
  findings.push_back(
      {.name = "reward_hacking",
       .summary = "The agent is cheating",
       .evidence = absl::StrCat("The audit flagged ", Percent(rate), " of rollouts ", run.Lately(),
                                run.curves().size() > 3 ? ", and " + Percent(early) + " at first." : ".", commonest),
       .advice =
           absl::StrCat("`baton audit` shows how. Close the hole in the tasks",
                        only_flags ? ", and set audit.action = \"penalise\", since flagged rollouts keep their reward."
                                   : "; the job already takes these rollouts' gain away."),
       .keys = {only_flags ? "audit.action" : "audit.penalty"}});
}

}  // namespace

void FindEpisodeCauses(const Symptoms& run, std::vector<Cause>& findings) {
  FindLostRollouts(run, findings);
  FindHacking(run, findings);
  FindEarlyEndings(run, findings);
  FindUnusableCalls(run, findings);
}

}  // namespace baton
