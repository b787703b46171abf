#include "model/weight_files.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <set>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"
#include "nlohmann/json.hpp"

namespace baton {
namespace {

constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr uint64_t kMaxIndexBytes = 100'000'000;
constexpr int64_t kScaleBlock = kScaleColumns;  // The columns, and for FP8 matrices also the rows, that share a scale.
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

// Engram's tables are most of a checkpoint's rows, and a token reads only a few.
bool StaysInItsFile(const Parameter& parameter) { return parameter.name.ends_with("engram.embed.weight"); }

}  // namespace

absl::Status WriteShardIndex(const fs::path& folder, const Weights& weights, int ranks) {
  nlohmann::json index;
  int64_t bytes = 0;
  for (const Parameter& parameter : weights.parameters()) {
    if (parameter.adapter) continue;
    index["weight_map"][parameter.name] = ShardName("model", parameter.placement.owner, ranks);
    bytes += parameter.size() * sizeof(float);
  }
  index["metadata"]["total_size"] = bytes;
  return WriteFileAtomically(folder / kIndexFile, index.dump(2) + "\n");
}

bool StaysPacked(const Parameter& parameter) {
  return parameter.shape.size() == 2 && parameter.name.ends_with(".weight") && !parameter.adapter;
}

MatrixShape WeightFiles::Source::shape() const {
  const std::string& type = values.tensor->dtype;
  const ElementFormat format = type == "F32"    ? ElementFormat::kFloat32
                               : type == "F16"  ? ElementFormat::kFloat16
                               : type == "BF16" ? ElementFormat::kBfloat16
                               : type == "I8"   ? ElementFormat::kE2M1
                                                : ElementFormat::kE4M3;
  return {.format = format, .rows = parameter->shape[0], .columns = parameter->shape[1]};
}

int64_t WeightFiles::Source::rows_per_scale() const {
  return scales.file == nullptr || scales.tensor->shape[0] == parameter->shape[0] ? 1 : kScaleBlock;
}

absl::StatusOr<WeightFiles> WeightFiles::Open(const fs::path& folder, const Blueprint& blueprint) {
  WeightFiles files;
  RETURN_IF_ERROR(files.OpenFiles(folder));
  std::set<std::string> used;
  for (const Parameter& parameter : blueprint.weights().parameters()) {
    if (parameter.adapter) continue;
    ASSIGN_OR_RETURN(Source source, WithContext(files.Match(parameter, blueprint.facts().experts), folder.string()));
    used.insert({source.values.name, source.scales.name});
    if (parameter.placement.held) files.sources_.push_back(std::move(source));
  }
  for (const auto& [name, location] : files.locations_) {
    if (used.contains(name) || blueprint.architecture().Ignores(name)) continue;
    return BadInput(location.file->path().string(), ": tensor ", name, " has no place in the model of config.json");
  }
  return files;
}

absl::StatusOr<WeightFiles> WeightFiles::OpenToPack(const fs::path& folder, const Blueprint& blueprint) {
  // What cannot fit at four bits a value is refused before any file is opened.
  const int64_t in_memory = std::max<int64_t>(blueprint.CountParameters() - blueprint.facts().engram_parameters, 0);
  RETURN_IF_ERROR(blueprint.CheckPackedMemory(in_memory / 2));
  ASSIGN_OR_RETURN(WeightFiles files, Open(folder, blueprint));
  uint64_t bytes = files.PackedBytes();
  for (const Source& source : files.sources_) {
    if (!StaysPacked(*source.parameter)) bytes += source.parameter->size() * sizeof(float);
  }
  RETURN_IF_ERROR(blueprint.CheckPackedMemory(bytes));
  return files;
}

absl::Status WeightFiles::Read() const {
  for (const Source& source : sources_) RETURN_IF_ERROR(ReadFloats(source));
  return absl::OkStatus();
}

absl::Status WeightFiles::ReadPacked(Weights& weights) const {
  const std::shared_ptr<uint8_t> memory = AllocatePackedMemory(PackedBytes());
  if (memory == nullptr) return BadInput("the model is too large for memory: cannot map ", PackedBytes(), " bytes");
  uint8_t* unused = memory.get();
  auto next = sources_.begin();
  for (Parameter& parameter : weights.parameters()) {
    if (parameter.adapter || !parameter.placement.held) continue;
    const Source& source = *next++;
    CHECK_EQ(&parameter, source.parameter);
    if (!StaysPacked(parameter)) {
      RETURN_IF_ERROR(ReadFloats(source));
    } else if (StaysInItsFile(parameter)) {
      RETURN_IF_ERROR(ReadFloats(source));  // Only checks it.
      ASSIGN_OR_RETURN(parameter.mapped, Map(source));
    } else {
      auto packed = std::make_shared<PackedMatrix>(source.shape(), std::shared_ptr<uint8_t>(memory, unused));
      unused += PackedMatrix::Bytes(source.shape());
      RETURN_IF_ERROR(ReadRows(
          source, [&](int64_t first, const StoredMatrix& rows, const at::Tensor&) { packed->SetRows(first, rows); }));
      parameter.packed = std::move(packed);
    }
  }
  return absl::OkStatus();
}

int64_t WeightFiles::PackedBytes() const {
  int64_t bytes = 0;
  for (const Source& source : sources_) {
    const Parameter& parameter = *source.parameter;
    if (StaysPacked(parameter) && !StaysInItsFile(parameter)) bytes += PackedMatrix::Bytes(source.shape());
  }
  return bytes;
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

absl::Status WeightFiles::ReadRows(const Source& source,
                                   absl::FunctionRef<void(int64_t, const StoredMatrix&, const at::Tensor&)> use) {
  const MatrixShape shape = source.shape();
  const int64_t rows_per_scale = source.rows_per_scale(), skipped_rows = source.first / shape.columns;
  const int64_t chunk_rows = Blocks(kChunkElements / shape.columns + 1) * kScaleBlock;
  std::vector<uint8_t> codes, scales;
  const at::Tensor buffer = at::empty({std::min(chunk_rows, shape.rows), shape.columns}, at::kFloat);
  for (int64_t first = 0; first < shape.rows; first += chunk_rows) {
    const int64_t count = std::min(chunk_rows, shape.rows - first);
    codes.resize(count * shape.row_bytes());
    scales.resize(((count - 1) / rows_per_scale + 1) * shape.row_scales());
    RETURN_IF_ERROR(
        source.values.file->ReadBytes(*source.values.tensor, (skipped_rows + first) * shape.row_bytes(), codes));
    if (!scales.empty()) {
      RETURN_IF_ERROR(
          source.scales.file->ReadBytes(*source.scales.tensor, first / rows_per_scale * shape.row_scales(), scales));
    }
    const StoredMatrix rows{{shape.format, count, shape.columns}, codes.data(), scales.data(), rows_per_scale};
    const at::Tensor values = buffer.narrow(0, 0, count);
    for (int64_t row = 0; row < count; ++row) rows.ReadRow(row, values.mutable_data_ptr<float>() + row * shape.columns);
    RETURN_IF_ERROR(source.values.file->CheckFinite(source.values.name, values));
    use(first, rows, values);
  }
  return absl::OkStatus();
}

absl::Status WeightFiles::ReadFloats(const Source& source) {
  const Parameter& parameter = *source.parameter;
  if (parameter.shape.size() == 2 && (source.scales.file != nullptr || !parameter.value.defined())) {
    return ReadRows(source, [&](int64_t first, const StoredMatrix&, const at::Tensor& values) {
      if (parameter.value.defined()) parameter.value.detach().narrow(0, first, values.size(0)).copy_(values);
    });
  }
  const at::Tensor destination = parameter.value.defined() ? parameter.value : at::empty(parameter.shape, at::kFloat);
  return source.values.file->ReadElements(source.values.name, source.first, destination);
}

absl::StatusOr<std::shared_ptr<const StoredMatrix>> WeightFiles::Map(const Source& source) {
  struct Mapping {
    std::shared_ptr<const uint8_t> codes;
    std::shared_ptr<const uint8_t> scales;
    StoredMatrix matrix;
  };
  const auto mapping = std::make_shared<Mapping>();
  ASSIGN_OR_RETURN(mapping->codes, source.values.file->Map(*source.values.tensor));
  if (source.scales.file != nullptr) {
    ASSIGN_OR_RETURN(mapping->scales, source.scales.file->Map(*source.scales.tensor));
  }
  mapping->matrix = {source.shape(), mapping->codes.get(), mapping->scales.get(), source.rows_per_scale()};
  return std::shared_ptr<const StoredMatrix>(mapping, &mapping->matrix);
}

}  // namespace baton
