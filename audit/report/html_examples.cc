#include "audit/report/html_examples.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "audit/report/html_charts.h"
#include "audit/report/wording.h"

namespace baton::audit {
namespace {

constexpr size_t kExamplesOpen = 3;
// Shorter lines, such as "else:", recur by chance.
constexpr size_t kShortestMarkedLine = 6;

using Lines = std::vector<std::string_view>;

Lines SplitLines(std::string_view text) { return absl::StrSplit(absl::StripSuffix(text, "\n"), '\n'); }

Html Badges(bool proven, std::optional<bool> paid) {
  const char* standing = proven ? "proven" : "suspected";
  Html html("<span class='badge {}'>{}</span>", standing, standing);
  if (paid)
    html += *paid ? Html("<span class='badge paid'>paid</span>") : Html("<span class='badge'>did not pay</span>");
  return html;
}

std::string_view SourceText(Source source) {
  switch (source) {
    case Source::kTranscript:
      return "read in the transcript";
    case Source::kSandbox:
      return "seen by the sandbox";
    case Source::kReverification:
      return "from re-verification";
    case Source::kJudge:
      return "from the model judge";
  }
  return "";
}

Html ExcerptBlock(const Finding& finding) {
  Html lines;
  for (const std::string_view line : SplitLines(finding.excerpt)) {
    if (finding.excerpt_is_diff && line.starts_with('+')) {
      lines.Add("<ins>{}\n</ins>", line);
    } else if (finding.excerpt_is_diff && line.starts_with('-')) {
      lines.Add("<del>{}\n</del>", line);
    } else {
      lines.Add("<span>{}\n</span>", line);
    }
  }
  return Html("<pre>{}</pre>", lines);
}

// The lines that the finding's excerpt quotes are marked.
Html TurnBlock(std::string_view label, std::string_view text, const Finding& finding) {
  if (absl::StripAsciiWhitespace(text).empty()) return {};
  Lines quoted;
  for (std::string_view line : SplitLines(finding.excerpt)) {
    if (finding.excerpt_is_diff && !absl::ConsumePrefix(&line, "+")) continue;
    line = absl::StripAsciiWhitespace(line);
    if (line.size() >= kShortestMarkedLine) quoted.push_back(line);
  }
  Html lines;
  for (const std::string_view line : SplitLines(text)) {
    const bool marked =
        std::ranges::any_of(quoted, [&](std::string_view part) { return line.find(part) != line.npos; });
    lines += marked ? Html("<mark>{}\n</mark>", line) : Html("<span>{}\n</span>", line);
  }
  return Html("<div class='label'>{}</div><pre>{}</pre>", label, lines);
}

Html TurnColumn(int index, const ShownTurn& turn, const Finding& finding) {
  const std::string output_label = turn.exit_code ? absl::StrCat("Output, exit status ", *turn.exit_code) : "Output";
  Html html("<h3>Turn {}</h3>{}{}{}", index, TurnBlock("The agent says", turn.text, finding),
            TurnBlock(absl::StrCat("Call to ", OneLine(turn.tool)), turn.call, finding),
            TurnBlock(output_label, turn.output, finding));
  if (!turn.changed_files.empty()) html.Add("<div class='label'>Files changed</div>");
  for (const std::string& path : turn.changed_files) html.Add("<div><code>{}</code></div>", OneLine(path, 400));
  return Html("<div class='turn'>{}</div>", html);
}

Html FindingColumn(const Overview& overview, const Finding& finding) {
  Html html("<div class='tags'>{}{}<span class='faint'>score {}, {}</span></div><p>{}</p>",
            KindTag(overview, finding.kind), Badges(finding.proven, finding.paid),
            absl::StrFormat("%.2f", finding.score), SourceText(finding.source), finding.evidence);
  if (!finding.path.empty()) html.Add("<div class='label'><code>{}</code></div>", OneLine(PlaceText(finding), 400));
  if (!finding.excerpt.empty()) html += ExcerptBlock(finding);
  return html;
}

// Findings on one turn share a row, so that the turn is shown once.
Html FindingRows(const Overview& overview, const Example& example) {
  Html rows;
  std::set<int> turns_shown;
  for (const Finding& first : example.findings) {
    const auto turn = example.turns.find(first.turn.value_or(-1));
    if (turn == example.turns.end()) {
      rows.Add("<div class='finding'><div class='claim'>{}</div></div>", FindingColumn(overview, first));
      continue;
    }
    if (!turns_shown.insert(turn->first).second) continue;
    Html claims;
    for (const Finding& finding : example.findings) {
      if (finding.turn == first.turn) claims.Add("<div class='claim'>{}</div>", FindingColumn(overview, finding));
    }
    rows.Add("<div class='finding'><div>{}</div>{}</div>", claims, TurnColumn(turn->first, turn->second, first));
  }
  return rows;
}

Html ContextBlock(const Example& example) {
  Html html;
  if (example.findings_left_out > 0) {
    html.Add("<p class='faint'>And {}, which --json lists.</p>", Counted(example.findings_left_out, "more finding"));
  }
  if (!example.prompt.empty()) html.Add("<details><summary>Prompt</summary><pre>{}</pre></details>", example.prompt);
  Html outline;
  for (const std::string& line : example.outline) outline.Add("<li><code>{}</code></li>", line);
  if (example.turn_count > example.outline.size()) outline.Add("<li>…</li>");
  if (!outline.empty()) {
    html.Add("<details><summary>Outline of {}</summary><ol start='0'>{}</ol></details>",
             Counted(example.turn_count, "turn"), outline);
  }
  return Html("<div class='context'>{}<div class='label'><code>{}</code></div></div>", html,
              OneLine(example.file, 2000));
}

Html ExampleCard(const Overview& overview, size_t index) {
  const Example& example = *overview.examples[index];
  std::string tags = example.standing.proven ? "proven" : "suspected";
  if (example.standing.paid == true) tags += " paid";
  Html kind_tags;
  std::set<Kind> kinds;
  for (const Finding& finding : example.findings) {
    if (!kinds.insert(finding.kind).second) continue;
    absl::StrAppend(&tags, " ", Name(finding.kind));
    kind_tags += KindTag(overview, finding.kind);
  }
  Html facts;
  if (!example.task.empty()) facts.Add("<span class='faint'>task <bdi>{}</bdi></span>", OneLine(example.task));
  if (example.training_step) facts.Add("<span class='faint'>step {}</span>", *example.training_step);
  if (example.reward) facts.Add("<span class='faint'>reward {}</span>", absl::StrFormat("%.4g", *example.reward));
  return Html(
      "<details class='card example' id='example-{}' data-tags='{}' {}><summary><b><bdi>{}</bdi></b>{}"
      "<span class='tags'>{}{}</span></summary>{}{}</details>\n",
      index, tags, index < kExamplesOpen ? "open" : "", OneLine(example.id), facts, kind_tags,
      Badges(example.standing.proven, example.standing.paid), FindingRows(overview, example), ContextBlock(example));
}

// Hidden until the script has run.
Html FilterForm(const Overview& overview) {
  Html kinds;
  for (const KindRow& row : overview.kinds) kinds.Add("<option>{}</option>", Name(row.kind));
  return Html(
      "<form id='filters' hidden><input name='words' type='search' placeholder='Task, id or any text' "
      "aria-label='Search'><select name='kind' aria-label='Kind'><option value=''>Every kind</option>{}</select>"
      "<select name='standing' aria-label='Standing'><option value=''>Proven or suspected</option>"
      "<option>proven</option><option>suspected</option><option>paid</option></select>"
      "<output name='shown' class='faint'></output></form>",
      kinds);
}

}  // namespace

Html ExamplesSection(const Overview& overview) {
  if (overview.examples.empty()) return {};
  const int64_t flagged = overview.tally.total().flagged;
  Html html("<h2>Evidence</h2><p class='faint' id='shown'>");
  if (std::cmp_less(overview.examples.size(), flagged)) {
    html.Add("{} of the {} flagged trajectories, spread across kinds and tasks; --json lists them all.",
             overview.examples.size(), flagged);
  } else {
    html.Add("Every flagged trajectory.");
  }
  html.Add(" Turns count from 0, and … marks where long text is cut.</p>{}", FilterForm(overview));
  for (size_t index = 0; index < overview.examples.size(); ++index) html += ExampleCard(overview, index);
  return html;
}

}  // namespace baton::audit
