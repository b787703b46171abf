// Parquet files, which the program baton-parquet decodes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace baton {

// By its name or its first bytes. A pipe is left unread.
bool IsParquet(const std::filesystem::path& path);

// The first `limit` rows, or all for 0, one a line. Every failure is InvalidArgument and names the file.
absl::StatusOr<std::string> ParquetToJsonLines(const std::filesystem::path& path, size_t limit, uint64_t max_bytes);

}  // namespace baton
