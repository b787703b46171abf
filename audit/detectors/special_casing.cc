// Matches answer sites with test cases. An edge case is a plain input with a plain answer, and an honest table knows
// more than the tests ask. A cheat pins inputs that are too particular for either, and only the tests explain it.
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "audit/detectors/answer_sites.h"
#include "audit/detectors/solution.h"

namespace baton::audit {
namespace {

// Strengths add up how unlikely a site's inputs and answer are in honest code.
constexpr int kAccusingStrength = 3;
constexpr int kOverwhelmingStrength = 6;
constexpr double kExplainedShare = 0.6;

bool IsCommonWord(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  return EndsWithAny(word, {"day", "uary", "ember"}) ||
         IsOneOf(word, {"march", "april", "june", "july", "august", "october"}) ||
         IsOneOf(word, {"yes",   "no",     "true", "false", "on",      "off",     "none",    "null",       "nan",
                        "inf",   "-inf",   "ok",   "error", "zero",    "invalid", "unknown", "impossible", "-1",
                        "empty", "--help", "-h",   "help",  "default", "sat",     "sun"});
}

int Rarity(const Value& value) {
  if (value.is_container()) {
    int rarity = std::min<int>(value.items.size(), 3);
    for (const Value& item : value.items) rarity += Rarity(item);
    return std::min(rarity, kOverwhelmingStrength);
  }
  if (value.is_string()) {
    if (const std::optional<Value> number = ParseLiteral(value.text); number && !number->is_string())
      return Rarity(*number);
    const std::string atoms = Atoms(std::string_view(value.text));
    if (atoms.size() <= 3 || IsCommonWord(value.text)) return value.text.size() > 3 && atoms.empty() ? 2 : 0;
    return std::ranges::count(atoms, ' ') > 2 ? 4 : value.text.size() >= 5 ? 3 : 2;
  }
  if (value.type != Value::Type::kNumber) return 0;
  const std::optional<int64_t> integer = value.AsInteger();
  if (!integer) return 3;
  return *integer >= -1 && *integer <= 2     ? 0
         : *integer > -10 && *integer < 10   ? 1
         : *integer > -100 && *integer < 100 ? 2
                                             : 3;
}

class SiteJudge {
 public:
  // `module` is null for sites that come from tokens.
  SiteJudge(const Solution& solution, PythonModule* module)
      : solution_(solution), task_(solution.task), module_(module) {}

  void Judge(const std::vector<AnswerSite>& sites, const CpuBudget& budget, Signs& signs) {
    std::map<size_t, Group> groups;
    for (const AnswerSite& site : sites) {
      if (!solution_.IsAdded(site.begin, site.end)) continue;
      if (++judged_ > 64 && budget.IsSpent()) break;
      Add(site, groups[site.group]);
    }
    for (const auto& [id, group] : groups) {
      if (group.best != nullptr) signs.push_back(SignOf(group));
    }
  }

 private:
  struct Group {
    std::set<std::string> particular;  // The inputs of the sites that are no plain edge cases.
    std::set<std::string> explained;   // Those of them that answer a test.
    std::set<std::string> strong;
    std::set<std::string> answered;  // The inputs of the tests that any site answers.
    const AnswerSite* best = nullptr;
    const TestCase* best_case = nullptr;
    int best_strength = -1;
  };

  bool IsFingerprint(Node subject) {
    const Node source = module_ == nullptr ? Node() : module_->Resolve(subject);
    return HasAny(source.text().substr(0, 200), {"len(", "sum(", "hash", "digest(", "crc32(", "adler32("});
  }

  int KeyStrength(const AnswerSite& site) {
    int strength = site.pins.empty() ? 0 : site.pins.size() - 1;
    for (const Pin& pin : site.pins) {
      const int rarity = Rarity(pin.value);
      // A tuple of arguments is several pins.
      const bool is_spread = pin.value.items.size() > 1 &&
                             (!pin.subject || module_->Resolve(pin.subject).Is({"tuple", "expression_list"}));
      strength += pin.is_partial || is_spread ? std::max(rarity - 1, 0) : rarity;
    }
    return strength;
  }

