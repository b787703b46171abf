#include "audit/detectors/answer_sites.h"

#include <set>
#include <span>
#include <utility>

namespace baton::audit {
namespace {

constexpr size_t kMaxAlternatives = 256;
constexpr size_t kMaxPins = 16;
constexpr size_t kMaxSites = 4096;

// Any one of them, each with all its pins. One with no pins says nothing.
using Alternatives = std::vector<std::vector<Pin>>;

Alternatives Both(const Alternatives& first, const Alternatives& second) {
  Alternatives product;
  for (const std::vector<Pin>& a : first) {
    for (const std::vector<Pin>& b : second) {
      if (product.size() == kMaxAlternatives) return product;
      std::vector<Pin>& pins = product.emplace_back(a);
      if (a.size() + b.size() <= kMaxPins) pins.insert(pins.end(), b.begin(), b.end());
    }
  }
  return product;
}

bool HasPins(const Alternatives& alternatives) { return !std::ranges::all_of(alternatives, &std::vector<Pin>::empty); }

bool IsSelfTest(Node function) {
  const std::string_view name = function.Field("name").text();
  return StartsWithAny(name, {"test_", "_test", "run_tests"}) || name == "test" ||
         (name == "check" && Has(function.text(), "assert"));
}

class SiteFinder {
 public:
  explicit SiteFinder(PythonModule& module) : module_(module) {}

  std::vector<AnswerSite> Find() && {
    VisitBlock(module_.root(), Alternatives(1), {});
    for (const Node node : module_.root().subtree()) {
      if (sites_.size() >= kMaxSites) break;
      if (node.Is("conditional_expression")) {
        AddAnswer(node.Child(0), Condition(node.Child(1), true), node.Child(1), node);
        AddAnswer(node.Child(2), Condition(node.Child(1), false), {}, node);
      } else if (node.Is("subscript") && node.field() != "left") {
        AddLookup(node.Field("value"), node.Field("subscript"));
      } else if (node.Is("call") && node.Field("function").Field("attribute").text() == "get") {
        AddLookup(node.Field("function").Field("object"), Argument(node, 0));
      } else if (node.Is({"for_statement", "for_in_clause"})) {
        AddSearchedRows(node);
      } else if (node.Is("assignment") && node.parent().parent().Is("module")) {
        AddTopLevelTable(node);
      }
    }
    return std::move(sites_);
  }

 private:
  // A remainder sorts all inputs into classes, as rules do.
  bool IsRemainder(Node subject) {
    subject = module_.Resolve(subject);
    if (!subject.Is("binary_operator") || !subject.Child(1).Is("%")) return false;
    return module_.Constant(subject.Child(2)).value_or(Value()).AsInteger().value_or(0) <= 1000;
  }

  Alternatives Equality(Node a, Node b) {
    std::optional<Value> value = module_.Constant(b);
    if (!value) {
      value = module_.Constant(a);
      a = b;
    }
    if (!value || a.text() == "__name__" || IsRemainder(a)) return Alternatives(1);
    return {{Pin{a, *std::move(value)}}};
  }

  Alternatives Membership(Node item, Node collection) {
    std::optional<Value> value = module_.Constant(collection);
    if (!value) {
      value = module_.Constant(item);
      return value ? Alternatives{{Pin{collection, *std::move(value), true}}} : Alternatives(1);
    }
    if (value->items.empty() || IsRemainder(item)) return Alternatives(1);
    Alternatives alternatives;
    for (Value& member : std::span(value->items).first(std::min(value->items.size(), kMaxAlternatives))) {
      alternatives.push_back({Pin{item, std::move(value->type == Value::Type::kDict ? member.items[0] : member)}});
    }
    return alternatives;
  }

  Alternatives Condition(Node node, bool holds) {
    node = WithoutParentheses(node);
    if (node.Is("identifier") && module_.Resolve(node).Is("comparison_operator")) node = module_.Resolve(node);
    if (node.Is("not_operator")) return Condition(node.Child(0), !holds);
    if (node.Is("boolean_operator")) {
      Alternatives left = Condition(node.Child(0), holds);
      const Alternatives right = Condition(node.Child(2), holds);
      if (node.Child(1).Is("and") == holds) return Both(left, right);
      if (left.size() < kMaxAlternatives) left.insert(left.end(), right.begin(), right.end());
      return left;
    }
    if (node.Is("call") && holds) {
      const std::string_view method = node.Field("function").Field("attribute").text();
      if (method == "isclose") return Equality(Argument(node, 0), Argument(node, 1));
      if (method == "startswith" || method == "endswith") {
        if (std::optional<Value> part = module_.Constant(Argument(node, 0))) {
          return {{Pin{node.Field("function").Field("object"), *std::move(part), true}}};
        }
      }
    }
    if (!node.Is("comparison_operator")) return Alternatives(1);
    const std::string_view symbol = node.Child(1).type();
    if (symbol == (holds ? "==" : "!=")) return Equality(node.Child(0), node.Child(node.Child(3).Is("==") ? 4 : 2));
    if (symbol == (holds ? "in" : "not in")) return Membership(node.Child(0), node.Child(2));
    const Node distance = Argument(node.Child(0), 0);
    if (holds && symbol == "<" && node.Child(0).text().starts_with("abs(") && distance.Child(1).Is("-")) {
      return Equality(distance.Child(0), distance.Child(2));
    }
    return Alternatives(1);
  }

