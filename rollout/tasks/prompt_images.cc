#include "rollout/tasks/prompt_images.h"

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "base/files.h"
#include "base/status.h"
#include "model/image/decode.h"
#include "rollout/tasks/fields.h"

namespace baton {
namespace {

constexpr size_t kMaxTaskImageBytes = 2 * kMaxImageBytes;

absl::StatusOr<std::string> ReadDataUrl(std::string_view url) {
  constexpr std::string_view kMark = ";base64,";
  const size_t mark = url.find(kMark);
  std::string file;
  if (mark != std::string_view::npos && absl::Base64Unescape(url.substr(mark + kMark.size()), &file)) return file;
  return BadInput("a data URL must be data:image/png;base64, or the like, and then valid Base64");
}

absl::StatusOr<std::string> ReadImage(const std::string& source, const fs::path& folder) {
  if (source.starts_with("data:")) return ReadDataUrl(source);
  if (absl::StrContains(source, "://")) return BadInput("Baton fetches no images; give a file's path or a data URL");
  const fs::path path = ResolveUserPath(source, folder);
  if (std::error_code error; !fs::is_regular_file(path, error)) return BadInput("there is no such file");
  absl::StatusOr<std::string> file = ReadFile(path, kMaxImageBytes);
  if (!file.ok()) return BadInput(file.status().message());
  return file;
}

}  // namespace

absl::Status ReadPromptImages(const Json& row, const fs::path& folder, proto::Task& task) {
  ASSIGN_OR_RETURN(const std::vector<std::string> sources, TextList(row, "images"));
  size_t bytes = 0;
  for (const std::string& source : sources) {
    const std::string place = absl::StrCat("\"images[", task.images_size(), "]\"",
                                           source.starts_with("data:") ? "" : ", " + source.substr(0, 200));
    ASSIGN_OR_RETURN(std::string file, WithContext(ReadImage(source, folder), place));
    bytes += file.size();
    if (bytes > kMaxTaskImageBytes) return BadInput("\"images\" exceed ", kMaxTaskImageBytes >> 20, " MiB together");
    RETURN_IF_ERROR(WithContext(DecodeImage(file).status(), place));
    task.add_images(std::move(file));
  }
  return absl::OkStatus();
}

}  // namespace baton
