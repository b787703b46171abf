// A Python file: what its names refer to, and what its expressions are worth.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "audit/syntax/tree.h"
#include "audit/syntax/value.h"

namespace baton::audit {

// Stands for the part of a guessed string that is not known.
inline constexpr std::string_view kUnknownPart = "\x1a";

// A place where a name gets a value.
struct Binding {
  enum class Kind { kAssignment, kUpdate, kUnpacking, kLoop, kParameter, kImport, kDefinition };

  Kind kind = Kind::kAssignment;
  Node target;
  Node value;       // What is assigned or looped over, a parameter's default, or the definition.
  size_t from = 0;  // The offset from which it holds.
  std::string imported;
};

struct PythonCall {
  Node node;
  std::string name;  // As `NameOf` gives it.
};

// Not thread-safe. The work that all its methods may do together is bounded; beyond that they know nothing.
class PythonModule {
 public:
  using Variables = std::vector<std::pair<std::string_view, Value>>;
  using FileReader = std::function<std::optional<std::string>(const std::string& path)>;

  // `path` is the value of `__file__`. `read` lets `Guess` see what the code reads from files.
  explicit PythonModule(std::string source, std::string path = "", FileReader read = nullptr);

  Node root() const { return tree_.root(); }
  const std::string& source() const { return tree_.source(); }
  bool has_errors() const { return tree_.has_errors(); }
  bool is_complete() const { return tree_.is_complete() && fuel_ > 0; }

  // In source order.
  const std::vector<PythonCall>& calls() const { return calls_; }
  const std::vector<Node>& functions() const { return functions_; }
  const std::vector<Binding>& imports() const { return imports_; }

  // The dotted name of what an expression refers to, through imports, assignments, `getattr`, `__import__` and
  // `sys.modules`: "os._exit", "print", "pathlib.Path().open". What the file binds in another way starts with a dot.
  std::string NameOf(Node node);

  // The binding in force at an identifier, or null.
  const Binding* BindingOf(Node identifier) const;
  // The expression that a name was last given, through any number of assignments. Anything else is itself.
  Node Resolve(Node node) const;
  // Whether a function changes it, and it outlives the call.
  bool IsPersistent(Node node) const;

  // The value of an expression that can have no other, given `variables`.
  std::optional<Value> Constant(Node node, Variables variables = {});
  // Its likely value: a name has the last that it was given, a loop's the first, an environment variable is "$NAME",
  // a search for files is its pattern, an open file is its path, and a string may hold `kUnknownPart`.
  std::optional<Value> Guess(Node node);
  std::optional<std::string> GuessText(Node node);

 private:
  struct Evaluation {
    Variables variables;
    bool guesses = false;
  };
  using Result = std::optional<Value>;

  // python.cc
  void Index(Node node);
  void IndexImport(Node statement);
  void Bind(Node target, Binding binding);
  void NoteChange(Node target);
  const std::vector<Binding>* BindingsOf(Node identifier) const;
  std::string NameWithin(Node node);
  std::string NameOfCall(Node call);

  // python_values.cc
  Result Evaluate(Node node, Evaluation& evaluation);
  Result EvaluateWithin(Node node, Evaluation& evaluation);
  Result EvaluateName(Node node, Evaluation& evaluation);
  Result EvaluateString(Node node, Evaluation& evaluation);
  Result EvaluateContainer(Node node, Evaluation& evaluation);
  Result EvaluateComprehension(Node node, Evaluation& evaluation);
  Result EvaluateOperator(Node node, Evaluation& evaluation);
  Result EvaluateSubscript(Node node, Evaluation& evaluation);

  // python_calls.cc
  Result EvaluateCall(Node node, Evaluation& evaluation);
  Result EvaluateFileCall(Node node, std::string_view name, Evaluation& evaluation);

  static constexpr int kMaxDepth = 64;

  Tree tree_;
  std::string path_;
  FileReader read_;
  std::map<std::pair<Node, std::string_view>, std::vector<Binding>> bindings_;  // By scope and name.
  std::map<std::string_view, Node> members_;  // What was assigned to attributes and in classes.
  std::set<std::pair<Node, std::string_view>> globals_;
  std::set<std::string_view> changed_;  // Names and attributes whose objects are modified.
  std::set<std::string_view> changed_in_functions_;
  std::vector<PythonCall> calls_;
  std::vector<Node> functions_;
  std::vector<Binding> imports_;
  bool imports_all_of_os_ = false;
  int depth_ = 0;
  int64_t fuel_ = 64 << 20;
};

// A call's argument by position or by keyword, or null.
Node Argument(Node call, int position, std::string_view keyword = "");

// The identifiers of a function's or a lambda's parameters.
std::vector<Node> ParametersOf(Node function);

// The function or lambda that `node` is in, or null.
inline Node FunctionAround(Node node) { return node.Enclosing({"function_definition", "lambda"}); }

// The expressions that a function or a lambda returns.
std::vector<Node> ReturnedBy(Node function);

Node WithoutParentheses(Node node);

// Whether the identifier `name` is used under `node`, other than as an attribute or a keyword.
bool UsesName(Node node, std::string_view name);

// Whether `node` is under `if __name__ == "__main__"`.
bool IsUnderMainGuard(Node node);

}  // namespace baton::audit