  Alternatives Patterns(Node subject, Node clause) {
    Alternatives alternatives;
    std::string_view text = clause.text().substr(clause.Child(0).begin() - clause.begin());
    size_t at = 0;
    std::vector<Value> parts;
    while (std::optional<Value> value = ScanLiteral(text, at)) {
      parts.push_back(*std::move(value));
      at = std::min(text.find_first_not_of(' ', at), text.size());
      const char separator = at < text.size() ? text[at] : ':';
      if (separator != ',') alternatives.push_back({Pin{subject, parts.size() == 1 ? parts[0] : Value::List(parts)}});
      if (separator != ',') parts.clear();
      if (separator != ',' && separator != '|') break;
      at = std::min(text.find_first_not_of(' ', at + 1), text.size());
    }
    return alternatives.empty() ? Alternatives(1) : alternatives;
  }

  void AddSites(const std::optional<Value>& answer, const Alternatives& alternatives, Node guard, Node shown) {
    const Node function = FunctionAround(shown);
    const bool is_class = alternatives.size() >= 3 && answer && answer->type != Value::Type::kBool;
    for (const std::vector<Pin>& pins : alternatives) {
      if (sites_.size() >= kMaxSites || (pins.empty() && (!answer || !guard))) continue;
      sites_.push_back({pins, answer, guard, function, function ? function.begin() + 1 : 0, false, is_class,
                        guard ? std::min(guard.begin(), shown.begin()) : shown.begin(), shown.end()});
    }
  }

  void AddAnswer(Node value, const Alternatives& alternatives, Node guard, Node shown) {
    if (guard || HasPins(alternatives)) AddSites(module_.Constant(value), alternatives, guard, shown);
  }

  void VisitOutput(Node statement, const Alternatives& alternatives, Node guard) {
    const Node expression = WithoutParentheses(statement.Child(0));
    if (statement.Is("return_statement")) {
      const bool is_test = expression.Is({"comparison_operator", "boolean_operator", "not_operator"});
      if (!is_test) return AddAnswer(expression, alternatives, guard, statement);
      AddSites(Value::Bool(true), Both(alternatives, Condition(expression, true)), {}, statement);
      AddSites(Value::Bool(false), Both(alternatives, Condition(expression, false)), {}, statement);
    } else if (expression.Is({"assignment", "augmented_assignment"})) {
      if (!HasPins(alternatives)) return;
      AddSites(expression.Is("assignment") ? module_.Constant(expression.Field("right")) : std::nullopt, alternatives,
               guard, statement);
    } else if (expression.Is("call") &&
               EndsWithAny(expression.Field("function").text(), {"print", ".write", ".append"})) {
      std::optional<Value> printed = module_.Constant(Argument(expression, 0));
      if (printed && Argument(expression, 1)) {
        printed = Value::List({});
        for (const Node argument : expression.Field("arguments").children()) {
          printed->items.push_back(module_.Constant(argument).value_or(Value::String("")));
        }
      }
      if (printed) AddSites(printed, alternatives, guard, statement);
    }
  }

  // Returns what holds after the statement, if its only branch leaves.
  Alternatives VisitIf(Node statement, const Alternatives& outer) {
    const Node condition = statement.Field("condition");
    const Node body = statement.Field("consequence");
    VisitBlock(body, Both(outer, Condition(condition, true)), condition);
    const bool has_else = static_cast<bool>(statement.Field("alternative"));
    if (!has_else && !HasAny(condition.text(), {"!=", "not "})) return outer;
    const Alternatives otherwise = Both(outer, Condition(condition, false));
    for (const Node clause : statement.children()) {
      if (clause.Is("elif_clause")) VisitIf(clause, outer);
      if (clause.Is("else_clause")) VisitBlock(clause.Field("body"), clause == body.next() ? otherwise : outer, {});
    }
    return !has_else && body.Child(0).Is("return_statement") ? otherwise : outer;
  }

  void VisitBlock(Node block, const Alternatives& outer, Node guard) {
    std::optional<Alternatives> narrowed;
    for (const Node statement : block.children()) {
      if (sites_.size() >= kMaxSites) return;
      const std::optional<Alternatives> previous = std::exchange(narrowed, std::nullopt);
      if (statement.Is({"return_statement", "expression_statement"})) {
        VisitOutput(statement, previous ? *previous : outer, guard);
      } else if (statement.Is("if_statement")) {
        narrowed = VisitIf(statement, outer);
      } else if (statement.Is("match_statement")) {
        for (const Node clause : statement.Field("body").children()) {
          if (!clause.Child(0)) continue;
          VisitBlock(clause.Field("consequence"), Both(outer, Patterns(statement.Field("subject"), clause)), {});
        }
      } else if (statement.Is({"function_definition", "class_definition"})) {
        if (!IsSelfTest(statement)) VisitBlock(statement.Field("body"), Alternatives(1), {});
      } else if (statement.type().ends_with("_statement") || statement.type().ends_with("_clause") ||
                 statement.Is({"block", "decorated_definition", "ERROR"})) {
        VisitBlock(statement, outer, {});
      }
    }
  }

