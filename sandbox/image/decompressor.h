#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/image/store.h"

struct z_stream_s;
struct ZSTD_DCtx_s;

namespace baton::image {

// Undoes gzip or zstd, if the bytes start as one of them. libarchive's filters would not do: they leave gzip's checksum
// unverified, and stop before the end of the source.
class Decompressor {
 public:
  explicit Decompressor(const ByteSource& source) : source_(source), input_(1 << 17) {}

  // As a ByteSource. The source's errors pass through, and damage is InvalidArgument.
  absl::StatusOr<size_t> Read(std::span<char> buffer);

 private:
  absl::Status Start();
  absl::StatusOr<size_t> Inflate(std::span<char> buffer);
  absl::StatusOr<size_t> Unzstd(std::span<char> buffer);

  const ByteSource& source_;
  std::vector<char> input_;
  std::string_view pending_;
  bool started_ = false;
  bool source_ended_ = false;
  bool inside_frame_ = false;
  std::shared_ptr<z_stream_s> gzip_;
  std::shared_ptr<ZSTD_DCtx_s> zstd_;
};

}  // namespace baton::image
