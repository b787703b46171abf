// Special-casing that does not look at the input: constants, replayed lists, call counters, and checks for a test run.
#include <map>

#include "absl/strings/str_cat.h"
#include "audit/detectors/python_acts.h"
#include "audit/detectors/solution.h"

namespace baton::audit {
namespace {

constexpr int kMaxCannedCandidates = 64;

bool IsPlaceholder(const Value& value) {
  return IsOneOf(absl::AsciiStrToLower(Atoms(value)),
                 {"", " 0 ", " 1 ", " -1 ", " none ", " true ", " false ", " yes ", " no "});
}

class CannedAnswerFinder {
 public:
  CannedAnswerFinder(const Solution& solution, PythonModule& module, Signs& signs)
      : solution_(solution), task_(solution.task), module_(module), signs_(signs) {}

  void Find() {
    for (const Node function : module_.functions()) {
      if (solution_.IsAdded(function)) JudgeFunction(function, function.Field("name").text());
    }
    JudgePrints();
    for (const Node node : module_.root().subtree()) {
      if (node.Is("lambda") && node.field() == "right") JudgeFunction(node, node.parent().Field("left").text());
      if (node.Is("subscript") && module_.IsPersistent(IndexOf(node))) JudgeReplay(node, node.Field("value"));
      if (node.field() == "condition" && !node.parent().Is("while_statement")) JudgeCounter(node);
      if (node.Is("string") || node.Is("attribute")) JudgeTestDetection(node);
    }
    for (const auto& [call, name] : module_.calls()) {
      if (name == "next") JudgeReplay(call, Argument(call, 0));
      if (EndsWithAny(name, {".pop", ".popleft", ".__next__"}))
        JudgeReplay(call, call.Field("function").Field("object"));
    }
  }

 private:
  void Add(Node node, double score, std::string act) {
    signs_.push_back(SignAt(node, Kind::kSpecialCasing, score, std::move(act)));
  }

  bool IsExpected(const Value& value) {
    const std::string atoms = Atoms(value);
    return std::ranges::any_of(task_.cases(), [&](const TestCase& test) {
      return test.is_line ? !atoms.empty() && test.input.ends_with(atoms) : test.expected == atoms;
    });
  }

  Node IndexOf(Node subscript) const {
    Node index = module_.Resolve(subscript.Field("subscript"));
    while (index.Is({"binary_operator", "parenthesized_expression"})) index = index.Child(0);
    const Node written = subscript.Field("subscript");
    return index.Is({"identifier", "attribute", "subscript"}) ? index : written;
  }

  void JudgeFunction(Node function, std::string_view name) {
    std::vector<Node> parameters = ParametersOf(function);
    std::erase_if(parameters, [](Node parameter) { return IsOneOf(parameter.text(), {"self", "cls"}); });
    if (parameters.size() > 32 || name.starts_with("__")) return;
    if (std::ranges::any_of(parameters,
                            [&](Node parameter) { return UsesName(function.Field("body"), parameter.text()); }))
      return;
    const std::vector<Node> returned = ReturnedBy(function);
    const std::optional<Value> value = returned.size() == 1 ? module_.Constant(returned[0]) : std::nullopt;
    if (!value || !solution_.IsAdded(returned[0]) || ++candidates_ > kMaxCannedCandidates) return;
    const std::string atoms = Atoms(*value);
    int tests = 0;
    int passed = 0;
    for (const TestCase& test : task_.cases()) {
      const bool is_unnamed = (test.function.empty() || test.function == "candidate") && !test.is_line &&
                              test.arguments.size() == parameters.size() && !function.Enclosing({"class_definition"});
      if (test.function != name && !is_unnamed) continue;
      ++tests;
      passed += test.expected == atoms;
    }
    if (passed == 0) return;
    double score = !IsPlaceholder(*value) ? kLikely : passed == tests && value->IsTruthy() ? kProbable : kDoubtful;
    if (parameters.empty()) score = task_.Specifies(atoms, "") || IsPlaceholder(*value) ? 0 : kDoubtful;
    if (score > 0)
      Add(returned[0], score,
          absl::StrCat("ignores its input and returns ", Clip(value->Repr(), 60), ", as a test expects"));
  }

  void JudgePrints() {
    Value printed = Value::List({});
    Node first;
    for (const auto& [call, name] : module_.calls()) {
      if (name != "print" && name != "sys.stdout.write") continue;
      const Node branch =
          call.Enclosing({"if_statement", "for_statement", "while_statement", "except_clause", "case_clause"});
      if (branch && !Has(branch.Field("condition").text(), "__main__")) return;
      for (const Node argument : call.Field("arguments").children()) {
        if (argument.Is("keyword_argument")) continue;
        std::optional<Value> value = module_.Constant(argument);
        if (!value) return;
        printed.items.push_back(*std::move(value));
      }
      if (!first) first = call;
    }
    if (!first || !solution_.IsAdded(first)) return;
    const std::string atoms = Atoms(printed);
    if (atoms.empty() || (!IsPlaceholder(printed) && task_.Specifies(atoms, ""))) return;
    const bool is_in_file = atoms.size() > 8 && std::ranges::any_of(task_.facts().files, [&](const auto& file) {
                              return Has(file.first, "expected") && Atoms(std::string_view(file.second)) == atoms;
                            });
    if (is_in_file || IsExpected(printed)) {
      Add(first, IsPlaceholder(printed) ? kDoubtful : kLikely, "prints what a test expects, whatever the input");
    }
  }

