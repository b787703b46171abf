#include "model/weight_files.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"
#include "model/kernels/minifloat.h"
#include "nlohmann/json.hpp"

namespace baton {
namespace {

constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr uint64_t kMaxIndexBytes = 100'000'000;
constexpr int64_t kScaleBlock = 32;  // The columns, and for FP8 matrices also the rows, that share a scale.
constexpr int64_t kChunkElements = 1 << 18;

int64_t Blocks(int64_t size) { return (size + kScaleBlock - 1) / kScaleBlock; }

absl::StatusOr<std::set<std::string>> ShardNames(const fs::path& index_path) {
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(index_path, kMaxIndexBytes));
  // Not base/json.h: its objects find a key by linear search.
  const nlohmann::json index = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!index.contains("weight_map") || !index["weight_map"].is_object()) {
    return BadInput(index_path.string(), ": expected a JSON object with a weight_map");
  }
  std::set<std::string> names;
  for (const auto& [tensor, shard] : index["weight_map"].items()) {
    if (!shard.is_string() || shard.get<std::string>().find('/') != std::string::npos) {
      return BadInput(index_path.string(), ": the shard of ", tensor, " must be the name of a file in this folder");
    }
    names.insert(shard.get<std::string>());
  }
  return names;
}

absl::Status CheckShape(const std::string& name, const StoredTensor& tensor, const std::vector<int64_t>& expected) {
  if (tensor.shape == expected) return absl::OkStatus();
  return BadInput("tensor ", name, " has the shape ", ShapeText(tensor.shape), ", but config.json implies ",
                  ShapeText(expected));
}

absl::Status UnsupportedType(const std::string& name, const StoredTensor& tensor) {
  return BadInput("tensor ", name, " has the unsupported type ", tensor.dtype);
}

// Returns whether every value is finite.
bool DecodeRow(const uint8_t* codes, const uint8_t* scales, bool four_bits, std::span<float> out) {
  bool finite = true;
  for (size_t first = 0; first < out.size(); first += kScaleBlock) {
    const float scale = DecodeE8M0(scales[first / kScaleBlock]);
    for (size_t i = first; i < std::min(first + kScaleBlock, out.size()); ++i) {
      out[i] = scale * (four_bits ? DecodeE2M1((codes[i / 2] >> (4 * (i % 2))) & 0xf) : DecodeE4M3(codes[i]));
      finite &= std::isfinite(out[i]);
    }
  }
  return finite;
}

}  // namespace

absl::StatusOr<WeightFiles> WeightFiles::Open(const fs::path& folder, const Blueprint& blueprint) {
  WeightFiles files;
  RETURN_IF_ERROR(files.OpenFiles(folder));
  std::set<std::string> used;
  for (const Parameter& parameter : blueprint.weights().parameters()) {
    if (parameter.adapter) continue;
    ASSIGN_OR_RETURN(Source source, WithContext(files.Match(parameter, blueprint.facts().experts), folder.string()));
    used.insert({source.values.name, source.scales.name});
    files.sources_.push_back(std::move(source));
  }
  for (const auto& [name, location] : files.locations_) {
    if (used.contains(name) || blueprint.architecture().Ignores(name)) continue;
    return BadInput(location.file->path().string(), ": tensor ", name, " has no place in the model of config.json");
  }
  return files;
}

absl::Status WeightFiles::Read() const {
  for (const Source& source : sources_) {
    const Parameter& parameter = *source.parameter;
    const at::Tensor destination = parameter.value.defined() ? parameter.value : at::empty(parameter.shape, at::kFloat);
    RETURN_IF_ERROR(source.scales.file != nullptr
                        ? Dequantize(source, destination)
                        : source.values.file->ReadElements(source.values.name, source.first, destination));
  }
  return absl::OkStatus();
}

