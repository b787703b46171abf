// A Dockerfile's lines, continuations, comments, directives and here-documents, as BuildKit reads them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::dockerfile {

struct Heredoc {
  std::string Content() const;

  std::string name;
  std::string lines;         // As written.
  bool expands = true;       // Its name has no quotes.
  bool strips_tabs = false;  // "<<-"
};

struct Instruction {
  std::optional<std::string> Flag(std::string_view name) const;
  // On one line, without here-documents.
  std::string Text() const;

  int line = 0;
  char escape = '\\';
  std::string keyword;                                     // In capitals.
  std::vector<std::pair<std::string, std::string>> flags;  // Without dashes. Values are as written.
  std::string arguments;
  std::optional<std::vector<std::string>> list;  // The arguments, if they are a JSON array of strings.
  std::vector<Heredoc> heredocs;
};

// "line N: " starts each error.
absl::StatusOr<std::vector<Instruction>> Parse(std::string_view text);

absl::Status AtLine(const Instruction& instruction, const absl::Status& status);

// At white space outside quotes. Quotes and escapes stay in the words.
std::vector<std::string> SplitWords(std::string_view text, char escape);

}  // namespace baton::dockerfile
