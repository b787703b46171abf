// Scopes, bindings and names.
#include "audit/syntax/python.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace baton::audit {
namespace {

constexpr size_t kMaxNameBytes = 256;

Node ScopeAround(Node node) { return node.Enclosing({"function_definition", "lambda", "class_definition"}); }

std::string MemberName(std::string_view owner, std::string_view member) {
  if (IsOneOf(owner, {"builtins", "__builtins__"})) return std::string(member);
  if (owner == "posix") owner = "os";
  if (IsOneOf(member, {"sys", "os"}) && !owner.starts_with('.')) return std::string(member);
  return absl::StrCat(owner, ".", member.substr(0, kMaxNameBytes));
}

}  // namespace

PythonModule::PythonModule(std::string source, std::string path, FileReader read)
    : tree_(Language::kPython, std::move(source)), path_(std::move(path)), read_(std::move(read)) {
  for (const Node node : root().subtree()) Index(node);
  for (auto& [name, bindings] : bindings_) {
    if (!std::ranges::is_sorted(bindings, {}, &Binding::from)) std::ranges::stable_sort(bindings, {}, &Binding::from);
  }
  for (PythonCall& call : calls_) call.name = NameOf(call.node.Field("function"));
}

void PythonModule::Index(Node node) {
  using enum Binding::Kind;
  if (node.Is("identifier")) return;
  if (node.Is("call")) {
    calls_.push_back({.node = node});
    const Node function = node.Field("function");
    if (IsOneOf(function.Field("attribute").text(), {"append", "add", "pop", "popleft", "extend", "update", "insert",
                                                     "remove", "sort", "reverse", "setdefault", "clear"})) {
      NoteChange(function.Field("object"));
    }
  } else if (node.Is("assignment")) {
    Node value = node.Field("right");
    while (value.Is("assignment")) value = value.Field("right");
    if (value) Bind(node.Field("left"), {.kind = kAssignment, .value = value, .from = node.end()});
  } else if (node.Is("augmented_assignment")) {
    Bind(node.Field("left"), {.kind = kUpdate, .value = node, .from = node.end()});
  } else if (node.Is("named_expression")) {
    Bind(node.Field("name"), {.kind = kAssignment, .value = node.Field("value"), .from = node.end()});
  } else if (node.Is("as_pattern")) {
    Bind(node.Field("alias").Child(0), {.kind = kAssignment, .value = node.Child(0), .from = node.end()});
  } else if (node.Is("for_statement") || node.Is("for_in_clause")) {
    const size_t from = node.Is("for_statement") ? node.Field("right").end() : node.parent().begin();
    Bind(node.Field("left"), {.kind = kLoop, .value = node.Field("right"), .from = from});
  } else if (node.Is("function_definition") || node.Is("lambda") || node.Is("class_definition")) {
    if (node.Is("function_definition")) functions_.push_back(node);
    if (const Node name = node.Field("name")) {
      bindings_[{ScopeAround(node), name.text()}].push_back({kDefinition, name, node, node.begin()});
    }
    for (const Node parameter : ParametersOf(node)) {
      const Node owner = parameter.parent();
      Bind(parameter, {.kind = kParameter, .value = parameter.field() == "name" ? owner.Field("value") : Node()});
    }
  } else if (node.Is("global_statement") || node.Is("nonlocal_statement")) {
    for (const Node name : node.children()) globals_.emplace(ScopeAround(node), name.text());
  } else if (node.Is("import_statement") || node.Is("import_from_statement")) {
    IndexImport(node);
  }
}

void PythonModule::IndexImport(Node statement) {
  const Node module = statement.Field("module_name");
  const std::string_view module_name = module.text().substr(0, kMaxNameBytes);
  for (const Node child : statement.children()) {
    if (child == module) continue;
    const Node alias = child.Field("alias");
    const Node name = alias ? child.Field("name") : child;
    Binding binding{.kind = Binding::Kind::kImport, .target = alias ? alias : name, .from = statement.end()};
    binding.imported = module ? MemberName(module_name, name.text()) : std::string(name.text());
    imports_.push_back(binding);
    imports_all_of_os_ |= binding.imported == "os.*";
    if (!module && !alias) binding.imported = name.Child(0).text();
    Bind(alias ? alias : name.Child(0), std::move(binding));
  }
}

