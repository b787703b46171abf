#include "rollout/backup/format.h"

#include <algorithm>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"

namespace baton::backup {
namespace {

constexpr char kMagic[] = "baton-backup";

fs::path StateFile(const RunFolder& folder) { return folder.root / "backup.state"; }

}  // namespace

fs::path BlobPath(const std::string& id) { return RunFolder().blobs() / id.substr(0, 2) / id; }

bool StaysInside(const fs::path& path) {
  return !path.empty() && path.is_relative() &&
         std::ranges::none_of(path, [](const fs::path& part) { return part == ".." || part == "."; });
}

std::string Seal(const google::protobuf::MessageLite& record) {
  const std::string body = record.SerializeAsString();
  return absl::StrCat(kMagic, " ", kFormat, " ", Sha256Hex(body), "\n", body);
}

absl::Status Unseal(std::string_view bytes, std::string_view what, google::protobuf::MessageLite& record) {
  const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(bytes, absl::MaxSplits('\n', 1));
  const auto [line, body] = parts;
  const std::vector<std::string_view> words = absl::StrSplit(line.substr(0, kSealBytes), ' ');
  int format = 0;
  const bool is_ours = words.size() >= 2 && words[0] == kMagic && absl::SimpleAtoi(words[1], &format);
  if (is_ours && format > kFormat) {
    return BadInput(what, " has format ", format, ", but this Baton reads up to ", kFormat, "; upgrade Baton");
  }
  if (is_ours && format == kFormat && words.back() == Sha256Hex(body) && record.ParseFromString(body)) {
    return absl::OkStatus();
  }
  return absl::DataLossError(absl::StrCat(what, " does not match its checksum"));
}

absl::StatusOr<proto::BackupState> ReadState(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(StateFile(folder)));
  proto::BackupState state;
  RETURN_IF_ERROR(Unseal(bytes, StateFile(folder).string(), state));
  return state;
}

absl::Status WriteState(const RunFolder& folder, const proto::BackupState& state) {
  return WriteFileAtomically(StateFile(folder), Seal(state));
}

std::string TimeText(int64_t unix_millis) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", absl::FromUnixMillis(unix_millis), absl::UTCTimeZone());
}

}  // namespace baton::backup