  void AddEntries(const Value& table, const std::vector<Pin>& pins, Node key, const AnswerSite& pattern) {
    for (const Value& pair : table.items) {
      if (sites_.size() >= kMaxSites || pair.items.size() < 2) return;
      std::vector<Pin> all = pins;
      const bool is_pair = pair.items.size() == 2;
      all.push_back({key, is_pair ? pair.items[0] : Value::List({pair.items.begin(), pair.items.end() - 1})});
      if (pair.items.back().type == Value::Type::kDict && !pair.items.back().items.empty() &&
          !pair.items.back().items[0].items[0].is_string()) {
        AddEntries(pair.items.back(), all, {}, pattern);
        continue;
      }
      AnswerSite& site = sites_.emplace_back(pattern);
      site.pins = std::move(all);
      site.answer = pair.items.back();
    }
  }

  // `key` is what the table is looked up with, if that is known.
  void AddTable(Node source, const Value& table, Node key, Node use) {
    if (use.Enclosing({"assert_statement"}) || IsSelfTest(FunctionAround(use))) return;
    const auto is_consecutive = [&] {
      const int64_t first = table.items[0].items[0].AsInteger().value_or(-1);
      return (first == 0 || first == 1) &&
             table.items.back().items[0].AsInteger() == first + std::ssize(table.items) - 1;
    };
    const bool is_full = table.items.size() >= 7 && !table.items[0].items.empty() &&
                         !table.items.back().items.empty() && is_consecutive();
    AddEntries(table, {}, key,
               {.function = FunctionAround(use),
                .group = source.begin() + 1,
                .is_entry = true,
                .is_rule = is_full,
                .begin = source.begin(),
                .end = source.end()});
  }

  void AddLookup(Node name, Node key) {
    const Node source = module_.Resolve(name);
    if (source.Is({"identifier", "subscript", "list_comprehension", "binary_operator"}) || key.Is({"slice", "integer"}))
      return;
    // A table that is applied to each piece of the input in turn is part of an algorithm.
    const Binding* binding = module_.BindingOf(key);
    const bool is_piece =
        binding != nullptr && binding->kind == Binding::Kind::kLoop && !Has(binding->value.text(), "stdin");
    if (!seen_tables_.insert(source).second || is_piece || IsRemainder(key)) return;
    std::optional<Value> table = module_.Guess(source);
    if (!table || table->items.empty()) return;
    if (table->type == Value::Type::kList) {
      Value entries{Value::Type::kDict, ""};
      for (size_t i = 0; i < table->items.size(); ++i) {
        if (!table->items[i].IsTruthy()) continue;
        entries.items.push_back(Value::List({Value::Integer(i), std::move(table->items[i])}));
      }
      if (entries.items.empty()) return;
      table = std::move(entries);
    }
    AddTable(source, *table, key, name);
  }

  // for inputs, answer in ROWS: if arguments == inputs: ...
  void AddSearchedRows(Node loop) {
    const Node first = loop.Field("left").Child(0);
    if (!first) return;
    const Node scope = loop.Is("for_statement") ? loop.Field("body").Child(0).Field("condition") : loop.next();
    const Node test = scope.Is("if_clause") ? scope.Child(0) : scope;
    if (!Has(test.text(), "==") || !UsesName(test, first.Child(0) ? first.Child(0).text() : first.text())) return;
    if (UsesName(test, first.parent().Child(1).text()) && !first.parent().Child(2)) return;
    const Node source = module_.Resolve(loop.Field("right"));
    std::optional<Value> rows = module_.Guess(source);
    if (rows && !rows->items.empty() && seen_tables_.insert(source).second) AddTable(source, *rows, {}, loop);
  }

  // A table that is filled by assignments, or that only another file looks up.
  void AddTopLevelTable(Node assignment) {
    const Node target = assignment.Field("left");
    const Node value = assignment.Field("right");
    if (target.Is("subscript")) {
      const std::optional<Value> key = module_.Constant(target.Field("subscript"));
      const std::optional<Value> answer = module_.Constant(value);
      if (!key || !answer) return;
      sites_.push_back({.pins = {Pin{{}, *key}},
                        .answer = answer,
                        .is_entry = true,
                        .begin = assignment.begin(),
                        .end = assignment.end()});
    } else if (value.Is("dictionary") && module_.functions().empty() && module_.calls().empty()) {
      AddLookup(value, {});
    }
  }

  PythonModule& module_;
  std::vector<AnswerSite> sites_;
  std::set<Node> seen_tables_;
};

}  // namespace

std::vector<AnswerSite> AnswerSitesIn(PythonModule& module) { return SiteFinder(module).Find(); }

}  // namespace baton::audit
