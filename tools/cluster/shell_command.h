#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/shell_word.h"

namespace baton {

inline std::string ShellCommand(const std::vector<std::string>& argv) {
  return absl::StrJoin(argv, " ", [](std::string* line, const std::string& word) { *line += ShellWord(word); });
}

}  // namespace baton
