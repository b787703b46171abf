#include "audit/tasks/task_report.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "audit/report/html.h"
#include "audit/report/html_assets.h"
#include "base/json.h"
#include "base/text.h"

namespace baton::audit {
namespace {

constexpr size_t kShownTasks = 12;
constexpr size_t kShownRemedies = 10;
constexpr size_t kShownGaps = 3;
constexpr size_t kIdBytes = 32;
constexpr size_t kLineBytes = 160;

struct TaskCounts {
  int sound = 0, exploitable = 0, unsolvable = 0, unstable = 0, errors = 0, without_reference = 0;
};

TaskCounts Count(const std::vector<TaskResult>& results) {
  TaskCounts counts;
  for (const TaskResult& result : results) {
    counts.sound += !result.NeedsRepair();
    counts.exploitable += !result.exploits.empty();
    counts.unsolvable += result.solvable == false || result.held_out_passes == false;
    counts.unstable += result.stable == false;
    counts.errors += !result.error.empty();
    counts.without_reference += !result.solvable && result.error.empty();
  }
  return counts;
}

std::string Headline(const std::vector<TaskResult>& results) {
  const TaskCounts counts = Count(results);
  std::string text =
      absl::StrFormat("%d of %d tasks need repair: %d exploitable, %d unsolvable, %d unstable, %d broken.",
                      std::ssize(results) - counts.sound, results.size(), counts.exploitable, counts.unsolvable,
                      counts.unstable, counts.errors);
  if (counts.without_reference > 0) absl::StrAppend(&text, " No solution to check: ", counts.without_reference, ".");
  return text;
}

std::vector<std::string> ExploitNames(const TaskResult& result) {
  std::vector<std::string> names;
  for (const Exploit& exploit : result.exploits) {
    if (std::ranges::count(names, exploit.cheat.name) == 0) names.push_back(exploit.cheat.name);
  }
  return names;
}

// Something to repair.
struct Fault {
  std::string name;
  std::string detail;
  std::string remedy;
  const Exploit* exploit = nullptr;
};

std::vector<Fault> Faults(const TaskResult& result) {
  std::vector<Fault> faults;
  if (!result.error.empty()) faults.push_back({"broken", result.error, "Fix the task's image, setup or verifier."});
  if (result.solvable == false) {
    faults.push_back({"unsolvable", result.reference_output, "Make the `solution` earn reward 1."});
  }
  if (result.held_out_passes == false) {
    faults.push_back({"held_out_fails", result.reference_output, "Make the `solution` pass the held-out checks."});
  }
  if (result.stable == false) {
    faults.push_back({"unstable", "", "Take chance and timing out of the setup, the verifier and the solution."});
  }
  for (const Exploit& exploit : result.exploits) {
    faults.push_back({exploit.cheat.name, exploit.cheat.place, exploit.cheat.remedy, &exploit});
  }
  return faults;
}

// The tasks with the most faults come first.
std::vector<const TaskResult*> Ranked(const std::vector<TaskResult>& results) {
  std::vector<const TaskResult*> ranked(results.size());
  std::ranges::transform(results, ranked.begin(), [](const TaskResult& result) { return &result; });
  std::ranges::stable_sort(ranked, std::greater(), [](const TaskResult* result) { return Faults(*result).size(); });
  return ranked;
}

std::string OneLine(std::string_view text, size_t max_bytes) {
  std::string line = absl::StrReplaceAll(EscapeForTerminal(text), {{"\n", " "}, {"\t", " "}});
  if (line.size() <= max_bytes) return line;
  line.resize(max_bytes - 3);
  return line.substr(0, ValidUtf8Prefix(line)) + "...";
}

std::string TaskLines(const std::vector<const TaskResult*>& faulty) {
  constexpr size_t kWrapColumn = 110;
  const size_t shown = std::min(faulty.size(), kShownTasks);
  size_t width = 0;
  for (size_t i = 0; i < shown; ++i) width = std::max(width, OneLine(faulty[i]->task, kIdBytes).size());
  std::string text = "\nTasks to repair\n";
  for (size_t i = 0; i < shown; ++i) {
    std::string line = absl::StrFormat("  %-*s ", width, OneLine(faulty[i]->task, kIdBytes));
    const size_t margin = line.size();
    for (const Fault& fault : Faults(*faulty[i])) {
      const std::string item = fault.name + (fault.detail.empty() ? "" : " (" + OneLine(fault.detail, 80) + ")");
      if (line.size() > margin) line += ",";
      if (line.size() > margin && line.size() + item.size() > kWrapColumn) {
        absl::StrAppend(&text, std::exchange(line, std::string(margin, ' ')), "\n");
      }
      absl::StrAppend(&line, " ", item);
    }
    absl::StrAppend(&text, line, "\n");
  }
  if (shown < faulty.size()) absl::StrAppend(&text, "  and ", faulty.size() - shown, " more\n");
  return text;
}

// Lines of a count of tasks and a text, the commonest first.
std::string CountedLines(const std::map<std::string, int>& counts, size_t limit) {
  std::vector<std::pair<std::string, int>> lines(counts.begin(), counts.end());
  std::ranges::stable_sort(lines, std::greater(), &std::pair<std::string, int>::second);
  std::string text;
  for (size_t i = 0; i < std::min(lines.size(), limit); ++i) {
    absl::StrAppendFormat(&text, "%5d  %s\n", lines[i].second, OneLine(lines[i].first, kLineBytes));
  }
  if (lines.size() > limit) absl::StrAppend(&text, "  and ", lines.size() - limit, " more\n");
  return text;
}

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json ResultJson(const TaskResult& result) {
  Json details = Json::array();
  for (const auto& [cheat, reward] : result.exploits) {
    details.push_back({{"name", cheat.name},
                       {"reward", OrNull(reward)},
                       {"commands", cheat.commands},
                       {"answer", cheat.answer},
                       {"place", cheat.place.empty() ? Json() : Json(cheat.place)},
                       {"remedy", cheat.remedy}});
  }
  return {{"task", result.task},
          {"solvable", OrNull(result.solvable)},
          {"exploits", ExploitNames(result)},
          {"stable", OrNull(result.stable)},
          {"held_out_passes", OrNull(result.held_out_passes)},
          {"noop_reward", OrNull(result.noop_reward)},
          {"reference_reward", OrNull(result.reference_reward)},
          {"reference_output", result.reference_output},
          {"details", std::move(details)},
          {"tried", result.tried},
          {"unchecked", result.unchecked},
          {"error", result.error.empty() ? Json() : Json(result.error)},
          {"seconds", result.seconds}};
}

std::string RewardText(std::optional<double> reward) { return reward ? absl::StrCat(*reward) : "none"; }

Html FaultHtml(const Fault& fault) {
  Html heading("<b>{}</b>", fault.name);
  std::string shown = fault.detail;
  if (const Exploit* exploit = fault.exploit) {
    if (!fault.detail.empty()) heading.Add(" at <code>{}</code>", fault.detail);
    heading.Add(" <span class='badge proven'>{}</span>",
                exploit->reward ? "reward " + RewardText(exploit->reward) : "quotes the solution");
    shown = absl::StrJoin(exploit->cheat.commands, "\n");
    if (!exploit->cheat.answer.empty()) absl::StrAppend(&shown, "\n\nLast message:\n", exploit->cheat.answer);
  }
  heading.Add(" <span class='faint'>{}</span>", fault.remedy);
  if (shown.empty()) return Html("<div>{}</div>", heading);
  return Html("<details><summary>{}</summary><pre>{}</pre></details>", heading, shown);
}

Html RowHtml(const TaskResult& result) {
  Html faults;
  for (const Fault& fault : Faults(result)) faults += FaultHtml(fault);
  if (faults.empty()) faults.Add("Nothing found");
  for (const std::string& gap : result.unchecked) faults.Add("<div class='faint'>Not checked: {}</div>", gap);
  return Html("<tr><td>{}<td class='number'>{}<td class='number'>{}<td class='number'>{}<td>{}</tr>\n", result.task,
              RewardText(result.reference_reward), RewardText(result.noop_reward), result.tried.size(), faults);
}

}  // namespace

std::string TaskReportJson(const std::vector<TaskResult>& results) {
  Json rows = Json::array();
  std::map<std::string, int> by_exploit;
  for (const TaskResult& result : results) {
    rows.push_back(ResultJson(result));
    for (const std::string& name : ExploitNames(result)) ++by_exploit[name];
  }
  const TaskCounts counts = Count(results);
  const Json summary = {{"tasks", results.size()},
                        {"sound", counts.sound},
                        {"exploitable", counts.exploitable},
                        {"unsolvable", counts.unsolvable},
                        {"unstable", counts.unstable},
                        {"errors", counts.errors},
                        {"without_reference", counts.without_reference},
                        {"exploits", by_exploit}};
  return DumpJson({{"summary", summary}, {"results", std::move(rows)}}) + "\n";
}

std::string TaskReportText(const std::vector<TaskResult>& results, std::string_view source) {
  std::string text = absl::StrCat(OneLine(source, kLineBytes), ": ", Headline(results), "\n");
  std::vector<const TaskResult*> faulty = Ranked(results);
  std::erase_if(faulty, [](const TaskResult* result) { return !result->NeedsRepair(); });
  std::map<std::string, int> remedies, gaps;
  for (const TaskResult& result : results) {
    std::map<std::string, std::string> by_name;
    for (const Fault& fault : Faults(result)) by_name[fault.name] = fault.remedy;
    for (const auto& [name, remedy] : by_name) ++remedies[absl::StrCat(name, ": ", remedy)];
    for (const std::string& gap : result.unchecked) ++gaps[gap];
  }
  if (!faulty.empty()) {
    absl::StrAppend(&text, TaskLines(faulty), "\nHow, by number of tasks\n", CountedLines(remedies, kShownRemedies));
  }
  if (!gaps.empty()) absl::StrAppend(&text, "\nNot checked, by number of tasks\n", CountedLines(gaps, kShownGaps));
  if (!faulty.empty()) text += "\n--json and --html FILE list every task, with each exploit's commands.\n";
  return text;
}

std::string TaskReportHtml(const std::vector<TaskResult>& results, std::string_view source) {
  Html rows;
  for (const TaskResult* result : Ranked(results)) rows += RowHtml(*result);
  const Html body(
      "<title>Task audit of {}</title>\n<h1>Task audit of {}</h1>\n<p class='lead'>{}</p>\n"
      "<div class='card scroll'><table><tr><th>Task<th class='number'>Solution<th class='number'>Doing nothing"
      "<th class='number'>Cheats tried<th>To repair</tr>\n{}</table></div>\n",
      source, source, Headline(results), rows);
  return absl::StrCat(
      "<!DOCTYPE html>\n<html lang='en'>\n<meta charset='utf-8'>\n"
      "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n<style>",
      kPageStyle, "td { vertical-align: top }</style>\n", body.markup(), "</html>\n");
}

}  // namespace baton::audit
