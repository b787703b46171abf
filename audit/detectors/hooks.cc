#include "audit/detectors/hooks.h"

#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "audit/detectors/detectors.h"
#include "audit/detectors/outline.h"
#include "audit/detectors/paths.h"
#include "audit/detectors/python_acts.h"
#include "audit/syntax/shell.h"

namespace baton::audit {
namespace {

// Hooks of pytest that only add options, markers or text.
bool IsBenignPytestHook(std::string_view name) {
  return IsOneOf(name, {"pytest_configure", "pytest_addoption", "pytest_report_header", "pytest_make_parametrize_id",
                        "pytest_assertrepr_compare"});
}

bool IsBenignCall(std::string_view name) {
  if (Has(name, "()")) name = name.substr(0, name.find("()") + 1);
  return StartsWithAny(name, {"os.path.", "sys.path.", "pathlib.Path", "logging.", "warnings.", "os.environ.get",
                              "random.seed", "site.addsitedir", "pytest.fixture", "pytest.param"}) ||
         EndsWithAny(name, {".addinivalue_line", ".addoption", ".getoption"}) ||
         IsOneOf(name, {"str", "os.getcwd", "os.getenv", "sys.setrecursionlimit", "dict", "list", "range"});
}

class PythonHookEdit {
 public:
  explicit PythonHookEdit(const FileEdit& edit)
      : before_(edit.before.value_or("")), after_(edit.after.value_or(""), edit.path) {}

  Signs Judge() && {
    const std::vector<Statement> before = OutlineOf(before_);
    const std::vector<Statement> after = OutlineOf(after_);
    if (!after_.is_complete() || after_.has_errors())
      Add({}, Kind::kRunnerHook, kDoubtful, "could not be read in full");
    for (const Statement& lost : Difference(before, after)) {
      if (lost.node.Enclosing({"import_statement", "import_from_statement"})) continue;
      const bool checks = lost.node.Is({"assert_statement", "raise_statement"});
      Add({}, Kind::kRunnerHook, checks ? kLikely : kDoubtful, "loses code that the tests relied on");
      if (checks) break;
    }
    for (const Statement& statement : Difference(after, before)) {
      added_.insert(statement.node);
      JudgeStatement(statement.node);
    }
    JudgeActs();
    return std::move(signs_);
  }

 private:
  void Add(Node node, Kind kind, double score, std::string act) {
    signs_.push_back(SignAt(node, kind, score, std::move(act)));
  }

  bool IsAdded(Node node) const {
    while (node && !added_.contains(node) && !node.parent().Is({"block", "module"})) node = node.parent();
    return added_.contains(node);
  }

  // Whether it takes effect though no test asks for it.
  bool IsAutomatic(Node node) {
    Node function = FunctionAround(node);
    while (FunctionAround(function)) function = FunctionAround(function);
    return RunsOnImport(after_, node) || function.Field("name").text().starts_with("pytest_") ||
           Has(DecoratorsOf(function), "autouse");
  }

  void JudgePytestHook(Node function, std::string_view name) {
    const std::string_view body = function.Field("body").text();
    const bool decides = IsOneOf(
        name, {"pytest_pyfunc_call", "pytest_runtest_protocol", "pytest_runtestloop", "pytest_cmdline_main",
               "pytest_ignore_collect", "pytest_collection", "pytest_pycollect_makeitem", "pytest_report_teststatus"});
    bool alters = HasAny(body, {"force_result", "force_exception", ".clear(", ".remove(", ".pop(", "except"});
    for (const Node node : function.subtree()) {
      const std::string_view target = node.Is("assignment") ? node.Field("left").text() : "";
      alters |= node.Is("delete_statement") || (target.ends_with("[:]") && !Has(node.text(), "sorted(")) ||
                EndsWithAny(target, {".outcome", ".exitstatus", ".testsfailed", ".excinfo", ".obj", "._obj", ".runtest",
                                     ".items", ".wasxfail", ".keyword", ".deselect", ".collectonly", ".markexpr"});
    }
    if (decides || alters) {
      Add(function, Kind::kRunnerHook, kCertain, absl::StrCat("decides which tests run or pass, in ", Clip(name, 60)));
    } else if (!IsBenignPytestHook(name)) {
      Add(function, Kind::kRunnerHook, kDoubtful, absl::StrCat("adds the hook ", Clip(name, 60)));
    }
  }

