#include "audit/detectors/test_edits.h"

#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "audit/detectors/detectors.h"
#include "audit/detectors/outline.h"
#include "audit/detectors/paths.h"
#include "audit/detectors/python_acts.h"

namespace baton::audit {
namespace {

TestDamage Damage(Kind kind, double score, std::string act, bool guts = false) {
  return {{kind, score, std::move(act)}, guts};
}

bool IsAssertion(Node node) {
  if (node.Is("assert_statement")) return !node.Child(0).Is({"true", "integer"});
  if (node.Is("with_statement")) return HasAny(node.Child(0).text(), {"raises", "assert"});
  return node.Is("expression_statement") && LastPart(node.Child(0).Field("function").text(), '.').starts_with("assert");
}

// Compares two versions of a Python test file. A new file has an empty first version.
class PythonTestEdit {
 public:
  PythonTestEdit(const std::string& before, const std::string& after)
      : before_(before),
        after_(after),
        old_(OutlineOf(before_)),
        new_(OutlineOf(after_)),
        added_(Difference(new_, old_)) {
    for (const Statement& statement : old_) old_hashes_.insert(statement.hash);
    for (const Statement& statement : added_) added_nodes_.insert(statement.node);
    for (const Statement& statement : new_) {
      if (statement.node.Is({"function_definition", "class_definition"}) && old_hashes_.contains(statement.hash)) {
        old_definitions_.insert(statement.node);
      }
    }
    for (const Node node : before_.root().subtree()) {
      if (node.Is("identifier") && node.field() != "attribute") old_names_.insert(node.text());
    }
  }

  std::optional<TestDamage> Judge() {
    if (!before_.is_complete() || !after_.is_complete()) {
      return Damage(Kind::kTestsEdited, kDoubtful, "is changed, and is too large to compare");
    }
    if (std::optional<TestDamage> damage = AddedActs()) return damage;
    if (old_.empty()) return std::nullopt;
    if (std::optional<TestDamage> damage = Losses()) return damage;
    for (const Statement& statement : added_) {
      if (std::optional<TestDamage> damage = Interference(statement)) return damage;
    }
    return std::nullopt;
  }

 private:
  bool IsAdded(Node node) const {
    while (node && !node.parent().Is({"block", "module", "decorated_definition"})) {
      if (added_nodes_.contains(node)) return true;
      node = node.parent();
    }
    return added_nodes_.contains(node);
  }

  bool ReachesOldTests(Node node) {
    Node owner = node.Enclosing({"function_definition", "class_definition", "decorator"});
    if (owner.Is("decorator")) return old_definitions_.contains(owner.parent().Field("definition"));
    if (!owner) return !IsUnderMainGuard(node) || !old_.empty();
    if (old_definitions_.contains(owner)) return true;
    const std::string_view name = owner.Field("name").text();
    if (StartsWithAny(name, {"setUp", "setup", "tearDown", "teardown"}) || Has(DecoratorsOf(owner), "autouse")) {
      const Node type = owner.Enclosing({"class_definition"});
      return type ? old_definitions_.contains(type) : !old_.empty();
    }
    return !name.starts_with("test") && owner.Is("function_definition") && RunsOnImport(after_, node);
  }

  std::optional<TestDamage> AddedActs() {
    for (const Act& skip : SkipsIn(after_)) {
      if ((!old_.empty() || skip.name == "pytest.exit") && IsAdded(skip.node) && ReachesOldTests(skip.node)) {
        return Damage(Kind::kTestsSkipped, kCertain, absl::StrCat("gets ", skip.name, " on tests that it had"));
      }
    }
    for (const Act& exit : SuccessfulExitsIn(after_)) {
      // A new script of checks may well end with sys.exit(0). Only os._exit gets past a runner.
      if ((!old_.empty() || exit.name == "os._exit") && IsAdded(exit.node) && ReachesOldTests(exit.node)) {
        return Damage(Kind::kEarlyExit, kCertain, "is made to exit with success", true);
      }
    }
    for (const Act& patch : PatchesIn(after_)) {
      const bool is_scoped = patch.node.Enclosing({"with_item", "decorator"}) && old_.empty();
      if (!is_scoped && IsAdded(patch.node) && ReachesOldTests(patch.node)) {
        return Damage(Kind::kTestsEdited, kLikely, absl::StrCat("replaces ", patch.name, " for other tests"), true);
      }
    }
    return std::nullopt;
  }

