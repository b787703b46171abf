// The weight files of a model folder.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "model/blueprint.h"
#include "model/kernels/matmul/packed_matrix.h"
#include "model/safetensors.h"

namespace baton {

inline constexpr const char* kWeightsFile = "model.safetensors";

// Writes the index of a model that its ranks save in shards.
absl::Status WriteShardIndex(const std::filesystem::path& folder, const Weights& weights, int ranks);

// Whether packed weights hold `parameter` in the checkpoint's format, with no float32 value.
bool StaysPacked(const Parameter& parameter);

// One safetensors file or an index with its shards, matched against a blueprint by their headers alone. It understands
// plain floats, DeepSeek-V4.1's FP8 and FP4 with their scales, and experts fused as transformers 5 holds them.
// Every error is BadInput.
class WeightFiles {
 public:
  // Every parameter but the adapters must be there with its shape, and every tensor must be used or ignored.
  // `blueprint` must outlive the result.
  static absl::StatusOr<WeightFiles> Open(const std::filesystem::path& folder, const Blueprint& blueprint);

  // The same, and checks that the weights fit in memory when packed.
  static absl::StatusOr<WeightFiles> OpenToPack(const std::filesystem::path& folder, const Blueprint& blueprint);

  // Fills the parameters that this rank holds and checks that they are finite. One that is not allocated is only
  // checked.
  absl::Status Read() const;

  // The same, but a parameter that StaysPacked gets a new packed or mapped matrix. `weights` are the blueprint's.
  absl::Status ReadPacked(Weights& weights) const;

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

    // These two are for a matrix.
    MatrixShape shape() const;
    int64_t rows_per_scale() const;
  };

  absl::Status OpenFiles(const std::filesystem::path& folder);
  absl::StatusOr<Source> Match(const Parameter& parameter, int experts) const;
  absl::StatusOr<Source> MatchQuantized(const Parameter& parameter, const Location& values) const;
  absl::StatusOr<Source> MatchFusedExpert(const Parameter& parameter, int experts) const;
  int64_t PackedBytes() const;

  // Reads a matrix a few rows at a time, and checks them. `use` gets the first one's index, their codes and their
  // values.
  static absl::Status ReadRows(const Source& source,
                               absl::FunctionRef<void(int64_t, const StoredMatrix&, const at::Tensor&)> use);
  static absl::Status ReadFloats(const Source& source);
  static absl::StatusOr<std::shared_ptr<const StoredMatrix>> Map(const Source& source);

  std::deque<SafetensorsFile> files_;
  std::map<std::string, Location> locations_;
  std::vector<Source> sources_;
};

}  // namespace baton
