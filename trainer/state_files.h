// What a checkpoint holds beside the weights: named tensors, in one file or in one for each rank.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/ranks/collectives.h"
#include "model/safetensors.h"

namespace baton {

// The files `stem`.safetensors, or `stem`-00001-of-0000N.safetensors and so on, of a checkpoint. Tensors are found by
// name, so any number of ranks can read what any other wrote.
class StateFiles {
 public:
  StateFiles(const std::filesystem::path& checkpoint, std::string stem);

  // Writes and syncs this rank's file. Null `ranks` are this process alone.
  absl::Status Write(const Ranks* ranks, std::span<const NamedTensor> tensors,
                     const std::map<std::string, std::string>& metadata = {}) const;

  bool Exist() const { return !List().empty(); }

  // Of the first file. These two give BadInput if there is none.
  absl::StatusOr<std::map<std::string, std::string>> Metadata() const;
  absl::Status Read(std::span<const NamedTensor> tensors) const;

 private:
  std::vector<std::filesystem::path> List() const;

  std::filesystem::path folder_;
  std::string stem_;
};

}  // namespace baton
