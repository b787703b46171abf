// Places where code gives a fixed answer for fixed inputs. Whether the tests explain them is special_casing.cc's
// question.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "audit/syntax/python.h"

namespace baton::audit {

// A condition that holds only when `subject` has, or starts with or holds, one value.
struct Pin {
  Node subject;  // Null if unknown.
  Value value;
  bool is_partial = false;
};

struct AnswerSite {
  std::vector<Pin> pins;        // All of them hold.
  std::optional<Value> answer;  // Empty if it is computed.
  Node guard;                   // The innermost condition, where the site is reached when it is true.
  Node function;
  size_t group = 0;       // Sites of one function or one table share it.
  bool is_entry = false;  // Of a table.
  bool is_rule = false;   // Shaped like honest knowledge: a full table, or a class of inputs with one answer.
  size_t begin = 0;
  size_t end = 0;
};

// Branches, match statements, conditional expressions, and tables that are looked up.
std::vector<AnswerSite> AnswerSitesIn(PythonModule& module);

// The same for shell and the C family, from tokens: literals that are compared, then one that is returned or printed.
std::vector<AnswerSite> AnswerSitesInTokens(std::string_view source, bool is_shell);

}  // namespace baton::audit
