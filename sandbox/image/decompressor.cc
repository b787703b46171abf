#include "sandbox/image/decompressor.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "absl/log/check.h"
#include "base/status.h"

namespace baton::image {

absl::Status Decompressor::Start() {
  started_ = true;
  size_t size = 0;
  while (size < 4 && !source_ended_) {
    ASSIGN_OR_RETURN(const size_t count, source_(std::span(input_).subspan(size)));
    source_ended_ = count == 0;
    size += count;
  }
  pending_ = {input_.data(), size};
  const bool is_skippable_frame = size >= 4 && (pending_[0] & 0xf0) == 0x50 && pending_.substr(1, 3) == "\x2a\x4d\x18";
  if (pending_.starts_with("\x1f\x8b\x08")) {
    gzip_.reset(new z_stream{}, [](z_stream* stream) {
      inflateEnd(stream);
      delete stream;
    });
    constexpr int kGzipOnly = 16;
    CHECK(inflateInit2(gzip_.get(), kGzipOnly + MAX_WBITS) == Z_OK);
  } else if (pending_.starts_with("\x28\xb5\x2f\xfd") || is_skippable_frame) {
    zstd_.reset(ZSTD_createDCtx(), ZSTD_freeDCtx);
    CHECK(zstd_ != nullptr);
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> Decompressor::Inflate(std::span<char> buffer) {
  // gzip itself allows zeros after a member.
  if (!inside_frame_) pending_.remove_prefix(std::min(pending_.find_first_not_of('\0'), pending_.size()));
  if (!inside_frame_ && pending_.empty()) return 0;
  gzip_->next_in = reinterpret_cast<Bytef*>(const_cast<char*>(pending_.data()));
  gzip_->avail_in = pending_.size();
  gzip_->next_out = reinterpret_cast<Bytef*>(buffer.data());
  gzip_->avail_out = buffer.size();
  const int result = inflate(gzip_.get(), Z_NO_FLUSH);
  if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
    return BadInput("its gzip data is damaged: ", gzip_->msg == nullptr ? zError(result) : gzip_->msg);
  pending_.remove_prefix(pending_.size() - gzip_->avail_in);
  const size_t count = buffer.size() - gzip_->avail_out;
  inside_frame_ = result != Z_STREAM_END;
  if (!inside_frame_) inflateReset(gzip_.get());
  return count;
}

absl::StatusOr<size_t> Decompressor::Unzstd(std::span<char> buffer) {
  if (!inside_frame_ && pending_.empty()) return 0;
  ZSTD_inBuffer in{pending_.data(), pending_.size(), 0};
  ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
  const size_t result = ZSTD_decompressStream(zstd_.get(), &out, &in);
  if (ZSTD_isError(result)) return BadInput("its zstd data is damaged: ", ZSTD_getErrorName(result));
  pending_.remove_prefix(in.pos);
  inside_frame_ = result != 0;
  return out.pos;
}

absl::StatusOr<size_t> Decompressor::Read(std::span<char> buffer) {
  if (!started_) RETURN_IF_ERROR(Start());
  while (true) {
    if (pending_.empty() && !source_ended_) {
      ASSIGN_OR_RETURN(const size_t count, source_(input_));
      source_ended_ = count == 0;
      pending_ = {input_.data(), count};
    }
    if (gzip_ == nullptr && zstd_ == nullptr) {
      const size_t count = pending_.copy(buffer.data(), buffer.size());
      pending_.remove_prefix(count);
      return count;
    }
    ASSIGN_OR_RETURN(const size_t count, gzip_ != nullptr ? Inflate(buffer) : Unzstd(buffer));
    if (count > 0) return count;
    if (!pending_.empty() || !source_ended_) continue;
    if (inside_frame_) return BadInput("its compressed data is cut short");
    return 0;
  }
}

}  // namespace baton::image
