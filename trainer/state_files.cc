#include "trainer/state_files.h"

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "base/status.h"
#include "model/division.h"

namespace baton {

// In a subfolder, because some servers load every safetensors file that lies beside config.json.
StateFiles::StateFiles(const fs::path& checkpoint, std::string stem)
    : folder_(checkpoint / "trainer_state"), stem_(std::move(stem)) {}

absl::Status StateFiles::Write(const Ranks* ranks, std::span<const NamedTensor> tensors,
                               const std::map<std::string, std::string>& metadata) const {
  RETURN_IF_ERROR(CreateFolders(folder_));
  const std::string name = ranks != nullptr ? ShardName(stem_, ranks->rank, ranks->size) : stem_ + ".safetensors";
  RETURN_IF_ERROR(WriteSafetensors(folder_ / name, tensors, metadata));
  return SyncPath(folder_);
}

absl::StatusOr<std::map<std::string, std::string>> StateFiles::Metadata() const {
  const std::vector<fs::path> paths = List();
  if (paths.empty()) return BadInput(folder_.string(), " has no ", stem_, ".safetensors, nor shards of it");
  ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(paths.front()));
  return file.metadata();
}

absl::Status StateFiles::Read(std::span<const NamedTensor> tensors) const {
  std::vector<NamedTensor> missing(tensors.begin(), tensors.end());
  for (const fs::path& path : List()) {
    ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(path));
    for (NamedTensor& tensor : std::exchange(missing, {})) {
      if (file.tensors().contains(tensor.name)) {
        RETURN_IF_ERROR(file.ReadInto(tensor.name, tensor.value));
      } else {
        missing.push_back(std::move(tensor));
      }
    }
  }
  if (missing.empty()) return absl::OkStatus();
  return BadInput((folder_ / stem_).string(), "*.safetensors: tensor ", missing.front().name, " is missing");
}

std::vector<fs::path> StateFiles::List() const {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with(stem_) && name.ends_with(".safetensors")) paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace baton
