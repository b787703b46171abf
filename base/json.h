// JSON without exceptions at the edges. Objects keep their order.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"

namespace baton {

using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 200;

// InvalidArgument, naming line and column, for bad syntax or nesting beyond kMaxJsonDepth.
absl::StatusOr<Json> ParseJson(std::string_view text);

// ReadUserText and ParseJson. Errors name the file.
absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path);

// One line, or indented by `indent`. Invalid UTF-8 becomes U+FFFD; NaN and infinities become null.
std::string DumpJson(const Json& json, int indent = -1);

}  // namespace baton
