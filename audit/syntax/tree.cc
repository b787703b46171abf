#include "audit/syntax/tree.h"

#include <tree_sitter/api.h>

#include <memory>
#include <optional>

#include "audit/syntax/cpu_budget.h"

extern "C" const TSLanguage* tree_sitter_bash();
extern "C" const TSLanguage* tree_sitter_python();

namespace baton::audit {
namespace {

constexpr size_t kMaxSourceBytes = 512 << 10;
constexpr size_t kMaxTreeDepth = 200;
constexpr double kMaxParseSeconds = 1;

// A parser and the names of its grammar, measured once.
struct Grammar {
  explicit Grammar(const TSLanguage* language) {
    ts_parser_set_language(parser.get(), language);
    for (uint32_t symbol = 0; symbol < ts_language_symbol_count(language); ++symbol) {
      const std::string_view name = types.emplace_back(ts_language_symbol_name(language, symbol));
      const bool is_named = ts_language_symbol_type(language, symbol) == TSSymbolTypeRegular;
      is_kept.push_back(is_named && !IsOneOf(name, {"comment", "line_continuation", "string_start", "string_end"}));
    }
    fields.emplace_back();
    for (uint32_t field = 1; field <= ts_language_field_count(language); ++field) {
      fields.emplace_back(ts_language_field_name_for_id(language, field));
    }
  }

  std::unique_ptr<TSParser, decltype(&ts_parser_delete)> parser{ts_parser_new(), ts_parser_delete};
  std::vector<std::string_view> types;
  std::vector<char> is_kept;
  std::vector<std::string_view> fields;
};

Grammar& GrammarOf(Language language) {
  if (language == Language::kBash) {
    thread_local Grammar bash(tree_sitter_bash());
    return bash;
  }
  thread_local Grammar python(tree_sitter_python());
  return python;
}

// Feeds the parser in small pieces, since a scanner that looks far ahead reports no progress.
struct TimedInput {
  bool IsLate() {
    if (++calls % 64 != 0) return is_late;
    if (!budget) budget.emplace(kMaxParseSeconds);
    return is_late = budget->IsSpent();
  }

  static const char* Read(void* payload, uint32_t offset, TSPoint, uint32_t* size) {
    TimedInput& input = *static_cast<TimedInput*>(payload);
    const std::string_view piece =
        input.IsLate() || offset > input.source.size() ? "" : input.source.substr(offset, 4096);
    *size = piece.size();
    return piece.data();
  }

  static bool ShouldStop(TSParseState* state) { return static_cast<TimedInput*>(state->payload)->IsLate(); }

  std::string_view source;
  std::optional<CpuBudget> budget;
  int64_t calls = 0;
  bool is_late = false;
};

// Appends the subtree at the cursor. Returns false if some of it was too deep.
bool CopySubtree(const Grammar& grammar, std::string_view source, TSTreeCursor& cursor, size_t parent, size_t depth,
                 std::vector<Node::Entry>& entries) {
  const TSNode node = ts_tree_cursor_current_node(&cursor);
  const TSSymbol symbol = ts_node_symbol(node);
  const bool is_error = symbol >= grammar.types.size();
  const std::string_view type = is_error ? "ERROR" : grammar.types[symbol];
  const bool is_named = is_error || grammar.is_kept[symbol];
  if (!is_named && IsOneOf(type, {"(", ")", ",", ".", "[", "]", ":", "=", "comment"})) return true;
  const std::string_view field = grammar.fields[ts_tree_cursor_current_field_id(&cursor)];
  if (!is_named && !field.starts_with("operator")) return true;
  if (depth == kMaxTreeDepth) return false;
  const size_t index = entries.size();
  const size_t begin = std::min<size_t>(ts_node_start_byte(node), source.size());
  entries.push_back({.type = type,
                     .field = field,
                     .text = source.substr(begin, ts_node_end_byte(node) - begin),
                     .begin = static_cast<uint32_t>(begin),
                     .to_parent = static_cast<uint32_t>(index - parent)});
  bool is_complete = true;
  if (ts_tree_cursor_goto_first_child(&cursor)) {
    do {
      is_complete &= CopySubtree(grammar, source, cursor, index, depth + 1, entries);
    } while (ts_tree_cursor_goto_next_sibling(&cursor));
    ts_tree_cursor_goto_parent(&cursor);
  }
  entries[index].size = entries.size() - index;
  return is_complete;
}

}  // namespace

const Node::Entry Node::kNull;

Node Node::next() const {
  const Node sibling(entry_ + entry_->size);
  return parent() && parent().Contains(sibling) ? sibling : Node();
}

Node Node::Child(int index) const {
  for (const Node child : children()) {
    if (index-- == 0) return child;
  }
  return {};
}

Node Node::Field(std::string_view name) const {
  for (const Node child : children()) {
    if (child.field() == name) return child;
  }
  return {};
}

Node Node::Enclosing(Words types) const {
  Node node = parent();
  while (node && !node.Is(types)) node = node.parent();
  return node;
}

Tree::Tree(Language language, std::string source) : source_(std::move(source)) {
  is_complete_ = source_.size() <= kMaxSourceBytes;
  if (!is_complete_) return;
  Grammar& grammar = GrammarOf(language);
  TimedInput input{.source = source_};
  const std::unique_ptr<TSTree, decltype(&ts_tree_delete)> tree(
      ts_parser_parse_with_options(grammar.parser.get(), nullptr,
                                   {.payload = &input, .read = TimedInput::Read, .encoding = TSInputEncodingUTF8},
                                   {.payload = &input, .progress_callback = TimedInput::ShouldStop}),
      ts_tree_delete);
  if (tree == nullptr || input.is_late) {
    ts_parser_reset(grammar.parser.get());
    is_complete_ = false;
    return;
  }
  has_errors_ = ts_node_has_error(ts_tree_root_node(tree.get()));
  entries_.reserve(source_.size() / 3 + 8);
  TSTreeCursor cursor = ts_tree_cursor_new(ts_tree_root_node(tree.get()));
  is_complete_ = CopySubtree(grammar, source_, cursor, 0, 0, entries_);
  ts_tree_cursor_delete(&cursor);
}

}  // namespace baton::audit
