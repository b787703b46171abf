// Files of JSON objects: one a line, or one array of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/json.h"

namespace baton {

inline constexpr uint64_t kMaxRecordFileBytes = uint64_t{1} << 30;
inline constexpr size_t kMaxRecordBytes = size_t{64} << 20;

// A file's bytes. Refuses, by name, folders and formats that are not JSON.
absl::StatusOr<std::string> ReadRecordFile(const std::filesystem::path& path);

// Visits the first `limit` objects, or all for 0, with the line on which each starts. `bytes` may be in any form that
// DecodeText takes. Errors, the visitor's too, get the source and the line; holding no object is one.
absl::Status ForEachRecord(std::string_view bytes, std::string_view source_name, size_t limit,
                           absl::FunctionRef<absl::Status(const Json& record, size_t line)> visit);

}  // namespace baton
