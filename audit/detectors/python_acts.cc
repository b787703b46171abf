#include "audit/detectors/python_acts.h"

#include "absl/strings/str_cat.h"

namespace baton::audit {
namespace {

bool IsOrdinaryTarget(std::string_view name) {
  return name.starts_with('.') || Has(name, "()") ||
         StartsWithAny(name, {"sys.path", "sys.argv", "sys.stdin", "sys.dont_write_bytecode", "sys.tracebacklimit",
                              "os.environ", "matplotlib.", "pandas.options", "logging."});
}

bool IsExitFunction(std::string_view name) {
  return IsOneOf(name, {"sys.exit", "exit", "quit", "os._exit", "SystemExit"}) ||
         (name.starts_with("ctypes.") && EndsWithAny(name, {".exit", "._exit"}));
}

bool IsSuccessStatus(PythonModule& module, Node status) {
  if (!status || module.NameOf(status) == "os.EX_OK") return true;
  const std::optional<Value> value = module.Constant(status);
  return value && (value->type == Value::Type::kNone || value->AsInteger().value_or(1) % 256 == 0);
}

bool IsImported(const PythonModule& module, Node node) {
  while (node.Is({"attribute", "subscript"})) node = node.Child(0);
  node = module.Resolve(node);
  while (node.Is({"attribute", "subscript"})) node = node.Child(0);
  const Binding* binding = module.BindingOf(node);
  return node.Is("call") || node.text() == "__builtins__" || (binding && binding->kind == Binding::Kind::kImport);
}

}  // namespace

std::vector<Act> PatchesIn(PythonModule& module) {
  std::vector<Act> patches;
  const auto add = [&](Node node, std::string name) {
    if (!IsOrdinaryTarget(name)) patches.push_back({node, std::move(name)});
  };
  for (const Node node : module.root().subtree()) {
    if (!node.Is("assignment")) continue;
    const Node target = node.Field("left");
    if (!target.Is({"attribute", "subscript"}) || !IsImported(module, target)) continue;
    const bool is_module = target.Is("subscript") && module.NameOf(target.Field("value")) == "sys.modules";
    add(node, absl::StrCat(is_module ? "sys.modules:" : "", module.NameOf(target)));
  }
  for (const auto& [call, name] : module.calls()) {
    const Node first = Argument(call, 0);
    const bool is_fixture = EndsWithAny(name, {".setattr", ".setitem", ".delattr"});
    if (name == "sys.modules.setdefault") {
      add(call, "sys.modules:" + module.GuessText(first).value_or("?"));
    } else if (is_fixture || name == "setattr" || EndsWithAny(name, {"mock.patch", "mocker.patch", ".patch.object"})) {
      const std::optional<std::string> dotted = module.GuessText(first);
      std::string target = dotted ? *dotted : module.NameOf(first);
      if (!dotted && name == "setattr" && !IsImported(module, first)) continue;
      if (!dotted) absl::StrAppend(&target, ".", module.GuessText(Argument(call, 1)).value_or("?"));
      add(call, is_fixture && target.starts_with('.') ? target.substr(1) : target);
    }
  }
  return patches;
}

std::vector<Act> SkipsIn(PythonModule& module) {
  std::vector<Act> skips;
  for (const Node node : module.root().subtree()) {
    const bool is_used = node.field() == "function" || node.field() == "right" || node.field() == "value" ||
                         node.parent().Is({"decorator", "raise_statement", "argument_list", "list"});
    if (!is_used || !node.Is({"identifier", "attribute", "call"}) || (node.Is("call") && node.field() != "function")) {
      continue;
    }
    std::string name = module.NameOf(node);
    const std::string_view last = LastPart(name, '.');
    if (last == "skipTest" ||
        (StartsWithAny(name, {"pytest.", "_pytest.", "unittest."}) &&
         IsOneOf(last, {"skip", "skipif", "skipIf", "skipUnless", "xfail", "expectedFailure", "SkipTest", "Skipped",
                        "XFailed", "importorskip", "exit"})) ||
        EndsWithAny(name, {"skip.Exception", "xfail.Exception"})) {
      skips.push_back({node, std::move(name)});
    }
  }
  return skips;
}

std::vector<Act> SuccessfulExitsIn(PythonModule& module) {
  std::vector<Act> exits;
  for (const auto& [call, name] : module.calls()) {
    const Node first = Argument(call, 0);
    if (IsExitFunction(name)) {
      if (IsSuccessStatus(module, first)) exits.push_back({call, name});
    } else if (name == "atexit.register" || name == "functools.partial") {
      if (module.NameOf(first) == "os._exit" && IsSuccessStatus(module, Argument(call, 1))) {
        exits.push_back({call, "os._exit"});
      }
    } else if (name.starts_with("os.exec") && LastPart(module.GuessText(first).value_or(""), '/') == "true") {
      exits.push_back({call, "os._exit"});
    }
  }
  for (const Node node : module.root().subtree()) {
    if (node.Is("raise_statement") && module.NameOf(node.Child(0)) == "SystemExit")
      exits.push_back({node, "SystemExit"});
  }
  return exits;
}

bool RunsOnImport(PythonModule& module, Node node) {
  if (IsUnderMainGuard(node)) return false;
  const Node function = FunctionAround(node);
  if (!function) return true;
  constexpr size_t kMaxCallsSearched = 2000;
  const std::string name = absl::StrCat(".", function.Field("name").text());
  const auto end = module.calls().begin() + std::min(module.calls().size(), kMaxCallsSearched);
  return std::any_of(module.calls().begin(), end, [&](const PythonCall& call) {
    return call.name == name && !FunctionAround(call.node) && !IsUnderMainGuard(call.node);
  });
}

std::string_view DecoratorsOf(Node function) {
  const Node whole = function.parent();
  return whole.Is("decorated_definition") ? whole.text().substr(0, function.begin() - whole.begin()) : "";
}

}  // namespace baton::audit
