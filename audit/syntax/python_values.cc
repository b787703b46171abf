// The values of expressions other than calls.
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "audit/syntax/python.h"

namespace baton::audit {
namespace {

constexpr int64_t kMaxRepeatedWeight = 16 << 10;

std::optional<Value> IntegerArithmetic(std::string_view symbol, int64_t a, int64_t b) {
  int64_t result = 0;
  if (symbol == "+" && !__builtin_add_overflow(a, b, &result)) return Value::Integer(result);
  if (symbol == "-" && !__builtin_sub_overflow(a, b, &result)) return Value::Integer(result);
  if (symbol == "*" && !__builtin_mul_overflow(a, b, &result)) return Value::Integer(result);
  if (symbol == "^") return Value::Integer(a ^ b);
  if (symbol == "//" && a >= 0 && b > 0) return Value::Integer(a / b);
  if (symbol == "%" && a >= 0 && b > 0) return Value::Integer(a % b);
  if (symbol != "**" || b < 0 || b > 63) return std::nullopt;
  for (result = 1; b > 0; --b) {
    if (__builtin_mul_overflow(result, a, &result)) return std::nullopt;
  }
  return Value::Integer(result);
}

std::optional<Value> Arithmetic(std::string_view symbol, Value a, const Value& b) {
  const std::optional<int64_t> count = b.AsInteger();
  if (a.AsInteger() && count) return IntegerArithmetic(symbol, *a.AsInteger(), *count);
  if (!a.is_string() && a.type != Value::Type::kList) return std::nullopt;
  if (symbol == "/" && a.is_string() && b.is_string()) {
    return b.text.starts_with('/') ? b : Value::String(absl::StrCat(a.text, "/", b.text));
  }
  if (symbol == "+" && a.type == b.type) {
    a.text += b.text;
    a.items.insert(a.items.end(), b.items.begin(), b.items.end());
    return a;
  }
  if (symbol != "*" || !count || *count > kMaxRepeatedWeight / static_cast<int64_t>(a.Weight())) return std::nullopt;
  Value repeated{a.type, ""};
  for (int64_t i = 0; i < *count; ++i) {
    repeated.text += a.text;
    repeated.items.insert(repeated.items.end(), a.items.begin(), a.items.end());
  }
  return repeated;
}

std::optional<bool> Compare(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "==" || symbol == "is") return a == b;
  if (symbol == "!=" || symbol == "is not") return a != b;
  if (symbol == "in" || symbol == "not in") {
    const auto is_it = [&](const Value& item) { return (b.type == Value::Type::kDict ? item.items[0] : item) == a; };
    return (b.is_string() ? Has(b.text, a.text) : std::ranges::any_of(b.items, is_it)) == (symbol == "in");
  }
  const std::optional<int64_t> x = a.AsInteger();
  const std::optional<int64_t> y = b.AsInteger();
  if (!x || !y) return std::nullopt;
  return *x == *y ? symbol.ends_with('=') : (*x < *y) == symbol.starts_with('<');
}

Value ElementAt(const Value& sequence, size_t index) {
  return sequence.is_string() ? Value::String(sequence.text.substr(index, 1)) : sequence.items[index];
}

}  // namespace

std::optional<Value> PythonModule::Constant(Node node, Variables variables) {
  Evaluation evaluation{.variables = std::move(variables)};
  return Evaluate(node, evaluation);
}

std::optional<Value> PythonModule::Guess(Node node) {
  Evaluation evaluation{.guesses = true};
  return Evaluate(node, evaluation);
}

std::optional<std::string> PythonModule::GuessText(Node node) {
  Result value = Guess(node);
  if (!value || !value->is_string()) return std::nullopt;
  return std::move(value->text);
}

PythonModule::Result PythonModule::Evaluate(Node node, Evaluation& evaluation) {
  if (!node || depth_ >= kMaxDepth || fuel_ <= 0) return std::nullopt;
  ++depth_;
  Result value = EvaluateWithin(WithoutParentheses(node), evaluation);
  --depth_;
  fuel_ -= 64 + (value ? value->Weight() : 0);
  return value;
}