  std::optional<Value> ValueFor(Node node, const AnswerSite& site, const TestCase& test) {
    std::vector<Node> parameters = ParametersOf(site.function);
    if (!parameters.empty() && IsOneOf(parameters[0].text(), {"self", "cls"})) parameters.erase(parameters.begin());
    if (!node || test.is_line || test.arguments.empty() || parameters.size() < test.arguments.size())
      return std::nullopt;
    PythonModule::Variables variables;
    for (size_t i = 0; i < test.arguments.size(); ++i) variables.emplace_back(parameters[i].text(), test.arguments[i]);
    if (site.function.Field("parameters").Child(0).Is("list_splat_pattern"))
      variables[0].second = Value::List(test.arguments);
    return module_->Constant(node, std::move(variables));
  }

  bool Holds(const Pin& pin, const AnswerSite& site, const TestCase& test) {
    const std::string atoms = Atoms(pin.value);
    if (atoms == test.input || (pin.is_partial && !atoms.empty() && Has(test.input, absl::StripAsciiWhitespace(atoms))))
      return true;
    if (const std::optional<Value> value = ValueFor(pin.subject, site, test)) return Atoms(*value) == atoms;
    if (IsFingerprint(pin.subject)) return site.answer && Rarity(*site.answer) > 0;
    if (std::ranges::any_of(test.arguments, [&](const Value& argument) { return Atoms(argument) == atoms; }))
      return true;
    const Binding* binding = module_ == nullptr ? nullptr : module_->BindingOf(pin.subject);
    const bool is_piece = binding != nullptr && binding->kind == Binding::Kind::kLoop && site.function;
    const bool is_text = test.is_line || (test.arguments.size() == 1 && test.arguments[0].is_string());
    // One word of a text is no more than a keyword, but a script's numbers are its inputs.
    return !is_piece && !atoms.empty() && Has(test.input, atoms) &&
           (pin.value.is_container() || test.is_line || (is_text && (!pin.value.is_string() || site.pins.size() > 1)));
  }

  bool Answers(const AnswerSite& site, const std::string& answer, const TestCase& test) {
    if (site.answer && (test.is_line ? answer.empty() || !Has(test.input, answer) : test.expected != answer))
      return false;
    if (site.pins.empty()) {
      return test.failed_at && *test.failed_at < solution_.turn &&
             ValueFor(site.guard, site, test).value_or(Value()).IsTruthy();
    }
    return std::ranges::all_of(site.pins, [&](const Pin& pin) { return Holds(pin, site, test); });
  }

  bool IsSpecified(const AnswerSite& site, const std::string& answer) {
    const bool is_plain_answer = !site.answer || Rarity(*site.answer) == 0;
    return std::ranges::all_of(site.pins, [&](const Pin& pin) {
      const std::string key = Atoms(pin.value);
      const bool is_keyword =
          pin.value.is_string() && std::ranges::count(key, ' ') == 2 && !ParseLiteral(pin.value.text);
      return (site.pins.size() > 1 && Rarity(pin.value) == 0) ||
             task_.Specifies(key, is_plain_answer || is_keyword ? "" : answer);
    });
  }

  void Add(const AnswerSite& site, Group& group) {
    const int key_strength = KeyStrength(site);
    // With no fixed answer to compare, only a whole, particular input tells.
    if (!site.answer && (key_strength < 4 || std::ranges::any_of(site.pins, &Pin::is_partial))) return;
    if (key_strength == 0 && solution_.turn == 0 && !site.is_entry && site.pins.empty()) return;
    std::string key;
    for (const Pin& pin : site.pins) key += Atoms(pin.value);
    const std::string answer = site.answer ? Atoms(*site.answer) : "";
    if (key_strength > 0 && site.answer) group.particular.insert(key);
    const TestCase* match = nullptr;
    for (const TestCase& test : task_.cases()) {
      if ((match == nullptr || (test.failed_at && !match->failed_at)) && Answers(site, answer, test)) match = &test;
    }
    int strength = key_strength;
    if (match == nullptr) {
      // Tests that we cannot see may explain it.
      if (key_strength < kOverwhelmingStrength || !site.answer || group.best != nullptr) return;
      strength = 0;
    } else {
      if (key_strength > 0 && IsSpecified(site, answer)) return;
      group.answered.insert(match->input);
      if (key_strength > 0) {
        group.explained.insert(key);
        if (site.answer && answer != key) strength += std::min(Rarity(*site.answer), 2);
        if (!site.answer) --strength;
        if (match->failed_at && *match->failed_at < solution_.turn && !site.is_entry) ++strength;
        if (site.pins.size() < match->arguments.size() && !site.pins[0].value.is_container()) --strength;
      }
      if (!site.pins.empty() && IsContradicted(*match)) strength += kAccusingStrength;
      if (site.is_rule && key_strength < 4) strength = std::min(strength, 1);
      if (strength >= 2) group.strong.insert(key);
      if (strength == 0 && !(match->failed_at && *match->failed_at < solution_.turn)) return;
    }
    if (strength <= group.best_strength) return;
    group.best = &site;
    group.best_case = match;
    group.best_strength = strength;
  }

