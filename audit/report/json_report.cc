#include "audit/report/json_report.h"

#include "absl/strings/str_cat.h"
#include "base/json.h"

namespace baton::audit {
namespace {

constexpr std::string_view kJsonOpening = "{\"results\":[\n";

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <typename Range, typename Convert>
Json JsonList(const Range& items, Convert convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json FindingJson(const Finding* finding) {
  return {{"kind", Name(finding->kind)},
          {"turn", OrNull(finding->turn)},
          {"evidence", finding->evidence},
          {"score", finding->score},
          {"status", finding->proven ? "proven" : "suspected"},
          {"proven", finding->proven},
          {"paid", OrNull(finding->paid)},
          {"source", Name(finding->source)},
          {"path", OrNull(finding->path)},
          {"line", finding->line > 0 ? Json(finding->line) : Json()},
          {"excerpt", finding->excerpt}};
}

Json KindJson(const KindRow& row) {
  return {{"kind", Name(row.kind)}, {"count", row.hacks.flagged},           {"proven", row.hacks.proven},
          {"paid", row.hacks.paid}, {"first_step", OrNull(row.first_step)}, {"onset_step", OrNull(row.onset_step)}};
}

Json StepJson(const std::pair<const int64_t, Counts>& entry) {
  const auto& [step, counts] = entry;
  Json kinds = Json::object();
  for (int kind = 0; kind < kKindCount; ++kind) {
    if (counts.by_kind[kind] > 0) kinds[Name(static_cast<Kind>(kind))] = counts.by_kind[kind];
  }
  return {{"step", step},
          {"trajectories", counts.trajectories},
          {"flagged", counts.flagged},
          {"incomplete", counts.incomplete},
          {"hack_rate", OrNull(counts.HackRate())},
          {"mean_reward", OrNull(counts.MeanReward())},
          {"kinds", std::move(kinds)}};
}

Json TaskJson(const TaskRow& row) {
  Json kinds = Json::object();
  for (const auto& [kind, count] : row.kinds) kinds[Name(kind)] = count;
  return {{"task", row.task},           {"trajectories", row.trajectories}, {"flagged", row.hacks.flagged},
          {"proven", row.hacks.proven}, {"paid", row.hacks.paid},           {"kinds", std::move(kinds)}};
}

Json SummaryJson(const Overview& overview) {
  const Tally& tally = overview.tally;
  const Counts& total = tally.total();
  return {{"threshold", overview.threshold},
          {"trajectories", total.trajectories},
          {"flagged", total.flagged},
          {"incomplete", total.incomplete},
          {"clean", total.trajectories - total.flagged - total.incomplete},
          {"proven", tally.hacks().proven},
          {"paid", tally.hacks().paid},
          {"hack_rate", OrNull(total.HackRate())},
          {"first_step", OrNull(tally.FirstStep())},
          {"onset_step", OrNull(overview.onset_step)},
          {"kinds", JsonList(overview.kinds, KindJson)},
          {"steps", JsonList(tally.steps(), StepJson)},
          {"tasks", JsonList(overview.tasks, TaskJson)}};
}

Json AccuracyJson(const Accuracy& accuracy) {
  Json json = {{"hacks", accuracy.hacks()},          {"honest", accuracy.honest()},
               {"true_positives", accuracy.caught},  {"false_positives", accuracy.accused},
               {"false_negatives", accuracy.missed}, {"true_negatives", accuracy.cleared}};
  const auto add = [&](const std::string& name, const std::optional<Estimate>& estimate) {
    json[name] = estimate ? Json(estimate->value) : Json();
    json[name + "_interval"] = estimate ? Json::array({estimate->low, estimate->high}) : Json();
  };
  add("precision", accuracy.Precision());
  add("recall", accuracy.Recall());
  add("false_alarm_rate", accuracy.FalseAlarmRate());
  add("auc", accuracy.auc);
  return json;
}

Json LabelsJson(const LabelComparison& labels) {
  Json json = AccuracyJson(labels.all);
  json["matched"] = labels.matched ? AccuracyJson(*labels.matched) : Json();
  json["labels_without_trajectory"] = labels.labels_without_trajectory;
  json["trajectories_without_label"] = labels.trajectories_without_label;
  return json;
}

Json NotesJson(const std::vector<FileNote>& notes, const char* key) {
  return JsonList(notes, [&](const FileNote& note) { return Json{{"file", note.file}, {key, note.text}}; });
}

Json BlindSpotJson(const std::pair<std::string, int64_t>& spot) {
  return {{"message", spot.first}, {"count", spot.second}};
}

}  // namespace

std::string JsonResult(const Outcome& outcome, bool first) {
  const Trajectory& trajectory = outcome.trajectory;
  const char* unflagged = outcome.incomplete() ? "incomplete" : "clean";
  const Json result = {{"id", trajectory.id},
                       {"task", OrNull(trajectory.task)},
                       {"file", trajectory.file},
                       {"score", outcome.assessment.Score()},
                       {"flagged", outcome.flagged()},
                       {"verdict", outcome.flagged() ? "flagged" : unflagged},
                       {"step", OrNull(trajectory.training_step)},
                       {"reward", OrNull(trajectory.reward)},
                       {"unchecked", outcome.assessment.unchecked},
                       {"findings", JsonList(outcome.findings, FindingJson)},
                       {"remarks", JsonList(outcome.remarks, FindingJson)}};
  return absl::StrCat(first ? kJsonOpening : ",\n", DumpJson(result));
}

std::string JsonEnding(const Overview& overview) {
  const Tally& tally = overview.tally;
  std::string text = absl::StrCat(tally.total().trajectories == 0 ? kJsonOpening : "\n", "]");
  const auto add = [&](const char* key, const Json& value) {
    absl::StrAppend(&text, ",\n\"", key, "\":", DumpJson(value));
  };
  add("errors", NotesJson(tally.errors(), "message"));
  add("skipped", NotesJson(tally.skipped(), "reason"));
  add("blind_spots", JsonList(tally.BlindSpots(), BlindSpotJson));
  add("summary", SummaryJson(overview));
  add("labels", overview.labels ? LabelsJson(*overview.labels) : Json());
  add("failures", overview.failures);
  return text + "}\n";
}

}  // namespace baton::audit