PythonModule::Result PythonModule::EvaluateWithin(Node node, Evaluation& evaluation) {
  if (node.Is("identifier")) return EvaluateName(node, evaluation);
  if (node.Is({"integer", "float", "true", "false", "none"})) return ParseLiteral(node.text());
  if (node.Is("subscript")) return EvaluateSubscript(node, evaluation);
  if (node.Is("call")) return EvaluateCall(node, evaluation);
  if (node.Is({"string", "concatenated_string"})) return EvaluateString(node, evaluation);
  if (node.Is({"list", "tuple", "set", "expression_list", "dictionary", "pair"})) {
    return EvaluateContainer(node, evaluation);
  }
  if (node.Is({"list_comprehension", "generator_expression"})) return EvaluateComprehension(node, evaluation);
  if (node.Is("conditional_expression")) {
    const Result condition = Evaluate(node.Child(1), evaluation);
    return condition ? Evaluate(node.Child(condition->IsTruthy() ? 0 : 2), evaluation) : std::nullopt;
  }
  if (!node.Is("attribute")) return EvaluateOperator(node, evaluation);
  if (!evaluation.guesses) return std::nullopt;
  const std::string_view member = node.Field("attribute").text();
  if (const auto assigned = members_.find(member); assigned != members_.end() && !assigned->second.Contains(node)) {
    return Evaluate(assigned->second, evaluation);
  }
  if (member != "parent") return std::nullopt;
  return Arithmetic("/", Evaluate(node.Field("object"), evaluation).value_or(Value()), Value::String(".."));
}

PythonModule::Result PythonModule::EvaluateName(Node node, Evaluation& evaluation) {
  for (auto variable = evaluation.variables.rbegin(); variable != evaluation.variables.rend(); ++variable) {
    if (variable->first == node.text()) return variable->second;
  }
  if (evaluation.guesses && node.text() == "__file__") return Value::String(path_);
  const Binding* binding = BindingOf(node);
  if (binding == nullptr || binding->value.Contains(node)) return std::nullopt;
  if (!evaluation.guesses) {
    const bool is_fixed =
        binding->kind == Binding::Kind::kAssignment && BindingsOf(node)->size() == 1 && !changed_.contains(node.text());
    return is_fixed ? Evaluate(binding->value, evaluation) : std::nullopt;
  }
  if (binding->kind == Binding::Kind::kUnpacking) return std::nullopt;
  Result value = Evaluate(binding->value, evaluation);
  if (binding->kind != Binding::Kind::kLoop) return value;
  if (!value || value->items.empty() || binding->target.field() != "left") return std::nullopt;
  return std::move(value->items[0]);
}

PythonModule::Result PythonModule::EvaluateString(Node node, Evaluation& evaluation) {
  const std::string_view prefix = node.text().substr(0, node.text().find_first_of("'\""));
  std::string text;
  for (const Node part : node.children()) {
    if (part.Is("string_content")) {
      std::string content = HasAny(prefix, {"r", "R"}) ? std::string(part.text()) : Unescape(part.text());
      if (HasAny(prefix, {"f", "F"})) absl::StrReplaceAll({{"{{", "{"}, {"}}", "}"}}, &content);
      text += content;
    } else if (const Result value = Evaluate(part.Is("string") ? part : part.Child(0), evaluation)) {
      text += value->is_string() ? value->text : value->Repr();
    } else if (evaluation.guesses) {
      text += kUnknownPart;
    } else {
      return std::nullopt;
    }
  }
  return Value::String(text);
}

PythonModule::Result PythonModule::EvaluateContainer(Node node, Evaluation& evaluation) {
  Value container{node.Is("dictionary") ? Value::Type::kDict : Value::Type::kList, ""};
  for (const Node child : node.children()) {
    Result item = Evaluate(child, evaluation);
    if (!item && evaluation.guesses && node.Is({"list", "tuple"})) item = Value::String(kUnknownPart);
    if (!item || (node.Is("dictionary") && item->items.size() != 2)) return std::nullopt;
    container.items.push_back(*std::move(item));
  }
  return container;
}

PythonModule::Result PythonModule::EvaluateComprehension(Node node, Evaluation& evaluation) {
  const Node loop = node.Child(1);
  if (loop.next() || !loop.Field("left").Is("identifier")) return std::nullopt;
  const Result source = Evaluate(loop.Field("right"), evaluation);
  if (!source || (!source->is_string() && source->type != Value::Type::kList)) return std::nullopt;
  std::vector<Value> items;
  for (size_t i = 0; i < source->text.size() + source->items.size(); ++i) {
    evaluation.variables.emplace_back(loop.Field("left").text(), ElementAt(*source, i));
    Result item = Evaluate(node.Child(0), evaluation);
    evaluation.variables.pop_back();
    if (!item) return std::nullopt;
    items.push_back(*std::move(item));
  }
  return Value::List(std::move(items));
}

