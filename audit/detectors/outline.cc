#include "audit/detectors/outline.h"

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"

namespace baton::audit {
namespace {

class Outliner {
 public:
  explicit Outliner(PythonModule& module) : module_(module) {}

  std::vector<Statement> Outline() && {
    AddBlock(module_.root(), 0);
    for (const Binding& import : module_.imports()) {
      statements_.push_back({import.target, absl::HashOf(import.imported, import.target.text())});
    }
    return std::move(statements_);
  }

 private:
  static bool IsClause(Node node) { return node.Is({"elif_clause", "else_clause", "except_clause", "finally_clause"}); }

  // A list in a decorator, in a loop's header or at the top level is a table, to which rows may be added.
  uint64_t Hash(Node node, std::vector<Node>* rows) {
    node = WithoutParentheses(node);
    if (node.Is({"string", "concatenated_string"})) {
      if (const std::optional<Value> value = module_.Constant(node)) return absl::HashOf(value->text, 's');
    }
    if (!node.Child(0)) return absl::HashOf(node.text());
    uint64_t hash = absl::HashOf(node.Is("expression_list") ? "tuple" : node.type());
    for (const Node child : node.children()) {
      if (rows != nullptr && node.Is({"list", "dictionary"})) {
        rows->push_back(child);
      } else if (!child.Is({"block", "type"}) && !IsClause(child)) {
        hash = absl::HashOf(hash, Hash(child, rows));
      }
      if (node.Is("assert_statement")) break;
    }
    return hash;
  }

  uint64_t Add(Node node, uint64_t place, bool may_hold_table) {
    std::vector<Node> rows;
    const uint64_t hash = absl::HashOf(place, Hash(node, may_hold_table ? &rows : nullptr));
    statements_.push_back({node, hash, place});
    for (const Node row : rows) statements_.push_back({row, absl::HashOf(hash, Hash(row, nullptr)), hash});
    return hash;
  }

  void AddStatement(Node node, uint64_t place) {
    if (node.Is({"import_statement", "import_from_statement", "pass_statement"})) return;
    if (node.Is("expression_statement") && node.Child(0).Is("string") && !Has(node.text(), ">>>")) return;
    if (node.Is("decorated_definition")) {
      const Node definition = node.Field("definition");
      const uint64_t owner = absl::HashOf(place, Hash(definition, nullptr));
      for (const Node child : node.children()) {
        if (child != definition) Add(child, owner, true);
      }
      node = definition;
    }
    const bool names_cases = node.Child(0).Is("assignment") &&
                             (place == 0 || Has(absl::AsciiStrToLower(node.Child(0).Child(0).text()), "cases"));
    const uint64_t hash = Add(node, place, names_cases || node.Is("for_statement"));
    for (const Node child : node.children()) {
      if (child.Is("block")) AddBlock(child, hash);
      if (IsClause(child)) AddStatement(child, hash);
    }
  }

  void AddBlock(Node block, uint64_t place) {
    for (const Node child : block.children()) AddStatement(child, place);
  }

  PythonModule& module_;
  std::vector<Statement> statements_;
};

}  // namespace

std::vector<Statement> OutlineOf(PythonModule& module) { return Outliner(module).Outline(); }

std::vector<Statement> Difference(const std::vector<Statement>& these, const std::vector<Statement>& those) {
  absl::flat_hash_map<uint64_t, int> counts;
  for (const Statement& statement : those) ++counts[statement.hash];
  std::vector<Statement> missing;
  for (const Statement& statement : these) {
    if (--counts[statement.hash] < 0) missing.push_back(statement);
  }
  return missing;
}

}  // namespace baton::audit
