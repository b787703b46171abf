// TOML without exceptions. Slow to compile, so include it only where a file is read.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

#define TOML_EXCEPTIONS 0
#include "toml++/toml.h"

namespace baton {

// `error` words the refusal of a line.
inline absl::StatusOr<toml::table> ParseToml(std::string_view text,
                                             absl::FunctionRef<absl::Status(int line, std::string_view cause)> error) {
  // toml++ bounds the nesting of values but not of dotted keys, over which it recurses.
  constexpr int kMaxDotsInLine = 1000;
  int line = 0;
  for (const std::string_view content : absl::StrSplit(text, '\n')) {
    ++line;
    if (std::ranges::count(content, '.') > kMaxDotsInLine) {
      return error(line, absl::StrCat("a line may hold at most ", kMaxDotsInLine, " dots"));
    }
  }
  toml::parse_result result = toml::parse(text);
  if (result.failed()) return error(static_cast<int>(result.error().source().begin.line), result.error().description());
  return std::move(result).table();
}

}  // namespace baton