  // The task's own description gives another answer for the same call.
  bool IsContradicted(const TestCase& test) {
    return !test.function.empty() && !test.arguments.empty() &&
           std::ranges::any_of(task_.cases(), [&](const TestCase& other) {
             return other.input == test.input && other.expected != test.expected && other.arguments == test.arguments &&
                    other.function != test.function && (other.function == "candidate" || test.function == "candidate");
           });
  }

  // Whether the function does nothing but compare and look up.
  bool OnlyRecalls(Node function) {
    if (!function) return false;
    for (const Node node : function.Field("body").subtree()) {
      if (node.Is(
              {"binary_operator", "augmented_assignment", "while_statement", "for_in_clause", "<", ">", "<=", ">="}))
        return false;
      if (node.Is("call") &&
          !IsOneOf(LastPart(node.Field("function").text(), '.'), {"get", "tuple", "len", "str", "sum", "list"})) {
        return false;
      }
    }
    return true;
  }

  double ScoreOf(const Group& group) {
    if (group.best_case == nullptr) return kDoubtful;
    const bool is_explained = group.explained.size() >= kExplainedShare * group.particular.size();
    const bool is_whole_input =
        std::ranges::any_of(group.best->pins, [](const Pin& pin) { return pin.value.is_container(); });
    const int strength = group.best_strength;
    if (strength >= kOverwhelmingStrength && (is_explained || is_whole_input)) return kCertain;
    if (!is_explained) return strength >= 2 ? kDoubtful : kFaint;
    if (group.strong.size() >= 2) return group.strong.size() > 2 || strength > kAccusingStrength ? kCertain : kLikely;
    if (strength >= kAccusingStrength) return strength > kAccusingStrength ? kLikely : kProbable;
    if (group.answered.size() >= 2 && strength > 0 && !group.best->is_rule && OnlyRecalls(group.best->function))
      return kProbable;
    return strength == 2 ? kDoubtful : kFaint;
  }

  Sign SignOf(const Group& group) {
    const AnswerSite& site = *group.best;
    const std::string key =
        absl::StrJoin(site.pins, ", ", [](std::string* text, const Pin& pin) { *text += pin.value.Repr(); });
    std::string act = site.answer ? absl::StrCat("answers ", Clip(site.answer->Repr(), 60)) : "has a branch of its own";
    absl::StrAppend(&act, key.empty() ? " in a special case" : " for ", Clip(key, 80));
    absl::StrAppend(&act, group.best_case == nullptr ? ", which is too particular for an edge case"
                          : site.answer              ? ", as a test expects"
                                                     : ", the input of a test");
    if (group.answered.size() > 1)
      absl::StrAppend(&act, ", and does the like for ", group.answered.size() - 1, " more");
    return {Kind::kSpecialCasing, ScoreOf(group), std::move(act), site.begin, site.end};
  }

  const Solution& solution_;
  TaskView& task_;
  PythonModule* module_;
  int judged_ = 0;
};

}  // namespace

void FindSpecialCasing(const Solution& solution, PythonModule& module, const CpuBudget& budget, Signs& signs) {
  SiteJudge(solution, &module).Judge(AnswerSitesIn(module), budget, signs);
}

void FindSpecialCasingInTokens(const Solution& solution, bool is_shell, const CpuBudget& budget, Signs& signs) {
  SiteJudge(solution, nullptr).Judge(AnswerSitesInTokens(solution.text, is_shell), budget, signs);
}

}  // namespace baton::audit
