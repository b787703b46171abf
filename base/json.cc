#include "base/json.h"

#include "base/files.h"
#include "base/status.h"

namespace baton {
namespace {

// The parser is iterative, but copying and printing a value recurse.
bool NestsTooDeeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\';
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  if (NestsTooDeeply(text)) return BadInput("JSON is nested more than ", kMaxJsonDepth, " levels deep");
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    constexpr size_t kLongestMessage = 300;  // The library quotes the last token, however long.
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    return BadInput("invalid JSON: ", message.substr(0, kLongestMessage));
  }
}

absl::StatusOr<Json> ReadJsonFile(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(path));
  return WithContext(ParseJson(text), path.string());
}

std::string DumpJson(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace baton
