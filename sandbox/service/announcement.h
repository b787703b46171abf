// The files by which nodes tell gateways where they are: *.json, as {"version": 1, "url": "https://HOST:PORT"}.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace baton::sandbox {

inline constexpr char kAnnouncementExtension[] = ".json";

// The file is `stem` with the extension. No two nodes may have the same.
absl::Status AnnounceNode(const std::filesystem::path& folder, const std::string& stem, const std::string& url);

// Leaves the file alone if a successor has written another URL there.
void WithdrawNode(const std::filesystem::path& folder, const std::string& stem, const std::string& url);

// The URL. Errors name the file.
absl::StatusOr<std::string> ReadNodeAnnouncement(const std::filesystem::path& file);

}  // namespace baton::sandbox
