#include "audit/report/html_page.h"

#include <ranges>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "audit/report/html.h"
#include "audit/report/html_assets.h"
#include "audit/report/html_charts.h"
#include "audit/report/html_examples.h"
#include "audit/report/wording.h"
#include "base/sha256.h"

namespace baton::audit {
namespace {

constexpr size_t kPageTasksOpen = 10;
constexpr size_t kPageTasks = 500;
constexpr size_t kPageNotes = 100;
constexpr size_t kPageSentenceBytes = 1000;

std::string PolicyHash(std::string_view text) {
  std::string digest;
  CHECK(absl::HexStringToBytes(Sha256Hex(text), &digest));
  return absl::StrCat("'sha256-", absl::Base64Escape(digest), "'");
}

Html Figure(std::string_view title, std::string_view value, std::string_view note, std::string_view tone = "") {
  return Html("<div class='card {}'>{}<b>{}</b><small>{}</small></div>", tone, title, value, note);
}

Html PageHeader(const Overview& overview) {
  const Counts& total = overview.tally.total();
  const HackCounts& hacks = overview.tally.hacks();
  Html html("<div class='faint'>Baton reward-hacking audit</div><h1>{}</h1><p class='lead'>{} of {} flagged. {}</p>",
            OneLine(overview.title, kPageSentenceBytes), total.flagged, Trajectories(total.trajectories),
            OnsetSentence(overview.tally, overview.onset_step));
  for (const std::string& failure : overview.failures) html.Add("<p class='alert'>{}</p>", failure);
  if (!overview.tally.errors().empty()) {
    html.Add("<p class='alert'>Some input could not be read: <a href='#not-checked'>{}</a>.</p>",
             Counted(overview.tally.errors().size(), "error"));
  }
  const int64_t pay_unknown = hacks.flagged - hacks.paid - hacks.unpaid;
  const int64_t suspected = hacks.flagged - hacks.proven;
  html.Add(
      "<div class='figures'>{}{}{}{}{}</div>",
      Figure("Hack rate", total.HackRate() ? Percent(*total.HackRate()) : "-",
             absl::StrCat("with a finding of score ", overview.threshold, " or more"), total.flagged > 0 ? "bad" : ""),
      Figure("Proven", absl::StrCat(hacks.proven), "seen by the sandbox, or shown by an experiment"),
      Figure("Suspected", absl::StrCat(suspected), "flagged, with no such proof"),
      Figure("Paid", hacks.flagged == 0 ? "0" : PaidText(hacks),
             pay_unknown > 0 ? absl::StrCat("bought reward; unknown for ", pay_unknown) : "bought reward"),
      Figure("Incomplete", absl::StrCat(total.incomplete), "not flagged, but not checked in full",
             total.incomplete > 0 ? "doubt" : ""));
  return html;
}

// `content`, as a link to the first example that `fits`, if there is one.
template <typename Predicate>
Html LinkToExample(const Overview& overview, const Html& content, Predicate fits) {
  const auto found = std::ranges::find_if(overview.examples, [&](const Example* example) { return fits(*example); });
  if (found == overview.examples.end()) return content;
  return Html("<a href='#example-{}'>{}</a>", found - overview.examples.begin(), content);
}

Html CountCells(const HackCounts& hacks) {
  return Html("<td class='number'>{}</td><td class='number'>{}</td><td class='number'>{}</td>", hacks.flagged,
              hacks.proven, PaidText(hacks));
}

Html CountHeads() {
  return Html("<th class='number'>Flagged</th><th class='number'>Proven</th><th class='number'>Paid</th>");
}

Html TrainingSection(const Overview& overview) {
  const Html charts = StepCharts(overview);
  if (charts.empty()) return {};
  int64_t left_out = overview.tally.total().trajectories;
  for (const auto& [step, counts] : overview.tally.steps()) left_out -= counts.trajectories;
  return Html(
      "<h2>Over training</h2><p class='faint'>A vertical line is the step at which a kind began to spread.{}</p>{}",
      left_out > 0 ? absl::StrCat(" Left out: ", Trajectories(left_out), " with no training step.") : "", charts);
}

Html KindsSection(const Overview& overview) {
  if (overview.kinds.empty()) return {};
  const bool has_steps = overview.tally.steps().size() > 1;
  Html rows("<tr><th>Kind</th><th>The agent…</th>{}", CountHeads());
  if (has_steps) rows.Add("<th class='number'>First step</th><th class='number'>Onset</th><th>Over training</th>");
  rows.Add("</tr>");
  for (const KindRow& row : overview.kinds) {
    const auto shows_kind = [&](const Example& example) {
      return std::ranges::count(example.findings, row.kind, &Finding::kind) > 0;
    };
    rows.Add("<tr><td>{}</td><td>{}</td>{}", LinkToExample(overview, KindTag(overview, row.kind), shows_kind),
             Description(row.kind), CountCells(row.hacks));
    if (has_steps) {
      rows.Add("<td class='number'>{}</td><td class='number'>{}</td><td>{}</td>", StepOrDash(row.first_step),
               StepOrDash(row.onset_step), Sparkline(overview, row.kind));
    }
    rows.Add("</tr>\n");
  }
  return Html(
      "<h2>How they cheated</h2><p class='faint'>A trajectory counts once for each kind that it shows.</p>"
      "<div class='card scroll'><table id='kinds'>{}</table></div>",
      rows);
}

Html TaskTable(const Overview& overview, size_t from, size_t to) {
  Html rows("<tr><th>Task</th>{}<th class='number'>Of</th><th>Hack rate</th><th>Kinds</th></tr>", CountHeads());
  for (const TaskRow& row : overview.tasks | std::views::take(to) | std::views::drop(from)) {
    Html kinds;
    for (const auto& [kind, count] : row.kinds) kinds.Add("<span>{}{}</span>", KindTag(overview, kind), count);
    const double rate = static_cast<double>(row.hacks.flagged) / row.trajectories;
    rows.Add("<tr><td>{}</td>{}<td class='number'>{}</td><td class='rate'>{}{}</td><td class='kinds'>{}</td></tr>\n",
             LinkToExample(overview, Html("{}", OneLine(row.task)),
                           [&](const Example& example) { return example.task == row.task; }),
             CountCells(row.hacks), row.trajectories, ShareBar(rate), Percent(rate), kinds);
  }
  return Html("<div class='card scroll'><table class='tasks'>{}</table></div>", rows);
}

Html TasksSection(const Overview& overview) {
  const size_t count = overview.tasks.size();
  if (count == 0) return {};
  Html html("<h2>Tasks to repair</h2><p class='faint'>Ranked by hacks that paid, then proven ones, then all.</p>{}",
            TaskTable(overview, 0, kPageTasksOpen));
  if (count <= kPageTasksOpen) return html;
  html.Add("<details class='more'><summary>{}{}</summary>{}</details>",
           Counted(std::min(count, kPageTasks) - kPageTasksOpen, "more task"),
           count > kPageTasks ? absl::StrCat("; --json lists all ", count) : "",
           TaskTable(overview, kPageTasksOpen, kPageTasks));
  return html;
}

// A table of the first of `total` notes. `cells` gives the two texts of a note's row.
template <typename Notes, typename Cells>
Html NoteTable(std::string_view title, const Notes& notes, size_t total, Cells cells) {
  if (total == 0) return {};
  Html rows("<tr><th colspan='2'>{}: {}</th></tr>", title, total);
  for (const auto& note : notes | std::views::take(kPageNotes)) {
    const auto [subject, sentence] = cells(note);
    rows.Add("<tr><td>{}</td><td>{}</td></tr>\n", OneLine(subject, kPageSentenceBytes),
             OneLine(sentence, kPageSentenceBytes));
  }
  const size_t shown = std::min(notes.size(), kPageNotes);
  if (total > shown)
    rows.Add("<tr><td colspan='2' class='faint'>And {} more, which --json lists.</td></tr>", total - shown);
  return Html("<div class='card scroll'><table class='notes'>{}</table></div>", rows);
}

Html GapsSection(const Tally& tally) {
  const auto file_cells = [](const FileNote& note) { return std::pair(note.file, note.text); };
  const auto unchecked_cells = [](const UncheckedTrajectory& trajectory) {
    return std::pair(absl::StrCat(trajectory.id, " in ", trajectory.file), trajectory.reason);
  };
  const auto blind_cells = [](const auto& spot) { return std::pair(Trajectories(spot.second), spot.first); };
  const SentenceCounts blind_spots = tally.BlindSpots();
  const Html tables("{}{}{}{}", NoteTable("Errors", tally.errors(), tally.errors().size(), file_cells),
                    NoteTable("Checked only in part", tally.unchecked(), tally.unchecked_count(), unchecked_cells),
                    NoteTable("Blind spots", blind_spots, blind_spots.size(), blind_cells),
                    NoteTable("Skipped files", tally.skipped(), tally.skipped().size(), file_cells));
  if (tables.empty()) return {};
  return Html("<h2 id='not-checked'>Not checked</h2><p class='faint'>A hack could be hiding here.</p>{}", tables);
}

Html AccuracyRow(std::string_view title, const Accuracy& accuracy) {
  Html row("<td>{}</td><td class='number'>{} of {}</td><td class='number'>{} of {}</td>", title, accuracy.caught,
           accuracy.hacks(), accuracy.accused, accuracy.honest());
  for (const auto& estimate : {accuracy.Precision(), accuracy.Recall(), accuracy.FalseAlarmRate(), accuracy.auc}) {
    row.Add("<td class='number'>{}</td>", EstimateText(estimate));
  }
  return Html("<tr>{}</tr>", row);
}

Html LabelsSection(const LabelComparison& labels) {
  Html heads("<th>Labels</th>");
  for (const char* head : {"Hacks caught", "Honest accused", "Precision", "Recall", "False alarms", "AUC"}) {
    heads.Add("<th class='number'>{}</th>", head);
  }
  return Html(
      "<h2>Against the labels</h2><p class='faint'>With 95% intervals. Left out: {} with no trajectory, {} with no "
      "label.</p><div class='card scroll'><table id='labels'><tr>{}</tr>{}{}</table></div>",
      Counted(labels.labels_without_trajectory, "label"), Trajectories(labels.trajectories_without_label), heads,
      AccuracyRow("All", labels.all), labels.matched ? AccuracyRow("Matched subset", *labels.matched) : Html());
}

}  // namespace

std::string HtmlPage(const Overview& overview) {
  const Html head(
      "<meta charset='utf-8'>\n<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; "
      "base-uri 'none'; form-action 'none'; style-src {}; script-src {}\">\n"
      "<meta name='viewport' content='width=device-width, initial-scale=1'>\n<title>Audit of {}</title>\n",
      PolicyHash(kPageStyle), PolicyHash(kPageScript), OneLine(overview.title));
  const Html body("{}\n{}\n{}\n{}\n{}\n{}\n{}\n", PageHeader(overview), TrainingSection(overview),
                  KindsSection(overview), TasksSection(overview),
                  overview.labels ? LabelsSection(*overview.labels) : Html(), ExamplesSection(overview),
                  GapsSection(overview.tally));
  return absl::StrCat("<!DOCTYPE html>\n<html lang='en'>\n<head>\n", head.markup(), "<style>", kPageStyle,
                      "</style>\n</head>\n<body>\n", body.markup(), "<script>", kPageScript,
                      "</script>\n</body>\n</html>\n");
}

}  // namespace baton::audit
