// Files of records: JSON objects, one a line or one array of them, or the rows of a Parquet file.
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

struct RecordFile {
  std::string name;                // For errors.
  std::string bytes;               // JSON, in any form that DecodeText takes.
  std::string_view unit = "line";  // What errors call a line of it.
};

// Refuses folders and other formats by name. Of a Parquet file it reads the first `limit` rows, or all for 0.
absl::StatusOr<RecordFile> ReadRecordFile(const std::filesystem::path& path, size_t limit = 0);

// Visits the first `limit` objects, or all for 0, with the line on which each starts. Errors, the visitor's too, get
// the file's name and the line; holding no object is one.
absl::Status ForEachRecord(const RecordFile& file, size_t limit,
                           absl::FunctionRef<absl::Status(const Json& record, size_t line)> visit);

}  // namespace baton
