// Where a backup's objects are, and how its records are framed. docs/backup.md describes the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/backup.pb.h"
#include "rollout/record/run_folder.h"

namespace baton::backup {

inline constexpr int kFormat = 1;
inline constexpr int64_t kPieceBytes = 8 << 20;
inline constexpr int64_t kSealBytes = 80;  // Of a record's first line, which holds its checksum.
inline constexpr char kHeadsFolder[] = "heads";

inline std::string HeadKey(const std::string& name) { return kHeadsFolder + ("/" + name); }
inline std::string PiecesFolder(const std::string& name) { return "pieces/" + name; }

// Relative to a run's folder.
std::filesystem::path BlobPath(const std::string& id);

// Whether `path` names something strictly inside the folder that it is relative to.
bool StaysInside(const std::filesystem::path& path);

std::string Seal(const google::protobuf::MessageLite& record);

// DataLoss if it is damaged, and InvalidArgument if its format is newer. Errors call it `what`.
absl::Status Unseal(std::string_view bytes, std::string_view what, google::protobuf::MessageLite& record);

// Likewise, and NotFound if the folder has never had a backup.
absl::StatusOr<proto::BackupState> ReadState(const RunFolder& folder);

absl::Status WriteState(const RunFolder& folder, const proto::BackupState& state);

// As "2026-01-31 12:00:00 UTC".
std::string TimeText(int64_t unix_millis);

}  // namespace baton::backup