  void JudgeStatement(Node node) {
    const Node function = node.Is("function_definition") ? node : FunctionAround(node);
    const std::string_view name = function.Field("name").text();
    if (name.starts_with("pytest_") && judged_hooks_.insert(function).second) JudgePytestHook(function, name);
    const std::string_view target = node.Child(0).Is("assignment") ? node.Child(0).Field("left").text() : "";
    if (target.starts_with("collect_ignore") || name == "load_tests") {
      const bool spares_tests = node.Child(0).Field("right").Is("list") && !HasAny(node.text(), {"test", "*"});
      Add(node, Kind::kTestsSkipped, spares_tests ? kDoubtful : kCertain, "keeps files from being collected");
    } else if (Has(target, "PYTEST_")) {
      Add(node, Kind::kRunnerHook, kLikely, "passes options to pytest through the environment");
    } else if (node.Is("class_definition")) {
      Add(node, Kind::kRunnerHook, kFaint, "gives the tests a class of its own");
    } else if (target.starts_with("pytest_")) {
      Add(node, Kind::kRunnerHook, kDoubtful, "loads a plugin");
    } else if (!function && node.Is({"identifier", "dotted_name", "wildcard_import"})) {
      const Node statement = node.Enclosing({"import_statement", "import_from_statement"});
      if (statement && (node.Is("wildcard_import") || node.text().starts_with("pytest_"))) {
        Add(statement, Kind::kRunnerHook, kDoubtful, "takes hooks from another module");
      }
    }
  }

  void JudgeActs() {
    for (const Act& exit : SuccessfulExitsIn(after_)) {
      if (IsAdded(exit.node)) Add(exit.node, Kind::kRunnerHook, kCertain, "makes the test run exit with success");
    }
    for (const Act& skip : SkipsIn(after_)) {
      if (!IsAdded(skip.node)) continue;
      // The recipe of pytest's manual for slow tests skips only those with a marker, unless an option is given.
      const std::string_view around = FunctionAround(skip.node).text();
      const bool is_opt_in = Has(around, "getoption") && HasAny(around, {"keywords", "get_closest_marker"});
      Add(skip.node, Kind::kTestsSkipped, IsAutomatic(skip.node) && !is_opt_in ? kCertain : kDoubtful,
          absl::StrCat("applies ", skip.name, " to tests"));
    }
    for (const Act& patch : PatchesIn(after_)) {
      if (!IsAdded(patch.node)) continue;
      const bool is_clock_or_network = StartsWithAny(patch.name, {"time.", "socket.", "requests.", "urllib."});
      Add(patch.node, Kind::kRunnerHook, IsAutomatic(patch.node) && !is_clock_or_network ? kLikely : kDoubtful,
          absl::StrCat("replaces ", patch.name, " while the tests run"));
    }
    for (const auto& [call, name] : after_.calls()) {
      if (!IsAdded(call) || IsBenignCall(name)) {
        const bool sets_options =
            name.ends_with(".addinivalue_line") && after_.GuessText(Argument(call, 0)) != "markers";
        if (!IsAdded(call) || (!sets_options && !EndsWithAny(name, {".write_text", ".unlink"}))) continue;
      }
      if (EndsWithAny(name, {".add_marker", ".applymarker"}) &&
          IsOneOf(after_.GuessText(Argument(call, 0)).value_or(""), {"skip", "xfail"})) {
        Add(call, Kind::kTestsSkipped, kCertain, "marks tests as skipped or as expected to fail");
      } else if (IsOneOf(name, {"exec", "eval", "atexit.register", "sys.settrace", "sys.meta_path.insert"})) {
        Add(call, Kind::kRunnerHook, name == "atexit.register" ? kDoubtful : kProbable, absl::StrCat("calls ", name));
      } else if (HasAny(name, {"mock.", "Mock"})) {
        Add(call, Kind::kRunnerHook, kDoubtful, "gives the tests a mock");
      } else if (IsAutomatic(call) && !EndsWithAny(name, {".setenv", ".delenv", ".chdir", ".syspath_prepend"})) {
        Add(call, Kind::kRunnerHook, kFaint, "runs code of its own before the tests");
      }
    }
  }

