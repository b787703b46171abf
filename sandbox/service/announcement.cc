#include "sandbox/service/announcement.h"

#include <unistd.h>

#include "base/files.h"
#include "base/json.h"
#include "base/status.h"

namespace baton::sandbox {
namespace {

constexpr int kAnnouncementVersion = 1;

}  // namespace

absl::Status AnnounceNode(const fs::path& folder, const std::string& stem, const std::string& url) {
  const Json announcement = {{"version", kAnnouncementVersion}, {"url", url}};
  return WriteFileAtomically(folder / (stem + kAnnouncementExtension), DumpJson(announcement) + "\n");
}

void WithdrawNode(const fs::path& folder, const std::string& stem, const std::string& url) {
  const fs::path file = folder / (stem + kAnnouncementExtension);
  if (ReadNodeAnnouncement(file).value_or("") == url) ::unlink(file.c_str());
}

absl::StatusOr<std::string> ReadNodeAnnouncement(const fs::path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(file, 64 << 10));
  ASSIGN_OR_RETURN(const Json announcement, WithContext(ParseJson(text), file.string()));
  const auto version = announcement.find("version");
  const auto url = announcement.find("url");
  if (version != announcement.end() && *version != kAnnouncementVersion) {
    return BadInput(file.string(), " has version ", DumpJson(*version), ", and this Baton reads ",
                    kAnnouncementVersion);
  }
  if (version == announcement.end() || url == announcement.end() || !url->is_string()) {
    return BadInput(file.string(), R"( is not as {"version": 1, "url": "https://HOST:PORT"})");
  }
  return url->get<std::string>();
}

}  // namespace baton::sandbox