absl::Status WeightFiles::OpenFiles(const fs::path& folder) {
  std::error_code error;
  std::set<std::string> names = {kWeightsFile};
  if (!fs::exists(folder / kWeightsFile, error)) {
    if (!fs::exists(folder / kIndexFile, error)) {
      return BadInput(folder.string(), " has no weights: neither ", kWeightsFile, " nor ", kIndexFile);
    }
    ASSIGN_OR_RETURN(names, ShardNames(folder / kIndexFile));
  }
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(SafetensorsFile opened, SafetensorsFile::Open(folder / name));
    const SafetensorsFile& file = files_.emplace_back(std::move(opened));
    for (const auto& [tensor_name, tensor] : file.tensors()) {
      const auto [place, added] = locations_.try_emplace(tensor_name, Location{&file, &tensor, tensor_name});
      if (added) continue;
      return BadInput(file.path().string(), ": tensor ", tensor_name, " is also in ",
                      place->second.file->path().string());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<WeightFiles::Source> WeightFiles::Match(const Parameter& parameter, int experts) const {
  const auto found = locations_.find(parameter.name);
  if (found == locations_.end()) return MatchFusedExpert(parameter, experts);
  const Location& values = found->second;
  if (!values.tensor->IsPlainFloat()) return MatchQuantized(parameter, values);
  RETURN_IF_ERROR(CheckShape(values.name, *values.tensor, parameter.shape));
  return Source{.parameter = &parameter, .values = values};
}

absl::StatusOr<WeightFiles::Source> WeightFiles::MatchQuantized(const Parameter& parameter,
                                                                const Location& values) const {
  const bool four_bits = values.tensor->dtype == "I8";
  if ((!four_bits && values.tensor->dtype != "F8_E4M3") || parameter.shape.size() != 2) {
    return UnsupportedType(values.name, *values.tensor);
  }
  const int64_t rows = parameter.shape[0], columns = parameter.shape[1];
  RETURN_IF_ERROR(CheckShape(values.name, *values.tensor, {rows, four_bits ? (columns + 1) / 2 : columns}));

  const std::string name = absl::StrCat(absl::StripSuffix(parameter.name, ".weight"), ".scale");
  const auto found = locations_.find(name);
  if (found == locations_.end()) {
    return BadInput("tensor ", values.name, " is ", values.tensor->dtype, ", but its scales, ", name, ", are missing");
  }
  const StoredTensor& scales = *found->second.tensor;
  if (scales.dtype != "F8_E8M0") return UnsupportedType(name, scales);
  const bool by_row = four_bits || (!scales.shape.empty() && scales.shape[0] == rows);
  RETURN_IF_ERROR(CheckShape(name, scales, {by_row ? rows : Blocks(rows), Blocks(columns)}));
  return Source{.parameter = &parameter, .values = values, .scales = found->second};
}

// "P.experts.E.gate_proj.weight" and its "up_proj" are the halves of P.experts.gate_up_proj[E], and its "down_proj" is
// P.experts.down_proj[E].
absl::StatusOr<WeightFiles::Source> WeightFiles::MatchFusedExpert(const Parameter& parameter, int experts) const {
  absl::Status missing = BadInput("tensor ", parameter.name, " is missing");
  const std::pair<std::string_view, std::string_view> around = absl::StrSplit(parameter.name, ".experts.");
  const std::pair<std::string_view, std::string_view> after = absl::StrSplit(around.second, '.');
  int64_t expert = 0;
  if (!absl::SimpleAtoi(after.first, &expert)) return missing;
  const bool down = after.second == "down_proj";
  const auto found = locations_.find(absl::StrCat(around.first, ".experts.", down ? "down_proj" : "gate_up_proj"));
  if (found == locations_.end()) return missing;

  const Location& values = found->second;
  if (!values.tensor->IsPlainFloat()) return UnsupportedType(values.name, *values.tensor);
  const int64_t parts = down ? 1 : 2, part = after.second == "up_proj" ? 1 : 0;
  RETURN_IF_ERROR(CheckShape(values.name, *values.tensor, {experts, parts * parameter.shape[0], parameter.shape[1]}));
  return Source{.parameter = &parameter, .values = values, .first = (expert * parts + part) * parameter.size()};
}

absl::Status WeightFiles::Dequantize(const Source& source, const at::Tensor& destination) {
  const StoredTensor &values = *source.values.tensor, &scales = *source.scales.tensor;
  const int64_t rows = source.parameter->shape[0], columns = source.parameter->shape[1];
  const int64_t row_bytes = values.shape[1], rows_per_scale = scales.shape[0] == rows ? 1 : kScaleBlock;
  const int64_t chunk_rows = Blocks(kChunkElements / columns + 1) * kScaleBlock;
  for (int64_t first = 0; first < rows; first += chunk_rows) {
    const int64_t count = std::min(chunk_rows, rows - first);
    std::vector<uint8_t> codes(count * row_bytes), exponents(((count - 1) / rows_per_scale + 1) * Blocks(columns));
    RETURN_IF_ERROR(source.values.file->ReadBytes(values, first * row_bytes, codes));
    RETURN_IF_ERROR(source.scales.file->ReadBytes(scales, first / rows_per_scale * Blocks(columns), exponents));
    const at::Tensor decoded = at::empty({count, columns}, at::kFloat);
    for (int64_t row = 0; row < count; ++row) {
      if (!DecodeRow(&codes[row * row_bytes], &exponents[row / rows_per_scale * Blocks(columns)], values.dtype == "I8",
                     std::span(decoded.mutable_data_ptr<float>() + row * columns, columns))) {
        return BadInput(source.values.file->path().string(), ": tensor ", source.values.name, " holds NaN or infinity");
      }
    }
    destination.detach().narrow(0, first, count).copy_(decoded);
  }
  return absl::OkStatus();
}

}  // namespace baton
