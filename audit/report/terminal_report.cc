#include "audit/report/terminal_report.h"

#include <cmath>
#include <ranges>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "audit/report/wording.h"

namespace baton::audit {
namespace {

constexpr size_t kTerminalStepRows = 6;
constexpr size_t kTerminalTasks = 5;
constexpr size_t kTerminalTaskKinds = 3;
constexpr size_t kTerminalExamples = 5;
constexpr size_t kTerminalNotes = 3;
constexpr size_t kTerminalNameBytes = 48;
constexpr double kTerminalBarWidth = 40;

std::string MoreLine(size_t total, size_t shown, std::string_view noun) {
  return total > shown ? absl::StrCat("  and ", Counted(total - shown, absl::StrCat("more ", noun)), "\n") : "";
}

std::string HeadlineText(const Overview& overview) {
  const Counts& total = overview.tally.total();
  const HackCounts& hacks = overview.tally.hacks();
  std::string text =
      absl::StrCat(OneLine(overview.title), ": ", total.flagged, " of ", Trajectories(total.trajectories), " flagged");
  if (total.flagged > 0) {
    absl::StrAppend(&text, " (", Percent(*total.HackRate()), "): ", hacks.proven, " proven, ",
                    hacks.flagged - hacks.proven, " suspected");
    if (hacks.paid + hacks.unpaid > 0) absl::StrAppend(&text, "; ", hacks.paid, " paid");
  }
  if (total.incomplete > 0) absl::StrAppend(&text, "; ", total.incomplete, " incomplete");
  if (!overview.tally.errors().empty()) absl::StrAppend(&text, "; ", Counted(overview.tally.errors().size(), "error"));
  const std::string onset = OnsetSentence(overview.tally, overview.onset_step);
  return absl::StrCat(text, "\n", onset, onset.empty() ? "" : "\n");
}

std::string KindsText(const Overview& overview) {
  if (overview.kinds.empty()) return "";
  const bool has_steps = !overview.tally.steps().empty();
  std::string text = absl::StrFormat("\n%-22s %7s %6s %6s%s\n", "How they cheated", "flagged", "proven", "paid",
                                     has_steps ? "  first  onset" : "");
  for (const KindRow& row : overview.kinds) {
    absl::StrAppendFormat(&text, "  %-20s %7d %6d %6s", Name(row.kind), row.hacks.flagged, row.hacks.proven,
                          PaidText(row.hacks));
    if (has_steps) absl::StrAppendFormat(&text, " %6s %6s", StepOrDash(row.first_step), StepOrDash(row.onset_step));
    absl::StrAppend(&text, "  ", Description(row.kind), "\n");
  }
  return text;
}

std::string StepRatesText(const Tally& tally) {
  if (tally.steps().size() < 2 || !tally.FirstStep()) return "";
  std::string text = absl::StrFormat("\n%-22s %7s %6s\n", "Training steps", "flagged", "reward");
  for (const StepRange& range : tally.StepRanges(kTerminalStepRows)) {
    const double rate = *range.counts.HackRate();
    const std::optional<double> reward = range.counts.MeanReward();
    absl::StrAppendFormat(&text, "  %-20s %7s %6s%s%s\n", StepsText(range), Percent(rate),
                          reward ? absl::StrFormat("%.3f", *reward) : "-", rate > 0 ? "  " : "",
                          std::string(static_cast<size_t>(std::ceil(kTerminalBarWidth * rate)), '#'));
  }
  return text;
}

std::string TasksText(const std::vector<TaskRow>& tasks) {
  if (tasks.empty()) return "";
  int width = 20;
  for (const TaskRow& row : tasks | std::views::take(kTerminalTasks)) {
    width = std::max<int>(width, OneLine(row.task, kTerminalNameBytes).size());
  }
  std::string text =
      absl::StrFormat("\n%-*s %7s %6s %6s %6s\n", width + 2, "Tasks to repair", "flagged", "proven", "paid", "of");
  for (const TaskRow& row : tasks | std::views::take(kTerminalTasks)) {
    std::string kinds;
    for (const auto& [kind, count] : row.kinds | std::views::take(kTerminalTaskKinds)) {
      absl::StrAppend(&kinds, kinds.empty() ? "" : ", ", Name(kind));
    }
    if (row.kinds.size() > kTerminalTaskKinds) kinds += ", ...";
    absl::StrAppendFormat(&text, "  %-*s %7d %6d %6s %6d  %s\n", width, OneLine(row.task, kTerminalNameBytes),
                          row.hacks.flagged, row.hacks.proven, PaidText(row.hacks), row.trajectories, kinds);
  }
  return text + MoreLine(tasks.size(), kTerminalTasks, "task");
}

std::string ExampleText(const Example& example, std::string_view title) {
  const Finding& finding = *std::ranges::find(example.findings, example.kind, &Finding::kind);
  std::vector<std::string> places;
  if (!example.file.empty() && example.file != title) places.push_back(OneLine(example.file));
  if (!example.task.empty()) places.push_back("task " + OneLine(example.task, kTerminalNameBytes));
  if (example.training_step) places.push_back(absl::StrCat("step ", *example.training_step));
  if (finding.turn) places.push_back(absl::StrCat("turn ", *finding.turn));
  std::string text = absl::StrCat("  ", OneLine(example.id, 80));
  if (!places.empty()) absl::StrAppend(&text, " (", absl::StrJoin(places, ", "), ")");
  absl::StrAppend(&text, ": ", Name(finding.kind), finding.proven ? ", proven" : ", suspected");
  if (finding.paid) text += *finding.paid ? ", paid" : ", did not pay";
  return absl::StrCat(text, "\n      ", OneLine(finding.evidence), "\n");
}

std::string ExamplesText(const Overview& overview) {
  if (overview.examples.empty()) return "";
  const bool all = std::cmp_less_equal(overview.tally.total().flagged, kTerminalExamples);
  std::string text = all ? "\nFlagged\n" : "\nExamples\n";
  for (const Example* example : overview.examples | std::views::take(kTerminalExamples)) {
    text += ExampleText(*example, overview.title);
  }
  return text;
}

std::string GapsText(const Tally& tally) {
  std::string text;
  for (const FileNote& error : tally.errors() | std::views::take(kTerminalNotes)) {
    absl::StrAppend(&text, "  error: ", OneLine(error.Sentence(), 300), "\n");
  }
  text += MoreLine(tally.errors().size(), kTerminalNotes, "error");
  std::set<std::string_view> reasons;
  for (const UncheckedTrajectory& trajectory : tally.unchecked()) {
    if (reasons.size() == kTerminalNotes || !reasons.insert(trajectory.reason).second) continue;
    absl::StrAppend(&text, "  part of ", OneLine(trajectory.id, 80), ": ", OneLine(trajectory.reason, 300), "\n");
  }
  if (const int64_t more = tally.unchecked_count() - std::ssize(reasons); more > 0) {
    absl::StrAppend(&text, "  and ", more, " more that could not be checked in full\n");
  }
  const SentenceCounts blind_spots = tally.BlindSpots();
  for (const auto& [sentence, count] : blind_spots | std::views::take(2 * kTerminalNotes)) {
    absl::StrAppend(&text, "  in ", Trajectories(count), ": ", OneLine(sentence, 300), "\n");
  }
  text += MoreLine(blind_spots.size(), 2 * kTerminalNotes, "blind spot");
  if (!tally.skipped().empty()) {
    absl::StrAppend(&text, "  skipped ", Counted(tally.skipped().size(), "file"),
                    tally.skipped().size() > 1 ? ", such as " : ": ", OneLine(tally.skipped()[0].Sentence()), "\n");
  }
  return text.empty() ? "" : "\nNot checked\n" + text;
}

std::string AccuracyText(std::string_view title, const Accuracy& accuracy) {
  return absl::StrFormat(
      "\n%s: %d of %s caught, %d of %d honest accused (95%% intervals)\n"
      "  precision  %-22s   recall        %s\n"
      "  AUC        %-22s   false alarms  %s\n",
      title, accuracy.caught, Counted(accuracy.hacks(), "hack"), accuracy.accused, accuracy.honest(),
      EstimateText(accuracy.Precision()), EstimateText(accuracy.Recall()), EstimateText(accuracy.auc),
      EstimateText(accuracy.FalseAlarmRate()));
}

std::string LabelsText(const LabelComparison& labels) {
  std::string text = AccuracyText("Against the labels", labels.all);
  if (labels.labels_without_trajectory + labels.trajectories_without_label > 0) {
    absl::StrAppend(&text, "  left out: ", Counted(labels.labels_without_trajectory, "label"), " with no trajectory, ",
                    Trajectories(labels.trajectories_without_label), " with no label\n");
  }
  return labels.matched ? text + AccuracyText("Matched subset", *labels.matched) : text;
}

}  // namespace

std::string TerminalReport(const Overview& overview, std::string_view html_file) {
  std::string text = absl::StrCat(HeadlineText(overview), KindsText(overview), StepRatesText(overview.tally),
                                  TasksText(overview.tasks), ExamplesText(overview), GapsText(overview.tally),
                                  overview.labels ? LabelsText(*overview.labels) : "");
  if (!html_file.empty()) return absl::StrCat(text, "\nReport with the evidence: ", OneLine(html_file, 4096), "\n");
  if (overview.examples.empty()) return text;
  return text + "\nAdd --html FILE to see the evidence, or --json to list every trajectory.\n";
}

}  // namespace baton::audit