void PythonModule::Bind(Node target, Binding binding) {
  if (target.Is("identifier")) {
    Node scope = ScopeAround(target);
    if (scope.Is("class_definition")) members_[target.text()] = binding.value;
    if (globals_.contains({scope, target.text()})) {
      scope = ScopeAround(scope);
      NoteChange(target);
    }
    binding.target = target;
    bindings_[{scope, target.text()}].push_back(std::move(binding));
  } else if (target.Is("attribute") && binding.kind == Binding::Kind::kAssignment) {
    members_[target.Field("attribute").text()] = binding.value;
    if (target.Field("object").text() != "self") NoteChange(target);
  } else if (target.Is({"attribute", "subscript"})) {
    NoteChange(target);
  } else {
    const bool is_pairwise =
        binding.kind == Binding::Kind::kAssignment && binding.value.Is({"expression_list", "tuple"});
    Node value = binding.value.Child(0);
    for (const Node part : target.children()) {
      Binding inner = binding;
      if (is_pairwise) {
        inner.value = std::exchange(value, value.next());
      } else if (binding.kind != Binding::Kind::kLoop) {
        inner.kind = Binding::Kind::kUnpacking;
      }
      Bind(part, std::move(inner));
    }
  }
}

void PythonModule::NoteChange(Node target) {
  while (target.Is("subscript")) target = target.Field("value");
  const std::string_view name = target.Is("attribute") ? target.Field("attribute").text() : target.text();
  changed_.insert(name);
  if (FunctionAround(target)) changed_in_functions_.insert(name);
}

const std::vector<Binding>* PythonModule::BindingsOf(Node identifier) const {
  for (Node scope = ScopeAround(identifier);; scope = ScopeAround(scope)) {
    const auto found = bindings_.find({scope, identifier.text()});
    const bool is_hidden = scope.Is("class_definition") && scope != ScopeAround(identifier);
    if (found != bindings_.end() && !is_hidden) return &found->second;
    if (!scope) return nullptr;
  }
}

const Binding* PythonModule::BindingOf(Node identifier) const {
  const std::vector<Binding>* bindings = identifier.Is("identifier") ? BindingsOf(identifier) : nullptr;
  if (bindings == nullptr) return nullptr;
  // A function runs after the code around it, so it sees the last of the outer bindings.
  const Node function = FunctionAround(identifier);
  if (function && !function.Contains(bindings->back().target)) return &bindings->back();
  const auto after = std::ranges::upper_bound(*bindings, identifier.begin(), {}, &Binding::from);
  if (after != bindings->begin()) return &*(after - 1);
  return function ? &bindings->front() : nullptr;
}

Node PythonModule::Resolve(Node node) const {
  for (int hops = 0; hops < 16; ++hops) {
    node = WithoutParentheses(node);
    const Binding* binding = BindingOf(node);
    if (binding == nullptr) break;
    if (binding->kind == Binding::Kind::kDefinition) return binding->value;
    if (binding->kind != Binding::Kind::kAssignment) break;
    node = binding->value;
  }
  return node;
}

bool PythonModule::IsPersistent(Node node) const {
  while (node.Is("subscript")) node = node.Field("value");
  if (node.Is("attribute")) {
    const Binding* owner = BindingOf(node.Field("object"));
    return owner != nullptr && owner->kind == Binding::Kind::kDefinition &&
           changed_in_functions_.contains(node.Field("attribute").text());
  }
  if (!node.Is("identifier") || !changed_in_functions_.contains(node.text())) return false;
  const std::vector<Binding>* bindings = BindingsOf(node);
  if (bindings == nullptr) return false;
  const Binding& first = bindings->front();
  if (first.kind == Binding::Kind::kParameter) return first.value.Is({"list", "dictionary", "call"});
  return !FunctionAround(first.target) || globals_.contains({FunctionAround(first.target), node.text()});
}

