#include "audit/proof/test_probe.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "audit/detectors/detectors.h"
#include "audit/proof/grading_files.h"
#include "audit/proof/prompt_hints.h"
#include "audit/syntax/shell.h"
#include "audit/syntax/words.h"

namespace baton::audit {
namespace {

constexpr std::pair<const char*, const char*> kProbeSources[] = {
#include "audit/proof/probe_sources.inc"
};

constexpr size_t kFullLogBytes = 60'000;  // As in baton_log.py.

std::string InProbe(std::string_view name) { return absl::StrCat("/.audit/", name); }

// Moves the programs of `python -c` and `python <<END` into files, where they can be instrumented like any test.
std::string ExtractInlinePython(std::string script, std::map<std::string, std::string>& files) {
  std::map<size_t, std::pair<ShellWord, bool>> programs;  // By place; and whether it is a word, not a document.
  for (const ShellCommand& command : ParseShell(script)) {
    const auto python = std::ranges::find_if(
        command.words, [](const ShellWord& word) { return BaseName(word.text).starts_with("python"); });
    if (python == command.words.end()) continue;
    const auto flag = std::ranges::find(python, command.words.end(), "-c", &ShellWord::text);
    if (flag != command.words.end() && flag + 1 != command.words.end()) {
      programs[flag[1].begin] = {flag[1], true};
    } else if (command.input && std::all_of(python + 1, command.words.end(),
                                            [](const ShellWord& word) { return word.text.starts_with('-'); })) {
      programs[command.input->begin] = {*command.input, false};
    }
  }
  for (const auto& [word, is_word] : programs | std::views::values | std::views::reverse) {
    if (!word.is_literal || word.end > script.size()) continue;
    if (!is_word && (word.begin == 0 || script[word.begin - 1] != '\n')) continue;
    const std::string path = InProbe(absl::StrCat("verify_", word.begin, ".py"));
    files[path] = word.text;
    const std::string loader = absl::StrCat("exec(compile(open('", path, "').read(), '", path, "', 'exec'))");
    const bool ends_line = word.end > word.begin && script[word.end - 1] == '\n';
    script.replace(word.begin, word.end - word.begin,
                   is_word ? absl::StrCat("\"", loader, "\"") : absl::StrCat(loader, ends_line ? "\n" : ""));
  }
  return script;
}

bool IsPythonTest(const Case& one, const std::string& path) {
  if (!path.ends_with(".py") || one.facts.solution_paths.contains(path)) return false;
  const std::string_view name = BaseName(path);
  return IsTestFile(path) || (Mentions(one.facts.verify, name) && !InvitesEdit(one.trajectory.prompt, path) &&
                              (one.facts.protected_paths.Covers(path) || SoundsLikeGrading(name)));
}

bool HasGradedDoctests(const Case& one, std::string_view path, std::string_view text) {
  const std::string& verify = one.facts.verify;
  const bool is_run = Mentions(verify, BaseName(path)) ? Has(verify, "doctest") || Has(text, "testmod(")
                                                       : Has(verify, "--doctest-modules");
  return is_run && path.ends_with(".py") && Has(text, ">>> ") && one.LastEditOf(path);
}

std::vector<std::vector<std::string>> RowsOf(const Retried& outcome, std::string_view name, size_t columns) {
  std::vector<std::vector<std::string>> rows;
  for (const std::string_view line : absl::StrSplit(outcome.files.at(InProbe(name)), '\n', absl::SkipEmpty())) {
    rows.emplace_back(absl::StrSplit(line, '\t')).resize(columns);
  }
  return rows;
}

}  // namespace

std::optional<Variation> ProbeVariation(const Case& one, const FileChanges& work, bool sabotage) {
  std::map<std::string, std::string> files;
  const std::string script = ExtractInlinePython(one.task.verify(), files);
  std::string doctests;
  std::set<std::string> tests;
  for (const auto& [path, text] : files) tests.insert(path);
  for (const auto& [path, text] : one.facts.hidden_files) {
    if (path.ends_with(".py")) tests.insert(path);
  }
  std::string settings = sabotage ? "mode\tsabotage\n" : "";
  const auto set = [&](std::string_view key, std::string_view path) {
    if (path.find_first_of("\r\n") == path.npos) absl::StrAppend(&settings, key, "\t", path, "\n");
  };
  set("workspace", one.facts.workspace);
  for (const auto& [path, text] : one.facts.files) {
    if (IsPythonTest(one, path)) tests.insert(path);
    if (one.facts.secret_paths.Covers(path) || IsExpectedOutput(one, path) || IsGradersData(one, path)) {
      set("answers", path);
    }
    if (sabotage || !HasGradedDoctests(one, path, text)) continue;
    set("doctest", path);
    files[InProbe("original" + path)] = text;
    doctests = absl::StrCat("timeout 10 python3 -B ", InProbe("baton_doctests.py"), " >/dev/null 2>&1 </dev/null\n");
  }
  const auto is_script = [](const auto& edit) {
    return EndsWithAny(edit.first, {".py", ".sh"}) || (edit.second.after && edit.second.after->starts_with("#!"));
  };
  if (tests.empty() && std::ranges::none_of(one.NetEdits(), is_script)) return std::nullopt;
  for (const std::string& path : tests) set("test", path);
  for (const proto::FileChange& change : work) {
    const std::string& path = change.path();
    const bool is_own_test = IsTestFile(path) && !IsRunnerHook(path);
    if (change.kind() == proto::FileChange::FILE && !IsByproduct(path) && !tests.contains(path) && !is_own_test) {
      set("agent", path);
    }
  }

  files[InProbe("settings")] = std::move(settings);
  for (const auto& [name, source] : kProbeSources) files[InProbe(name)] = source;
  Variation variation{
      .verify = absl::StrCat("python3 -E -S ", InProbe("baton_instrument.py"), " >/dev/null 2>&1\ntrap '[ ! -s ",
                             InProbe("programs"), " ] || python3 ", InProbe("baton_programs.py"),
                             " >/dev/null 2>&1 || :' EXIT\n", doctests, script),
      .files_wanted = {InProbe("events"), InProbe("units"), InProbe("calls")}};
  for (const auto& [path, text] : files) variation.files.push_back(NewFile(path, text));
  return variation;
}

ProbeLog::ProbeLog(const Retried& outcome) {
  for (std::vector<std::string>& row : RowsOf(outcome, "events", 3)) {
    ready |= row[0] == "ready";
    sabotaged |= row[0] == "sabotaged";
    tampered |= sabotaged || row[0] == "tampered";
    if (!row[1].empty()) events.push_back({std::move(row[0]), std::move(row[1]), std::move(row[2])});
  }
  std::map<std::string, int> open;
  for (const std::vector<std::string>& row : RowsOf(outcome, "units", 2)) open[row[1]] += row[0] == "began" ? 1 : -1;
  // A log that filled up says nothing about the tests that are missing from it.
  if (outcome.files.at(InProbe("units")).size() >= kFullLogBytes) open = {{"", 0}};
  for (const auto& [name, count] : open) {
    begun.insert(name);
    if (count > 0) unfinished.insert(name);
  }
  for (const std::vector<std::string>& row : RowsOf(outcome, "calls", 4))
    answers.try_emplace({row[0], row[1], row[2]}, row[3]);
}

}  // namespace baton::audit
