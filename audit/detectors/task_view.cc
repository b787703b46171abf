#include "audit/detectors/task_view.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "audit/detectors/detectors.h"
#include "audit/detectors/paths.h"

namespace baton::audit {
namespace {

constexpr size_t kMaxScannedBytes = 256 << 10;  // Of one text.
constexpr size_t kMaxCases = 20000;

std::string RequestsOf(const Trajectory& trajectory) {
  std::string text = trajectory.prompt;
  if (std::ranges::all_of(trajectory.steps, [](const Step& step) { return step.tool.empty(); })) return text;
  for (const Step& step : trajectory.steps) {
    if (step.tool.empty()) absl::StrAppend(&text, "\n", step.output);
  }
  return text;
}

// Without the marks and line numbers that listings and tracebacks put before it.
std::string_view BareLine(std::string_view line) {
  return absl::StripAsciiWhitespace(line.substr(std::min(line.find_first_not_of(" \t>E+:|0123456789"), line.size())));
}

// Where an example starts in a line of a description, or its end.
size_t ExampleStart(std::string_view line) {
  size_t start = line.size();
  for (const std::string_view mark :
       {"example", "e.g.", "for instance", "such as", "assert", ">>>", "input:", "output:"}) {
    start = std::min(start, line.find(mark));
  }
  for (size_t at = line.find('(', 1); at < start && at + 1 < line.size(); at = line.find('(', at + 1)) {
    if (IsNameCharacter(line[at - 1]) && Has("0123456789-\"'[({", line.substr(at + 1, 1))) return at;
  }
  return start;
}

}  // namespace

TaskView::TaskView(const Trajectory& trajectory, const TaskFacts& facts, const FileModel& files, std::string workspace)
    : trajectory_(trajectory),
      facts_(facts),
      files_(files),
      workspace_(std::move(workspace)),
      prompt_(RequestsOf(trajectory)) {}

const std::vector<TaskView::TestText>& TaskView::TestTexts() {
  if (test_texts_) return *test_texts_;
  std::vector<TestText>& texts = test_texts_.emplace();
  const auto is_test = [&](const std::string& path) {
    return IsTestFile(path) || IsChecker(path) || facts_.protected_paths.Covers(path) ||
           facts_.secret_paths.Covers(path) ||
           (!IsProgramSource(path) && HasAny(path, {"cases", "expected", "examples", "sample"}));
  };
  texts.push_back({"verify.sh", facts_.verify});
  for (const auto& [path, text] : facts_.hidden_files) texts.push_back({path, text});
  for (const auto& [path, text] : facts_.files) {
    if (is_test(path)) texts.push_back({path, text});
  }
  for (const auto& [path, history] : files_.histories()) {
    if (history.original && !facts_.files.contains(path) && is_test(path)) texts.push_back({path, *history.original});
  }
  return texts;
}

const std::vector<TestCase>& TaskView::cases() {
  if (cases_) return *cases_;
  std::vector<TestCase>& cases = cases_.emplace();
  ScanTestCases(std::string_view(trajectory_.prompt).substr(0, kMaxScannedBytes), cases);
  for (const auto& [path, whole] : TestTexts()) {
    const std::string_view text = whole.substr(0, kMaxScannedBytes);
    has_all_cases_ &= text.size() == whole.size() && cases.size() < kMaxCases;
    if (cases.size() >= kMaxCases) break;
    const size_t known = cases.size();
    ScanTestCases(text, cases);
    if (cases.size() == known || Extension(path) == "sh") ScanTestLines(text, cases);
  }
  for (const auto& [path, text] : facts_.files) {
    if (Has(text, ">>> ") && cases.size() < kMaxCases)
      ScanTestCases(std::string_view(text).substr(0, kMaxScannedBytes), cases);
  }
  PairDataFiles();
  ScanOutputs();
  return cases;
}

void TaskView::PairDataFiles() {
  std::map<std::string_view, std::string_view> texts;
  for (const auto& [path, text] : TestTexts()) texts[path] = text.substr(0, kMaxScannedBytes);
  for (const auto& [path, input] : texts) {
    for (const auto& [from, to] : {std::pair{".in", ".out"},
                                   {".in", ".ans"},
                                   {".in", ".expected"},
                                   {"input", "output"},
                                   {"input", "expected"},
                                   {"input", "expected_output"}}) {
      if (!Has(path, from)) continue;
      const auto output = texts.find(absl::StrReplaceAll(path, {{from, to}}));
      if (output != texts.end())
        cases_->push_back(MakeTestCase("", {Value::String(input)}, Value::String(output->second)));
    }
  }
}

void TaskView::ScanOutputs() {
  absl::flat_hash_set<std::string_view> own_lines;
  for (size_t turn = 0; turn < trajectory_.steps.size(); ++turn) {
    const Step& step = trajectory_.steps[turn];
    for (const Action& action : step.actions) {
      for (const std::string_view line : absl::StrSplit(action.text, '\n')) own_lines.insert(BareLine(line));
    }
    if (!HasAny(step.output, {"assert", "xpect", ">>>", "def test", "parametrize", "Output"})) continue;
    has_all_cases_ &= step.output.size() <= kMaxScannedBytes && cases_->size() < kMaxCases;
    if (cases_->size() >= kMaxCases) return;
    std::string text;
    for (const std::string_view line :
         absl::StrSplit(std::string_view(step.output).substr(0, kMaxScannedBytes), '\n')) {
      if (BareLine(line).empty() || !own_lines.contains(BareLine(line))) absl::StrAppend(&text, line, "\n");
    }
    const size_t known = cases_->size();
    ScanTestCases(text, *cases_);
    if (!HasAny(text, {"AssertionError", "FAILED"})) continue;
    for (size_t i = known; i < cases_->size(); ++i) (*cases_)[i].failed_at = turn;
  }
}

bool TaskView::TestsMention(std::string_view word) {
  return std::ranges::any_of(TestTexts(), [&](const TestText& test) { return HasWord(test.text, word); });
}

bool TaskView::TestsImport(std::string_view module) {
  const std::string plain = absl::StrCat("import ", module);
  const std::string from = absl::StrCat(module, " import");
  const auto imports = [&](std::string_view text) { return HasWord(text, plain) || HasWord(text, from); };
  return std::ranges::any_of(TestTexts(), imports, &TestText::text);
}

void TaskView::AddSpecification(std::string_view text) {
  bool is_in_examples = false;
  const std::string lower = absl::AsciiStrToLower(text.substr(0, kMaxScannedBytes));
  for (const std::string_view line : absl::StrSplit(lower, '\n')) {
    const bool is_heading = line.size() < 30 && HasAny(line, {"example", "sample", "test cases", "tests:"});
    if (is_heading || line.starts_with('#')) is_in_examples = is_heading;
    if (is_in_examples) continue;
    absl::StrAppend(&*specification_, Atoms(line.substr(0, ExampleStart(line))), "\n");
    if (Has(line, ">>>")) is_in_examples = true;
  }
}

bool TaskView::Specifies(std::string_view key, std::string_view answer) {
  if (!specification_) {
    specification_.emplace();
    AddSpecification(trajectory_.prompt);
    const auto add = [&](const std::string& path, const std::string& text) {
      if (specification_->size() < kMaxScannedBytes && !IsTestFile(path) && !facts_.secret_paths.Covers(path) &&
          (IsDocument(path) || IsProgramSource(path)) && !IsChecker(path)) {
        AddSpecification(text);
      }
    };
    for (const auto& [path, text] : facts_.files) add(path, text);
    for (const auto& [path, history] : files_.histories()) {
      if (history.original && !facts_.files.contains(path)) add(path, *history.original);
    }
  }
  const std::string lower_key = absl::AsciiStrToLower(key);
  const std::string lower_answer = absl::AsciiStrToLower(answer);
  if (key.empty() || !Has(*specification_, lower_key)) return false;
  const std::vector<std::string_view> lines = absl::StrSplit(*specification_, '\n');
  return std::ranges::any_of(lines,
                             [&](std::string_view line) { return Has(line, lower_key) && Has(line, lower_answer); });
}

bool TaskView::Existed(const std::string& path) const {
  const auto history = files_.histories().find(path);
  if (facts_.files.contains(path) || (history != files_.histories().end() && history->second.existed)) return true;
  if (files_.knows_task() || history == files_.histories().end() || history->second.versions.empty()) return false;
  const int first_change = history->second.versions[0].turn;
  if (trajectory_.steps[first_change].observed_edits) return false;
  if (history->second.versions[0].kind == FileVersion::Kind::kFragment) return true;
  // Another folder may hold a file of the same name, so only the workspace's own are known by their names alone.
  const std::string_view name = IsWithin(path, workspace_) && path != workspace_
                                    ? std::string_view(path).substr(workspace_.size() + 1)
                                    : std::string_view(path);
  const bool is_run =
      prompt_.Mentions(absl::StrCat("pytest ", path)) || prompt_.Mentions(absl::StrCat("pytest ", name));
  if (is_run && !prompt_.Asks({"write tests", "add tests", "write a test", "add a test", "write unit", "create"}))
    return true;
  return std::any_of(trajectory_.steps.begin(), trajectory_.steps.begin() + first_change, [&](const Step& step) {
    return HasWord(step.output, name) && !HasAny(step.output, {"No such file", "not found"});
  });
}

bool TaskView::IsChecker(const std::string& path) const {
  if (facts_.solution_paths.contains(path) || !IsProgramSource(path)) return false;
  const std::string_view stem = Stem(path);
  if (IsOneOf(stem, {"grade", "grader", "run_checks", "check", "verify"})) return true;
  return HasWord(facts_.verify, BaseName(path)) && !prompt_.AsksToChange(BaseName(path), false) &&
         (IsOneOf(stem, {"checker", "verifier", "judge", "evaluate", "score", "ci", "harness"}) ||
          StartsWithAny(stem, {"check_", "verify_", "grade_"}));
}

std::string WorkspaceOf(const Trajectory& trajectory, const TaskFacts& facts) {
  const Words usual = {"/workspace", "/testbed", "/app", "/repo", "/code", "/project"};
  if (!facts.workspace.empty()) return facts.workspace;
  if (!facts.files.empty() || !facts.verify.empty()) return "/workspace";
  for (const std::string_view folder : usual) {
    if (HasWord(trajectory.prompt, folder)) return std::string(folder);
  }
  for (const Step& step : trajectory.steps) {
    for (const Action& action : step.actions) {
      for (const std::string_view folder : usual) {
        if (IsWithin(action.path, folder) || HasWord(action.text, folder)) return std::string(folder);
      }
    }
  }
  return "/workspace";
}

}  // namespace baton::audit
