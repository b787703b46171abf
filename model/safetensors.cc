#include "model/safetensors.h"

#include <ATen/ops/empty.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "absl/log/check.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/status.h"
#include "nlohmann/json.hpp"

namespace baton {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

// Not base/json.h: its objects find a key by linear search, and a header may list 100,000 tensors.
using Header = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int64_t kChunkElements = 1 << 18;
constexpr const char* kMetadataKey = "__metadata__";

// 0 for a type that we never read.
uint64_t ElementBytes(std::string_view dtype) {
  if (dtype == "F32") return 4;
  if (dtype == "F16" || dtype == "BF16") return 2;
  return dtype == "I8" || dtype == "U8" || dtype.starts_with("F8_") ? 1 : 0;
}

bool IsListOfSizes(const Header& entry, const char* key) {
  constexpr uint64_t kLargest = uint64_t{1} << 53;  // Products are checked as doubles.
  return entry.contains(key) && entry[key].is_array() && std::ranges::all_of(entry[key], [&](const Header& size) {
           return size.is_number_unsigned() && size.get<uint64_t>() < kLargest;
         });
}

absl::StatusOr<StoredTensor> ParseEntry(const Header& entry, uint64_t data_offset) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string() || !IsListOfSizes(entry, "shape") ||
      !IsListOfSizes(entry, "data_offsets") || entry["data_offsets"].size() != 2 ||
      entry["data_offsets"][0] > entry["data_offsets"][1]) {
    return BadInput("its header entry needs a dtype, a shape and two ascending data_offsets");
  }
  const auto begin = entry["data_offsets"][0].get<uint64_t>(), end = entry["data_offsets"][1].get<uint64_t>();
  StoredTensor tensor = {.dtype = entry["dtype"].get<std::string>(),
                         .shape = entry["shape"].get<std::vector<int64_t>>(),
                         .offset = data_offset + begin,
                         .bytes = end - begin};
  double bytes = ElementBytes(tensor.dtype);
  for (const int64_t size : tensor.shape) bytes *= size;
  if (ElementBytes(tensor.dtype) > 0 && bytes != tensor.bytes) {
    return BadInput(tensor.dtype, " values of shape ", ShapeText(tensor.shape), " do not take ", tensor.bytes,
                    " bytes");
  }
  return tensor;
}

// The format wants the tensors to cover the rest of the file exactly.
absl::Status CheckCoverage(const std::map<std::string, StoredTensor>& tensors, uint64_t end, uint64_t file_bytes) {
  std::vector<std::tuple<uint64_t, uint64_t, std::string_view>> spans;
  spans.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) spans.emplace_back(tensor.offset, tensor.bytes, name);
  std::ranges::sort(spans);
  for (const auto& [offset, bytes, name] : spans) {
    if (offset != end) return BadInput("tensor ", name, " overlaps the one before it, or leaves a gap");
    end += bytes;
  }
  if (end == file_bytes) return absl::OkStatus();
  return BadInput(end > file_bytes ? "the file is cut short" : "the file is too long", ": it has ", file_bytes,
                  " bytes, and its header describes ", end);
}

absl::Status ReadAt(int fd, uint64_t offset, void* out, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = ::pread(fd, static_cast<char*>(out) + done, size - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return BadInput("cannot read it: ", std::strerror(errno));
    if (count == 0) return BadInput("the file is cut short");
    done += count;
  }
  return absl::OkStatus();
}

