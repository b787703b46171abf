// The weight files of a model folder.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/blueprint.h"
#include "model/safetensors.h"

namespace baton {

inline constexpr const char* kWeightsFile = "model.safetensors";

// One safetensors file or an index with its shards, matched against a blueprint by their headers alone. It understands
// plain floats, DeepSeek-V4.1's FP8 and FP4 with their scales, and experts fused as transformers 5 holds them.
// Every error is BadInput.
class WeightFiles {
 public:
  // Every parameter but the adapters must be there with its shape, and every tensor must be used or ignored.
  // `blueprint` must outlive the result.
  static absl::StatusOr<WeightFiles> Open(const std::filesystem::path& folder, const Blueprint& blueprint);

  // Fills the blueprint's parameters and checks that they are finite. One that is not allocated is only checked.
  absl::Status Read() const;

 private:
  struct Location {
    const SafetensorsFile* file = nullptr;
    const StoredTensor* tensor = nullptr;
    std::string name;
  };

  struct Source {
    const Parameter* parameter = nullptr;
    Location values;
    int64_t first = 0;  // Where the parameter starts in a tensor of fused experts.
    Location scales;    // For FP8 and FP4.
  };

  absl::Status OpenFiles(const std::filesystem::path& folder);
  absl::StatusOr<Source> Match(const Parameter& parameter, int experts) const;
  absl::StatusOr<Source> MatchQuantized(const Parameter& parameter, const Location& values) const;
  absl::StatusOr<Source> MatchFusedExpert(const Parameter& parameter, int experts) const;
  static absl::Status Dequantize(const Source& source, const at::Tensor& destination);

  std::deque<SafetensorsFile> files_;
  std::map<std::string, Location> locations_;
  std::vector<Source> sources_;
};

}  // namespace baton
