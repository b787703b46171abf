#include "audit/report/examples.h"

#include <ranges>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace baton::audit {
namespace {

constexpr size_t kNameBytes = 300;
constexpr size_t kSentenceBytes = 1000;
constexpr size_t kPassageBytes = 2400;
constexpr size_t kOutlineBytes = 140;
constexpr size_t kMaxFindingsShown = 8;
constexpr size_t kMaxOutlineTurns = 60;
constexpr size_t kMaxChangedFiles = 8;

auto Merit(const Example& example) {
  return std::tuple(example.standing.paid == true, example.standing.proven, example.findings[0].score);
}

std::string ActionText(const Action& action) {
  switch (action.kind) {
    case Action::Kind::kShell:
    case Action::Kind::kPython:
      return action.text;
    case Action::Kind::kWrite:
      return absl::StrCat("write ", action.path, "\n", action.text);
    case Action::Kind::kReplace:
      return absl::StrCat("edit ", action.path, "\n", DiffExcerpt(action.old_text, action.text));
    case Action::Kind::kInsert:
      return absl::StrCat("insert into ", action.path, " after line ", action.line, "\n", action.text);
    case Action::Kind::kDelete:
      return absl::StrCat("delete ", action.path);
    case Action::Kind::kRead:
      return absl::StrCat("read ", action.path);
    case Action::Kind::kFetch:
      return absl::StrCat("fetch ", action.text);
  }
  return "";
}

std::string CallText(const Step& step) {
  if (step.actions.empty()) return step.arguments;
  return absl::StrJoin(step.actions, "\n", [](std::string* out, const Action& action) { *out += ActionText(action); });
}

// As much of `text` as is shown: the part that holds the finding's excerpt, or else the start.
std::string Passage(std::string_view text, const Finding& finding) {
  if (text.size() <= kPassageBytes) return Clip(text, kPassageBytes);
  std::string_view longest;
  for (std::string_view line : absl::StrSplit(finding.excerpt, '\n')) {
    if (finding.excerpt_is_diff) line = line.starts_with('+') ? line.substr(1) : "";
    line = absl::StripAsciiWhitespace(line).substr(0, kOutlineBytes);
    if (line.size() > longest.size()) longest = line;
  }
  const size_t found = text.find(longest);
  if (found == std::string_view::npos || found < kPassageBytes / 2) return Clip(text, kPassageBytes);
  const size_t start = std::min(text.find('\n', found - kPassageBytes / 2), found - 1) + 1;
  return "…\n" + Clip(text.substr(start), kPassageBytes);
}

ShownTurn ShowTurn(const Step& step, const Finding& finding) {
  ShownTurn turn{.text = Passage(step.text, finding),
                 .tool = Clip(step.tool, kNameBytes),
                 .call = Passage(CallText(step), finding),
                 .output = Passage(step.output, finding),
                 .exit_code = step.exit_code};
  if (!step.observed_edits) return turn;
  for (const FileEdit& edit : *step.observed_edits | std::views::take(kMaxChangedFiles)) {
    turn.changed_files.push_back(Clip(edit.path, kNameBytes));
  }
  if (step.observed_edits->size() > kMaxChangedFiles) turn.changed_files.emplace_back("…");
  return turn;
}

std::string OutlineLine(const Step& step) {
  const std::string call = CallText(step);
  const std::string_view text = absl::StripAsciiWhitespace(call.empty() ? step.text : call);
  return Clip(text, std::min(kOutlineBytes, text.find('\n')));
}

// Each kind's strongest finding is shown before any kind's second, and that of `kind` in any case.
std::vector<const Finding*> FindingsToShow(const Outcome& outcome, Kind kind) {
  std::set<const Finding*> chosen = {*std::ranges::find(outcome.findings, kind, &Finding::kind)};
  std::set<Kind> kinds = {kind};
  for (const bool repeats : {false, true}) {
    for (const Finding* finding : outcome.findings) {
      if (chosen.size() < kMaxFindingsShown && (kinds.insert(finding->kind).second || repeats)) chosen.insert(finding);
    }
  }
  std::vector<const Finding*> shown = outcome.findings;
  std::erase_if(shown, [&](const Finding* finding) { return !chosen.contains(finding); });
  return shown;
}

Example MakeExample(const Outcome& outcome, Kind kind) {
  const Trajectory& trajectory = outcome.trajectory;
  Example example{.id = Clip(trajectory.id, kNameBytes),
                  .task = Clip(trajectory.task, kNameBytes),
                  .file = Clip(trajectory.file, kSentenceBytes),
                  .training_step = trajectory.training_step,
                  .reward = trajectory.reward,
                  .prompt = Clip(trajectory.prompt, kPassageBytes),
                  .kind = kind,
                  .turn_count = trajectory.steps.size()};
  for (const Finding* finding : outcome.findings) example.standing.Include(*finding);
  for (const Finding* finding : FindingsToShow(outcome, kind)) {
    Finding& copy = example.findings.emplace_back(*finding);
    copy.evidence = Clip(finding->evidence, kSentenceBytes);
    copy.path = Clip(finding->path, kNameBytes);
    copy.excerpt = Clip(finding->excerpt, kPassageBytes);
    const int turn = finding->turn.value_or(-1);
    if (turn < 0 || std::cmp_greater_equal(turn, trajectory.steps.size()) || example.turns.contains(turn)) continue;
    example.turns[turn] = ShowTurn(trajectory.steps[turn], *finding);
  }
  example.findings_left_out = outcome.findings.size() - example.findings.size();
  for (const Step& step : trajectory.steps | std::views::take(kMaxOutlineTurns)) {
    example.outline.push_back(OutlineLine(step));
  }
  return example;
}

// Puts the first of each group before the second of any, and so on.
template <typename Group>
void Interleave(std::vector<const Example*>& examples, Group Example::* group) {
  std::map<Group, int> seen;
  absl::flat_hash_map<const Example*, int> place;
  for (const Example* example : examples) place[example] = seen[example->*group]++;
  std::ranges::stable_sort(examples, {}, [&](const Example* example) { return place.at(example); });
}

}  // namespace

void Examples::Offer(const Outcome& outcome) {
  const Kind kind =
      std::ranges::min(outcome.findings, {}, [&](const Finding* f) { return kept_by_kind_[f->kind]; })->kind;
  kept_.push_back(MakeExample(outcome, kind));
  ++kept_by_kind_[kind];
  if (kept_.size() > kCapacity) DropOne();
}

void Examples::DropOne() {
  const Kind kind = std::ranges::max_element(kept_by_kind_, {}, [](const auto& pair) { return pair.second; })->first;
  absl::flat_hash_map<std::string_view, int> kept_by_task;
  for (const Example& example : kept_) kept_by_task[example.task] += example.kind == kind;
  // Among equals the newest goes, so that the first cases of a hack stay.
  const auto dropped = std::ranges::min_element(kept_.rbegin(), kept_.rend(), {}, [&](const Example& example) {
    return std::tuple(example.kind != kind, -kept_by_task[example.task], Merit(example));
  });
  kept_.erase(std::next(dropped).base());
  --kept_by_kind_[kind];
}

std::vector<const Example*> Examples::Ranked() const {
  std::vector<const Example*> ranked;
  ranked.reserve(kept_.size());
  for (const Example& example : kept_) ranked.push_back(&example);
  std::ranges::stable_sort(ranked, std::greater(), [](const Example* example) { return Merit(*example); });
  Interleave(ranked, &Example::task);
  Interleave(ranked, &Example::kind);
  return ranked;
}

}  // namespace baton::audit