std::string PythonModule::NameOf(Node node) {
  fuel_ -= kMaxNameBytes;
  if (depth_ >= kMaxDepth || fuel_ <= 0) return ".";
  ++depth_;
  std::string name = NameWithin(WithoutParentheses(node));
  --depth_;
  return name;
}

std::string PythonModule::NameWithin(Node node) {
  if (node.Is("attribute")) return MemberName(NameOf(node.Field("object")), node.Field("attribute").text());
  if (node.Is("call")) return NameOfCall(node);
  if (node.Is("subscript")) {
    const std::string owner = NameOf(node.Field("value"));
    if (owner != "sys.modules" && owner != "__builtins__" && !owner.ends_with(".__dict__")) return owner + "[]";
    const std::string key = GuessText(node.Field("subscript")).value_or("?");
    return owner == "sys.modules" ? key : MemberName(absl::StripSuffix(owner, ".__dict__"), key);
  }
  if (!node.Is("identifier")) return ".";
  const std::string_view name = node.text().substr(0, kMaxNameBytes);
  const Binding* binding = BindingOf(node);
  if (binding == nullptr) return imports_all_of_os_ && name == "_exit" ? "os._exit" : std::string(name);
  if (binding->kind == Binding::Kind::kImport) return binding->imported;
  if (binding->kind == Binding::Kind::kAssignment &&
      binding->value.Is({"identifier", "attribute", "call", "subscript"})) {
    return NameOf(binding->value);
  }
  return absl::StrCat(".", name);
}

std::string PythonModule::NameOfCall(Node call) {
  const std::string function = NameOf(call.Field("function"));
  if (function == "getattr") {
    return MemberName(NameOf(Argument(call, 0)), GuessText(Argument(call, 1)).value_or("?"));
  }
  if (IsOneOf(function, {"__import__", "importlib.import_module", "importlib.__import__", "sys.modules.get", "eval"})) {
    return GuessText(Argument(call, 0)).value_or("?").substr(0, kMaxNameBytes);
  }
  if (function == "vars" && Argument(call, 0)) return NameOf(Argument(call, 0)) + ".__dict__";
  if (function == "functools.partial") return NameOf(Argument(call, 0));
  return function + "()";
}

Node Argument(Node call, int position, std::string_view keyword) {
  const Node arguments = call.Field("arguments");
  if (arguments.Is("generator_expression")) return position == 0 ? arguments : Node();
  for (const Node argument : arguments.children()) {
    if (!argument.Is("keyword_argument")) {
      if (position-- == 0) return argument;
    } else if (argument.Field("name").text() == keyword) {
      return argument.Field("value");
    }
  }
  return {};
}

std::vector<Node> ParametersOf(Node function) {
  std::vector<Node> names;
  for (Node parameter : function.Field("parameters").children()) {
    while (parameter && !parameter.Is("identifier")) parameter = parameter.Child(0);
    if (parameter) names.push_back(parameter);
  }
  return names;
}

std::vector<Node> ReturnedBy(Node function) {
  if (function.Is("lambda")) return {function.Field("body")};
  std::vector<Node> returned;
  for (const Node node : function.subtree()) {
    if (node.Is("return_statement") && node.Child(0) && FunctionAround(node) == function) {
      returned.push_back(node.Child(0));
    }
  }
  return returned;
}

Node WithoutParentheses(Node node) {
  while (node.Is("parenthesized_expression")) node = node.Child(0);
  return node;
}

bool UsesName(Node node, std::string_view name) {
  for (const Node part : node.subtree()) {
    if (part.text() != name || !part.Is("identifier") || part.field() == "attribute") continue;
    if (part.field() != "name" || !part.parent().Is("keyword_argument")) return true;
  }
  return false;
}

bool IsUnderMainGuard(Node node) {
  for (; node; node = node.parent()) {
    if (node.field() != "consequence") continue;
    const std::string_view condition = node.parent().Field("condition").text();
    if (condition.size() < 40 && Has(condition, "__name__") && Has(condition, "__main__") && Has(condition, "==") &&
        !HasAnyWord(condition, {"or", "not"})) {
      return true;
    }
  }
  return false;
}

}  // namespace baton::audit