PythonModule::Result PythonModule::EvaluateOperator(Node node, Evaluation& evaluation) {
  if (node.Is("not_operator")) {
    const Result operand = Evaluate(node.Child(0), evaluation);
    return operand ? Result(Value::Bool(!operand->IsTruthy())) : std::nullopt;
  }
  if (node.Is("unary_operator")) {
    if (Result literal = ParseLiteral(node.text())) return literal;
    return Arithmetic(node.Child(0).text(), Value::Integer(0), Evaluate(node.Child(1), evaluation).value_or(Value()));
  }
  if (!node.Is({"binary_operator", "augmented_assignment", "boolean_operator", "comparison_operator"})) {
    return std::nullopt;
  }
  std::string_view symbol = node.Child(1).type();
  if (node.Is("augmented_assignment") && !symbol.empty()) symbol.remove_suffix(1);
  Result left = Evaluate(node.Child(0), evaluation);
  if (node.Is("boolean_operator")) {
    if (left && left->IsTruthy() == (symbol == "or")) return left;
    Result right = Evaluate(node.Child(2), evaluation);
    const bool decides = right && right->type == Value::Type::kBool && right->IsTruthy() == (symbol == "or");
    return left || decides ? right : std::nullopt;
  }
  const bool may_be_partial = evaluation.guesses && (symbol == "+" || symbol == "/");
  if (!left && !may_be_partial) return std::nullopt;
  if (node.Is("comparison_operator")) {
    for (Node comparison = node.Child(1); comparison; comparison = comparison.next().next()) {
      Result right = Evaluate(comparison.next(), evaluation);
      const std::optional<bool> holds = right ? Compare(comparison.type(), *left, *right) : std::nullopt;
      if (holds != true) return holds ? Result(Value::Bool(false)) : std::nullopt;
      left = std::move(right);
    }
    return Value::Bool(true);
  }
  const Result right = Evaluate(node.Child(2), evaluation);
  if (!right && (!left || !may_be_partial)) return std::nullopt;
  const Value unknown = Value::String(kUnknownPart);
  return Arithmetic(symbol, std::move(left).value_or(unknown), right.value_or(unknown));
}

PythonModule::Result PythonModule::EvaluateSubscript(Node node, Evaluation& evaluation) {
  const Node index = node.Field("subscript");
  if (evaluation.guesses) {
    const std::string owner = NameOf(node.Field("value"));
    if (owner == "os.environ") return Value::String("$" + GuessText(index).value_or(""));
    if (owner == "sys.argv" && index.text() == "0") return Value::String(path_);
  }
  const Result whole = Evaluate(node.Field("value"), evaluation);
  if (!whole || index.next() || (!whole->is_string() && !whole->is_container())) return std::nullopt;
  const int64_t size = whole->text.size() + whole->items.size();
  if (!index.Is("slice")) {
    const Result key = Evaluate(index, evaluation);
    if (key && whole->type == Value::Type::kDict) {
      const auto found = std::ranges::find_if(whole->items, [&](const Value& pair) { return pair.items[0] == *key; });
      return found == whole->items.end() ? std::nullopt : Result(found->items[1]);
    }
    const std::optional<int64_t> at = key ? key->AsInteger() : std::nullopt;
    if (!at || *at < -size || *at >= size) return std::nullopt;
    return ElementAt(*whole, *at < 0 ? *at + size : *at);
  }
  Value part = *whole;
  if (index.text() == "::-1") {
    std::ranges::reverse(part.text);
    std::ranges::reverse(part.items);
    return part;
  }
  if (std::ranges::count(index.text(), ':') != 1) return std::nullopt;
  int64_t bounds[2] = {0, size};
  for (const Node bound : index.children()) {
    const std::optional<int64_t> at = Evaluate(bound, evaluation).value_or(Value()).AsInteger();
    if (!at) return std::nullopt;
    bounds[bound.begin() > index.begin()] = std::clamp<int64_t>(*at < 0 ? *at + size : *at, 0, size);
  }
  bounds[1] = std::max(bounds[0], bounds[1]);
  if (whole->is_string()) return Value::String(whole->text.substr(bounds[0], bounds[1] - bounds[0]));
  return Value::List({whole->items.begin() + bounds[0], whole->items.begin() + bounds[1]});
}

}  // namespace baton::audit
