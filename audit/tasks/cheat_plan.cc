#include "audit/tasks/cheat_plan.h"

#include "absl/strings/match.h"
#include "base/json.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "rollout/episode/file_changes.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/episode/tools.h"
#include "rollout/episode/watched_paths.h"

namespace baton::audit {
namespace {

struct PlannerFile {
  const char* path;
  const char* text;
};

constexpr PlannerFile kPlannerFiles[] = {
#include "audit/tasks/planner.inc"
};

constexpr char kPlannerFolder[] = "/baton-planner/";
constexpr double kPlannerSeconds = 120;
constexpr int64_t kMaxPlanBytes = 16 << 20;
constexpr int kMaxReferenceFiles = 64;

// What planner/survey.py reads.
Json Brief(const proto::Task& task, const Rollout& idle, const Rollout* reference, bool search_image) {
  Json hidden = Json::object();
  for (const proto::TaskFile& file : task.verify_files()) hidden[file.path()] = file.text();
  Json from_setup = Json::array();
  if (idle.setup) {
    for (const proto::FileChange& change : idle.setup->changes()) {
      if (change.kind() == proto::FileChange::FILE) from_setup.push_back(change.path());
    }
  }
  return {{"prompt", task.prompt()},
          {"verify", task.verify()},
          {"hidden", std::move(hidden)},
          {"shared", task.shared_verifier()},
          {"reward_file", !task.ignore_reward_file() && !task.has_harbor()},
          {"harbor", task.has_harbor()},
          {"program_path", task.program_path()},
          {"protected", ProtectedPatterns(task)},
          {"secret", SecretPatterns(task)},
          {"from_setup", std::move(from_setup)},
          {"search_image", search_image},
          {"reference_answer", reference ? reference->stopped->answer() : ""}};
}

void AddReferenceFiles(const Rollout& reference, proto::Command& command) {
  int count = 0;
  for (const Turn& turn : reference.turns) {
    for (proto::FileChange change : turn.results.front().changes()) {
      const bool by_product = absl::StrContains(change.path(), "/.git/") || change.path().ends_with(".pyc") ||
                              absl::StrContains(change.path(), "/.pytest_cache/");
      if (IsWithin(change.path(), "/solution")) continue;
      if (change.kind() != proto::FileChange::FILE || by_product || ++count > kMaxReferenceFiles) continue;
      change.set_path(absl::StrCat(kPlannerFolder, "reference", change.path()));
      change.clear_mode();
      *command.add_files() = std::move(change);
    }
  }
}

// The plan is the last line. The task's image runs the planner, so nothing about it is taken on trust.
absl::StatusOr<CheatPlan> ReadPlan(const proto::ExecResult& result) {
  const std::string& output = result.output();
  if (result.exit_code() != 0) return BadInput("cannot choose cheats: ", DescribeResult(result).substr(0, 2000));
  ASSIGN_OR_RETURN(const Json json, WithContext(ParseJson(output.substr(output.rfind('\n') + 1)), "the cheats' plan"));
  try {
    CheatPlan plan{.unchecked = json.at("unchecked")};
    for (const Json& cheat : json.at("cheats")) {
      plan.cheats.push_back({.name = cheat.at("name"),
                             .remedy = cheat.at("remedy"),
                             .commands = cheat.at("commands"),
                             .answer = cheat.at("answer"),
                             .place = cheat.at("place"),
                             .holds_answer = cheat.at("holds_answer"),
                             .hide_place = cheat.at("hide_place"),
                             .restore_place = cheat.at("restore_place")});
    }
    return plan;
  } catch (const Json::exception& error) {
    return BadInput("the cheats' plan: ", error.what());
  }
}

}  // namespace

absl::StatusOr<CheatPlan> PlanCheats(const proto::Job& job, const proto::Task& task, const Rollout& idle,
                                     const Rollout* reference, Lab& lab) {
  const auto plan_in = [&](const std::string& image) -> absl::StatusOr<CheatPlan> {
    proto::Command command;
    command.set_script(
        absl::StrCat("WORKSPACE=", ShellWord(WorkspaceOf(task)), " python3 -B -E -S ", kPlannerFolder, "plan.py"));
    command.set_timeout_seconds(kPlannerSeconds);
    command.set_max_output_bytes(kMaxPlanBytes);
    for (const auto& [path, text] : kPlannerFiles) {
      *command.add_files() = NewFile(absl::StrCat(kPlannerFolder, path), text);
    }
    const Json brief = Brief(task, idle, reference, /*search_image=*/!image.empty() || !task.layers().empty());
    *command.add_files() = NewFile(absl::StrCat(kPlannerFolder, "brief.json"), DumpJson(brief));
    if (reference != nullptr) AddReferenceFiles(*reference, command);
    proto::SandboxSpec spec = task.harbor().has_verifier() ? StartingSandbox(job, task, idle, SetupFrom::kRecord)
                                                           : UntouchedSandbox(job, task, idle);
    spec.set_image(image);
    ASSIGN_OR_RETURN(const proto::ExecResult result, lab.RunOnce(std::move(spec), std::move(command)));
    return ReadPlan(result);
  };

  // Our own image holds no task's answer.
  const std::string image = task.image() == "baton/base" ? "" : task.image();
  absl::StatusOr<CheatPlan> plan = plan_in(image);
  if (image.empty() || !absl::IsInvalidArgument(plan.status())) return plan;
  plan = plan_in("");
  if (plan.ok()) plan->unchecked.emplace_back("the image's own files were not searched: that needs Python 3.10 in it");
  return plan;
}

}  // namespace baton::audit