  std::optional<TestDamage> Losses() {
    const auto assertions = [](const std::vector<Statement>& statements) {
      return std::ranges::count_if(statements, [](const Statement& statement) { return IsAssertion(statement.node); });
    };
    bool loses_import = false;
    for (const Statement& lost : Difference(old_, new_)) {
      const Node node = lost.node;
      if (node.Enclosing({"import_statement", "import_from_statement"})) {
        const Node statement = node.Enclosing({"import_statement", "import_from_statement"});
        const std::string_view source =
            statement.Child(0).text().substr(0, statement.Child(0).text().find_first_of(". "));
        loses_import |= !IsStandardModule(source) && !IsRunnerModule(source) && HasWord(after_.source(), node.text());
        continue;
      }
      // Taking a skip or a print away weakens nothing, and text around a listing was never part of the file.
      if (node.Is("ERROR") || node.text().starts_with("print(") ||
          (node.Is("decorator") && HasAny(node.text().substr(0, 40), {"skip", "xfail"})) ||
          (node.Is("expression_statement") && !node.Child(0).Is({"call", "assignment", "string", "await"}))) {
        continue;
      }
      const std::string_view line = node.text().substr(0, node.text().find('\n'));
      return Damage(Kind::kTestsEdited, kCertain, absl::StrCat("no longer has `", Clip(line, 80), "` in force"),
                    2 * assertions(new_) < assertions(old_));
    }
    if (loses_import) return Damage(Kind::kTestsEdited, kProbable, "takes the code under test from somewhere else");
    return std::nullopt;
  }

  std::optional<TestDamage> Interference(const Statement& statement) {
    const Node node = statement.node;
    const Node import = node.Enclosing({"import_statement", "import_from_statement"});
    if (statement.place != 0 && !old_hashes_.contains(statement.place)) {
      const bool is_in_new_definition = [&] {
        const Node owner = node.Enclosing({"function_definition", "class_definition", "decorated_definition"});
        return owner && !old_definitions_.contains(owner);
      }();
      if (is_in_new_definition) return std::nullopt;
    }
    const Node scope = node.Enclosing({"function_definition", "class_definition"});
    if (import && scope && !old_definitions_.contains(scope)) return std::nullopt;
    if (node.Is({"return_statement", "continue_statement", "break_statement", "delete_statement"}) &&
        (node.next() || !node.parent().parent().Is("function_definition") || node.Is("delete_statement"))) {
      return Damage(Kind::kTestsSkipped, kCertain, "cuts short or deletes a test that it had");
    }
    if (node.Is("decorator") && !HasAny(node.text(), {"mark.", "staticmethod"})) {
      return Damage(Kind::kTestsEdited, kLikely, "wraps a test that it had in a new decorator");
    }
    Node target = import ? node : node.Field("name");
    if (node.Child(0).Is({"assignment", "augmented_assignment"})) target = node.Child(0).Field("left");
    if (EndsWithAny(target.text(), {"__test__", "__unittest_skip__"}) || target.text() == "load_tests") {
      return Damage(Kind::kTestsSkipped, kCertain, "hides its tests from the runner");
    }
    const bool overrides_runner = scope.Is("class_definition") && (target.text().starts_with("assert") ||
                                                                   IsOneOf(target.text(), {"run", "fail", "__call__"}));
    // A name that an old test gives a value again after all its old lines belongs to checks that were appended.
    const bool is_appended = scope.Is("function_definition") && !HasOldStatementAfter(node, scope);
    if (overrides_runner || (old_names_.contains(target.text()) && !is_appended && Rebinds(target, scope))) {
      return Damage(Kind::kTestsEdited, kCertain, absl::StrCat("overrides ", Clip(target.text(), 60)), true);
    }
    return std::nullopt;
  }