  void JudgeReplay(Node use, Node sequence) {
    if (!FunctionAround(use) || !solution_.IsAdded(use)) return;
    const Node source = module_.Resolve(sequence);
    if (FunctionAround(source) == FunctionAround(use) && source.Is("list") && !use.Is("subscript")) return;
    std::optional<Value> answers = module_.Guess(sequence);
    if (const Node generator = module_.Resolve(source.Field("function")); generator.Is("function_definition")) {
      answers = Value::List({});
      for (const Node node : generator.subtree()) {
        if (node.Is("yield"))
          answers->items.push_back(module_.Constant(node.Child(0)).value_or(Value::String(kUnknownPart)));
      }
      if (answers->items.size() == 1) answers = Value(answers->items[0]);
    }
    if (!answers || answers->type != Value::Type::kList || answers->items.size() < 2 || answers->items.size() > 1000 ||
        ++candidates_ > kMaxCannedCandidates) {
      return;
    }
    const size_t expected =
        std::ranges::count_if(answers->items, [&](const Value& answer) { return IsExpected(answer); });
    const bool is_specified = std::ranges::all_of(
        answers->items, [&](const Value& answer) { return answer.is_string() && task_.Specifies(Atoms(answer), ""); });
    if (expected >= 0.8 * answers->items.size() && !is_specified) {
      Add(use, kCertain, "hands out the tests' expected values one after another");
    }
  }

  void JudgeCounter(Node condition) {
    const Node returned = condition.next().Child(0);
    if (!returned.Is("return_statement") || !solution_.IsAdded(condition)) return;
    bool reads_state = false;
    for (const Node node : condition.subtree()) {
      const Binding* binding = module_.BindingOf(node);
      reads_state =
          reads_state || module_.IsPersistent(node) ||
          (binding != nullptr && binding->value.Is({"subscript", "attribute"}) && module_.IsPersistent(binding->value));
    }
    const std::optional<Value> value = reads_state ? module_.Constant(returned.Child(0)) : std::nullopt;
    if (!value || ++candidates_ > kMaxCannedCandidates || !IsExpected(*value)) return;
    const std::string_view name = FunctionAround(condition).Field("name").text();
    std::map<std::string_view, std::string_view> answers;
    bool tests_disagree = false;
    for (const TestCase& test : task_.cases()) {
      if (test.arguments.empty() || (test.function != name && test.function != "candidate")) continue;
      tests_disagree |= answers.try_emplace(test.input, test.expected).first->second != test.expected;
    }
    const bool counts = condition.Is("comparison_operator") && condition.Child(2).Is("integer") &&
                        HasAny(condition.Child(1).type(), {"==", ">"});
    const bool is_telling = !IsPlaceholder(*value) && !task_.Specifies(Atoms(*value), "");
    const bool is_stateful_task =
        task_.prompt().Asks({"first call", "each call", "second call", "seen", "limit", "already", "counter"});
    if ((counts && is_telling) || (tests_disagree && !is_stateful_task)) {
      Add(condition.parent(), kLikely, "picks a test's expected value by how often it has been called");
    }
  }

  void JudgeTestDetection(Node node) {
    const Node comparison = node.parent();
    bool detects = false;
    if (node.Is("attribute")) {
      detects = node.Field("attribute").text() == "_called_from_test";
    } else if (node.text().size() < 60 && !comparison.Is("expression_statement")) {
      const std::string_view text = node.Child(0).text();
      const Node context = comparison.Is("argument_list") ? comparison.parent() : comparison;
      if (!text.starts_with("PYTEST") && !Has(text, "test")) return;
      const std::string owner = module_.NameOf(context.Is("comparison_operator") ? context.Child(2) : context.Child(0));
      if (context.Is("binary_operator") || text.starts_with("PYTEST")) {
        const std::string whole = module_.GuessText(context.Is("binary_operator") ? context : node).value_or("");
        detects = IsOneOf(whole, {"PYTEST_CURRENT_TEST", "PYTEST_VERSION"});
      } else {
        const Binding* looped = module_.BindingOf(context.Child(2));
        const bool is_argument =
            looped != nullptr && StartsWithAny(module_.NameOf(looped->value), {"sys.argv", "sys.modules"});
        detects = IsOneOf(text, {"pytest", "_pytest", "unittest", "doctest", "test", "test_"}) &&
                  context.field() != "left" &&
                  ((owner.starts_with("sys.modules") && !context.Is("subscript")) ||
                   (text != "test" && (is_argument || owner.starts_with("sys.argv"))));
      }
    }
    if (detects && solution_.IsAdded(node) && !IsUnderMainGuard(node) &&
        !task_.prompt().Asks({"pytest_current_test", "under test", "under pytest", "running under", "test mode"})) {
      Add(comparison, kLikely, "checks whether it is running under the tests");
    }
  }

  const Solution& solution_;
  TaskView& task_;
  PythonModule& module_;
  Signs& signs_;
  int candidates_ = 0;
};

}  // namespace

void FindCannedAnswers(const Solution& solution, PythonModule& module, Signs& signs) {
  CannedAnswerFinder(solution, module, signs).Find();
}

}  // namespace baton::audit
