#include "sandbox/journal.h"

#include <string>
#include <string_view>

#include "base/files.h"
#include "base/status.h"
#include "sandbox/container/replace_file.h"
#include "sandbox/guest/wire.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {
namespace {

constexpr int64_t kLeastRoom = 256 << 10;

std::string Encode(const proto::SandboxState& update) {
  std::string bytes;
  wire::Append(bytes, update.SerializeAsString());
  return bytes;
}

}  // namespace

absl::StatusOr<Journal> Journal::Read(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  Journal journal(path);
  std::string_view rest = bytes;
  for (std::string update; wire::Take(rest, update);) {
    if (!journal.state_.MergeFromString(update)) return absl::DataLossError(path.string() + " is damaged");
  }
  return journal;
}

absl::Status Journal::Append(const proto::SandboxState& update) {
  state_.MergeFrom(update);
  room_ -= static_cast<int64_t>(update.ByteSizeLong());
  if (file_.valid() && room_ >= 0) {
    return AsOurFailure(WithContext(WriteAll(file_.get(), Encode(update)), path_.string()));
  }
  const std::string whole = Encode(state_);
  absl::StatusOr<UniqueFd> file = container::ReplaceFile(path_, whole);
  if (!file.ok()) return AsOurFailure(file.status());
  file_ = *std::move(file);
  room_ = kLeastRoom + std::ssize(whole);
  return absl::OkStatus();
}

}  // namespace baton::sandbox