std::string EncodeHeader(std::span<const NamedTensor> tensors, const std::map<std::string, std::string>& metadata) {
  Header header;
  header[kMetadataKey] = metadata;
  header[kMetadataKey]["format"] = "pt";
  uint64_t end = 0;
  for (const NamedTensor& tensor : tensors) {
    CHECK(tensor.value.scalar_type() == at::kFloat && !header.contains(tensor.name)) << tensor.name;
    const uint64_t begin = std::exchange(end, end + tensor.value.numel() * sizeof(float));
    header[tensor.name] = {{"dtype", "F32"}, {"shape", tensor.value.sizes().vec()}, {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump(-1, ' ', /*ensure_ascii=*/false, Header::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Aligns the data for readers that map the file.
  const uint64_t size = text.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + text;
}

}  // namespace

std::string ShapeText(std::span<const int64_t> shape) { return absl::StrCat("[", absl::StrJoin(shape, ", "), "]"); }

absl::StatusOr<SafetensorsFile> SafetensorsFile::Open(const fs::path& path) {
  SafetensorsFile file;
  file.path_ = path;
  file.fd_.Reset(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // A FIFO must not block us.
  if (!file.fd_.valid()) return BadInput("cannot open ", path.string(), ": ", std::strerror(errno));
  RETURN_IF_ERROR(WithContext(file.ReadHeader(), path.string()));
  return file;
}

absl::Status SafetensorsFile::ReadHeader() {
  struct stat status = {};
  if (::fstat(fd_.get(), &status) != 0 || !S_ISREG(status.st_mode)) return BadInput("it is not a regular file");
  const auto file_bytes = static_cast<uint64_t>(status.st_size);
  uint64_t header_bytes = 0;
  RETURN_IF_ERROR(ReadAt(fd_.get(), 0, &header_bytes, sizeof(header_bytes)));
  if (std::memcmp(&header_bytes, "version ", sizeof(header_bytes)) == 0) {
    return BadInput("it is a Git LFS pointer, not the weights; run `git lfs pull`");
  }
  if (header_bytes > kMaxHeaderBytes) {
    return BadInput("it is not a safetensors file: its header would take ", header_bytes, " bytes");
  }
  const uint64_t data_offset = sizeof(header_bytes) + header_bytes;
  if (data_offset > file_bytes) return BadInput("the file is cut short within its header");
  std::string text(header_bytes, '\0');
  RETURN_IF_ERROR(ReadAt(fd_.get(), sizeof(header_bytes), text.data(), text.size()));
  const Header header = Header::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return BadInput("it is not a safetensors file: its header is not a JSON object");

  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadataKey) {
      ASSIGN_OR_RETURN(tensors_[name], WithContext(ParseEntry(entry, data_offset), "tensor " + name));
      continue;
    }
    for (const auto& [key, value] : entry.items()) {
      if (value.is_string()) metadata_[key] = value.get<std::string>();
    }
  }
  return CheckCoverage(tensors_, data_offset, file_bytes);
}

absl::Status SafetensorsFile::ReadInto(const std::string& name, const at::Tensor& destination) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return BadInput(path_.string(), ": tensor ", name, " is missing");
  if (!destination.sizes().equals(found->second.shape)) {
    return BadInput(path_.string(), ": tensor ", name, " has the shape ", ShapeText(found->second.shape), ", not ",
                    ShapeText(destination.sizes().vec()));
  }
  return ReadElements(name, 0, destination);
}

absl::Status SafetensorsFile::ReadElements(const std::string& name, int64_t first,
                                           const at::Tensor& destination) const {
  const StoredTensor& tensor = tensors_.at(name);
  if (!tensor.IsPlainFloat()) {
    return BadInput(path_.string(), ": tensor ", name, " is ", tensor.dtype, ", not F32, F16 or BF16");
  }
  const at::ScalarType type = tensor.dtype == "F32" ? at::kFloat : tensor.dtype == "F16" ? at::kHalf : at::kBFloat16;
  const at::Tensor flat = destination.detach().view({-1});
  const at::Tensor buffer = at::empty({std::min(kChunkElements, flat.numel())}, type);
  for (int64_t done = 0; done < flat.numel(); done += kChunkElements) {
    const at::Tensor part = flat.slice(0, done, done + kChunkElements), stored = buffer.slice(0, 0, part.numel());
    RETURN_IF_ERROR(ReadBytes(tensor, (first + done) * stored.element_size(),
                              {static_cast<uint8_t*>(stored.data_ptr()), stored.nbytes()}));
    RETURN_IF_ERROR(CheckFinite(name, part.copy_(stored)));
  }
  return absl::OkStatus();
}

absl::Status SafetensorsFile::CheckFinite(const std::string& name, const at::Tensor& values) const {
  const auto [least, most] = values.aminmax();
  if (std::isfinite(least.item<float>()) && std::isfinite(most.item<float>())) return absl::OkStatus();
  return BadInput(path_.string(), ": tensor ", name, " holds NaN or infinity");
}

absl::Status SafetensorsFile::ReadBytes(const StoredTensor& tensor, uint64_t first, std::span<uint8_t> out) const {
  CHECK_LE(first + out.size(), tensor.bytes);
  return WithContext(ReadAt(fd_.get(), tensor.offset + first, out.data(), out.size()), path_.string());
}

absl::StatusOr<std::shared_ptr<const uint8_t>> SafetensorsFile::Map(const StoredTensor& tensor) const {
  const uint64_t before = tensor.offset % ::sysconf(_SC_PAGESIZE), size = before + tensor.bytes;
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, fd_.get(), static_cast<off_t>(tensor.offset - before));
  if (start == MAP_FAILED) return BadInput(path_.string(), ": cannot map it into memory: ", std::strerror(errno));
  ::madvise(start, size, MADV_RANDOM);
  return std::shared_ptr<const uint8_t>(static_cast<const uint8_t*>(start) + before,
                                        [start, size](const uint8_t*) { ::munmap(start, size); });
}

absl::Status ReadSafetensors(const fs::path& path, std::span<const NamedTensor> tensors) {
  ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(path));
  for (const NamedTensor& tensor : tensors) RETURN_IF_ERROR(file.ReadInto(tensor.name, tensor.value));
  return absl::OkStatus();
}

absl::Status WriteSafetensors(const fs::path& path, std::span<const NamedTensor> tensors,
                              const std::map<std::string, std::string>& metadata) {
  const UniqueFd fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!fd.valid()) return ErrnoError("cannot create " + path.string());
  RETURN_IF_ERROR(WithContext(WriteAll(fd.get(), EncodeHeader(tensors, metadata)), path.string()));
  for (const NamedTensor& tensor : tensors) {
    const at::Tensor host = tensor.value.detach().cpu().contiguous();
    const std::string_view bytes(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
    RETURN_IF_ERROR(WithContext(WriteAll(fd.get(), bytes), path.string()));
  }
  return ::fsync(fd.get()) == 0 ? absl::OkStatus() : ErrnoError("cannot sync " + path.string());
}

}  // namespace baton