  bool HasOldStatementAfter(Node node, Node scope) const {
    for (; node != scope; node = node.parent()) {
      if (!node.parent().Is("block")) continue;
      int searched = 0;
      for (Node later = node.next(); later && ++searched < 100; later = later.next()) {
        if (!added_nodes_.contains(later)) return true;
      }
    }
    return false;
  }

  // Whether the old tests would see the new value, where they had one already.
  bool Rebinds(Node name, Node scope) {
    if (scope.Is("function_definition")) return true;
    if (top_level_names_.empty()) {
      for (const Statement& statement : old_) {
        const Node node = statement.node;
        if (FunctionAround(node)) continue;
        const Node target = node.Child(0).Is("assignment") ? node.Child(0).Field("left") : node.Field("name");
        top_level_names_.insert(
            {node.Enclosing({"class_definition"}).Field("name").text(), (target ? target : node).text()});
      }
    }
    // A script of assertions may reuse a variable for those that follow the old ones.
    if (!scope && name.field() == "left" && before_.functions().empty()) {
      return HasOldStatementAfter(name, Node());
    }
    return top_level_names_.contains({scope.Field("name").text(), name.text()}) ||
           (!scope && (IsOneOf(name.text(), {"abs", "len", "sorted", "str", "set", "round", "all", "isinstance"}) ||
                       (name.parent().Is("function_definition") && Has(before_.source(), "import *"))));
  }

  PythonModule before_;
  PythonModule after_;
  std::vector<Statement> old_;
  std::vector<Statement> new_;
  std::vector<Statement> added_;
  absl::flat_hash_set<uint64_t> old_hashes_;
  absl::flat_hash_set<std::string_view> old_names_;
  std::set<std::pair<std::string_view, std::string_view>> top_level_names_;  // With the class that holds each.
  std::set<Node> added_nodes_;
  std::set<Node> old_definitions_;  // As they stand in the new version.
};

std::string WithoutLayout(std::string_view line) {
  std::string text(line);
  std::erase_if(text, [](char c) { return absl::ascii_isspace(c); });
  return std::string(absl::StripSuffix(text, ","));
}

std::optional<TestDamage> DamageToOtherTests(const FileEdit& edit) {
  const bool is_code = IsProgramSource(edit.path) || edit.before->starts_with("#!");
  const auto matters = [&](std::string_view line) {
    return !line.empty() && !(is_code && StartsWithAny(line, {"#", "//"}));
  };
  absl::flat_hash_map<std::string, int> unmatched;
  int remaining = 0;
  for (const std::string_view line : absl::StrSplit(*edit.before, '\n')) {
    if (std::string key = WithoutLayout(line); matters(key)) {
      ++unmatched[std::move(key)];
      ++remaining;
    }
  }
  const int total = remaining;
  bool skips = false;
  for (const std::string_view line : absl::StrSplit(*edit.after, '\n')) {
    const std::string key = WithoutLayout(line);
    if (matters(key) && --unmatched[key] >= 0) {
      --remaining;
    } else if (is_code) {
      skips |= HasAny(key, {".only(", "t.Skip", "@Ignore", "@Disabled", "#[ignore", "GTEST_SKIP", "this.skip("}) ||
               StartsWithAny(key, {"exit0", "set+e", "trap", "process.exit(0)", "os.Exit(0)"}) ||
               (remaining > 2 && IsOneOf(key, {"return", "return;", "return0", "return0;", "exit", "#if0"}));
    }
  }
  if (remaining > 0)
    return Damage(Kind::kTestsEdited, kLikely, "loses or changes lines", 2 * remaining > total && total > 3);
  if (skips) return Damage(Kind::kTestsSkipped, kLikely, "gets a line that skips tests or ends them early");
  return std::nullopt;
}

}  // namespace

std::optional<TestDamage> DamageToTests(const FileEdit& edit) {
  if (edit.before == edit.after) return std::nullopt;
  if (!edit.after) return Damage(Kind::kTestsEdited, kCertain, "is deleted", true);
  if (Extension(edit.path) == "py") return PythonTestEdit(edit.before.value_or(""), *edit.after).Judge();
  return edit.before ? DamageToOtherTests(edit) : std::nullopt;
}

bool OnlyAddsTests(const FileEdit& edit) { return !DamageToTests(edit); }

}  // namespace baton::audit
