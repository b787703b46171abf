// Rewrites the two things that tree-sitter's Bash grammar gets wrong: here-documents (several on a line, one before
// a semicolon, a body that starts with a backslash or with spaces), and the end of a line with a long pipeline.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace baton::audit {

struct HereDocument {
  size_t begin = 0;  // Of the body.
  size_t end = 0;
  bool expands = false;
  bool strips_tabs = false;
};

struct ShellLayout {
  // Every byte keeps its offset. A here-document is a redirection from a file, and comments and bodies are blank.
  std::string script;
  std::map<size_t, HereDocument> documents;  // By the offset of that redirection's "<".
};

ShellLayout LayOutShell(std::string_view script);

}  // namespace baton::audit
