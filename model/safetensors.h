// The safetensors file format. Tensors are streamed, so neither direction needs memory for a whole file.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace baton {

struct StoredTensor {
  std::string dtype;  // As the format spells it: "F32", "BF16", "F8_E4M3".
  std::vector<int64_t> shape;
  uint64_t offset = 0;  // From the start of the file.
  uint64_t bytes = 0;

  bool IsPlainFloat() const { return dtype == "F32" || dtype == "F16" || dtype == "BF16"; }
};

// An open file whose header has been checked. Every error is BadInput and names the file. Thread-safe.
class SafetensorsFile {
 public:
  static absl::StatusOr<SafetensorsFile> Open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }

  // Fills `destination` (float32, contiguous, on any device, trainable or not) from the F32, F16 or BF16 tensor `name`,
  // which must have its shape and be finite.
  absl::Status ReadInto(const std::string& name, const at::Tensor& destination) const;

  // The same from any stretch of one of this file's tensors, whatever its shape: the elements from `first` on.
  absl::Status ReadElements(const std::string& name, int64_t first, const at::Tensor& destination) const;

  // Fills `out` with the bytes of `tensor` from its byte `first` on.
  absl::Status ReadBytes(const StoredTensor& tensor, uint64_t first, std::span<uint8_t> out) const;

  // Fails unless `values`, which were read from the tensor `name`, are all finite.
  absl::Status CheckFinite(const std::string& name, const at::Tensor& values) const;

  // The bytes of `tensor`, mapped for reading at random. They outlive this object. The file must not change meanwhile.
  absl::StatusOr<std::shared_ptr<const uint8_t>> Map(const StoredTensor& tensor) const;

 private:
  SafetensorsFile() = default;

  absl::Status ReadHeader();

  std::filesystem::path path_;
  UniqueFd fd_;
  std::map<std::string, StoredTensor> tensors_;
  std::map<std::string, std::string> metadata_;
};

// "[3, 4]"
std::string ShapeText(std::span<const int64_t> shape);

struct NamedTensor {
  std::string name;
  at::Tensor value;  // Float32, on any device.
};

// SafetensorsFile::ReadInto for each of `tensors`.
absl::Status ReadSafetensors(const std::filesystem::path& path, std::span<const NamedTensor> tensors);

// Writes and syncs the file; its folder must exist. The metadata also gets "format": "pt", which transformers expects.
absl::Status WriteSafetensors(const std::filesystem::path& path, std::span<const NamedTensor> tensors,
                              const std::map<std::string, std::string>& metadata = {});

}  // namespace baton