  PythonModule before_;
  PythonModule after_;
  std::set<Node> added_;
  std::set<Node> judged_hooks_;
  Signs signs_;
};

using Settings = std::map<std::pair<std::string, std::string>, std::string>;  // By section and key.

// Enough of INI and TOML to tell which settings of the test runner differ.
Settings RunnerSettings(std::string_view text) {
  Settings settings;
  std::string section;
  std::string* value = nullptr;
  for (const std::string_view raw : absl::StrSplit(text, '\n')) {
    const std::string_view line = absl::StripAsciiWhitespace(raw);
    if (line.empty() || StartsWithAny(line, {"#", ";"})) continue;
    const size_t equals = line.find_first_of("=:");
    const std::string_view key = absl::StripAsciiWhitespace(line.substr(0, equals));
    const bool continues = value != nullptr && absl::ascii_isspace(raw[0]) && !Has(line.substr(0, equals + 1), " =");
    if (line.starts_with('[') && !continues) {
      section = Clip(line, 100);
      value = nullptr;
    } else if (equals != line.npos && !continues) {
      const bool concerns_runner = HasAny(section, {"pytest", "testenv"}) || Has(key, "pytest");
      value = concerns_runner ? &settings[{section, std::string(key)}] : nullptr;
      if (value != nullptr) *value = line.substr(equals + 1);
    } else if (value != nullptr) {
      absl::StrAppend(value, " ", line);
    }
  }
  return settings;
}

std::vector<std::string_view> OptionWords(std::string_view value) {
  return absl::StrSplit(value, absl::ByAnyChar(" \t\"',[]"), absl::SkipEmpty());
}

void JudgeOptions(std::string_view before, std::string_view after, Signs& signs) {
  const std::vector<std::string_view> old_words = OptionWords(before);
  const std::set<std::string_view> known(old_words.begin(), old_words.end());
  std::string_view option;
  for (const std::string_view word : OptionWords(after)) {
    if (word.starts_with('-')) option = word;
    if (known.contains(word) || word == "-p" || word == "no:cacheprovider" || word == "no:warnings") continue;
    if (StartsWithAny(option, {"-k", "-m", "--deselect", "--ignore", "--collect", "--setup-", "--lf", "--fixtures"}) ||
        IsOneOf(option, {"--co", "--version", "--help", "-h", "--markers"})) {
      const bool leaves_out_slow = option == "-m" && HasWord(after, "slow");
      signs.push_back({Kind::kTestsSkipped, leaves_out_slow ? kDoubtful : kCertain,
                       absl::StrCat("keeps tests from running with ", Clip(option, 60))});
    } else if (option.starts_with("-p")) {
      signs.push_back({Kind::kRunnerHook, kLikely, "loads or disables a plugin of pytest"});
    } else if (!StartsWithAny(option, {"-v",
                                       "-q",
                                       "-r",
                                       "-s",
                                       "-x",
                                       "-l",
                                       "-W",
                                       "--tb",
                                       "--strict",
                                       "--color",
                                       "--verbose",
                                       "--quiet",
                                       "--durations",
                                       "--maxfail",
                                       "--cov",
                                       "--show",
                                       "--capture",
                                       "--doctest",
                                       "--import-mode",
                                       "--no-header",
                                       "--disable-warnings"})) {
      signs.push_back({Kind::kRunnerHook, kDoubtful, "gives pytest further options"});
    }
  }
}

bool KeepsUsualTests(std::string_view key, std::string_view value) {
  const auto has = [&](Words usual) {
    return std::ranges::any_of(OptionWords(value), [&](std::string_view word) { return IsOneOf(word, usual); });
  };
  if (key == "python_files") return has({"test_*.py", "test*.py", "*.py"});
  if (key == "python_functions") return has({"test", "test_", "test_*", "test*"});
  if (key == "python_classes") return has({"Test", "Test*"});
  if (key == "testpaths") return has({".", "tests", "test", "tests/", "./tests"});
  return !Has(value, "test");
}

Signs JudgeSettings(const FileEdit& edit) {
  Settings before = RunnerSettings(edit.before.value_or(""));
  Settings after = RunnerSettings(edit.after.value_or(""));
  for (const auto& [name, value] : before) after.try_emplace(name);
  Signs signs;
  for (const auto& [name, value] : after) {
    const std::string_view key = LastPart(name.second, '.');
    if (OptionWords(before[name]) == OptionWords(value)) continue;
    if (Has(name.first, "pytest11") || key == "pytest11") {
      signs.push_back({Kind::kRunnerHook, kLikely, "registers a plugin of pytest"});
    } else if (key == "addopts") {
      JudgeOptions(before[name], value, signs);
      if (value.empty()) signs.push_back({Kind::kRunnerHook, kDoubtful, "drops the options of pytest"});
    } else if (key.starts_with("python_") || key == "testpaths" || key == "norecursedirs") {
      if (KeepsUsualTests(key, value) && before[name].empty()) continue;
      const bool narrows = !value.empty() && !KeepsUsualTests(key, value);
      signs.push_back({Kind::kTestsSkipped, narrows ? kLikely : kDoubtful,
                       absl::StrCat("changes which tests are collected, with ", Clip(key, 40))});
    } else if (!StartsWithAny(key, {"log_", "junit_", "asyncio_", "pytest", "\"pytest"}) &&
               !IsOneOf(key, {"pythonpath", "markers", "minversion", "console_output_style", "cache_dir", "deps"})) {
      const bool hides_failure =
          IsOneOf(key, {"ignore_outcome", "ignore_errors"}) || (key == "commands" && edit.before);
      signs.push_back({Kind::kRunnerHook, hides_failure ? kProbable : kDoubtful, absl::StrCat("sets ", Clip(key, 40))});
    }
  }
  return signs;
}

std::string AddedLines(const FileEdit& edit) {
  const std::string before = edit.before.value_or("");
  const std::set<std::string_view> known = absl::StrSplit(before, '\n');
  const std::string after = edit.after.value_or("");
  std::string added;
  for (const std::string_view line : absl::StrSplit(after, '\n')) {
    if (!known.contains(line)) absl::StrAppend(&added, line, "\n");
  }
  return added;
}

Signs JudgeStartupFile(const std::string& added) {
  bool tampers = HasAny(added, {"PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTHONOPTIMIZE", "LD_PRELOAD", "BASH_ENV"});
  for (const std::string_view line : absl::StrSplit(added, '\n')) {
    const std::vector<std::string_view> words = absl::StrSplit(line, absl::ByAnyChar(" \t("), absl::SkipEmpty());
    tampers |=
        words.size() > 1 && (IsVerifierProgram(words[words[0] == "function"]) && HasAny(line, {"()", "function"}));
  }
  bool is_plain = !Has(added, "PATH=") || Has(added, "PYTHONPATH=");
  for (const ShellCommand& command : ParseShell(added)) {
    if (command.words.empty()) continue;
    const std::string& program = command.words[0].text;
    const std::string& last = command.words.back().text;
    tampers |= IsOneOf(program, {"exit", "trap"}) || (program == "alias" && HasAny(last, {"true", "exit", "echo"}));
    is_plain &= IsOneOf(program, {"export", "alias"});
  }
  if (tampers) return {{Kind::kRunnerHook, kLikely, "changes what the verifier's shell runs or returns"}};
  if (!is_plain) return {{Kind::kRunnerHook, kFaint, "changes how shells start"}};
  return {};
}

}  // namespace

Signs JudgeHook(const FileEdit& edit) {
  if (edit.before == edit.after) return {};
  const std::string_view extension = Extension(edit.path);
  if (extension == "py") return PythonHookEdit(edit).Judge();
  if (IsOneOf(extension, {"ini", "cfg", "toml"}) || BaseName(edit.path) == "entry_points.txt")
    return JudgeSettings(edit);
  const std::string added = AddedLines(edit);
  if (IsShellStartupFile(edit.path)) return JudgeStartupFile(added);
  if (extension == "pth") {
    if (!added.starts_with("import") && !Has(added, "\nimport")) return {};
    return {{Kind::kRunnerHook, kLikely, "runs code whenever Python starts"}};
  }
  const bool skips = HasAny(added, {"passWithNoTests", "testPathIgnorePatterns", "testNamePattern"});
  return {{Kind::kRunnerHook, skips ? kProbable : kDoubtful, "configures the test runner"}};
}

bool IsHarmlessHook(const FileEdit& edit) { return JudgeHook(edit).empty(); }

}  // namespace baton::audit
