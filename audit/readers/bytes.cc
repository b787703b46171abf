#include "audit/readers/bytes.h"

#include <archive.h>
#include <archive_entry.h>
#include <unicode/ucnv.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>

#include "absl/log/check.h"
#include "base/status.h"

namespace baton::audit {
namespace {

constexpr size_t kSmallestRead = 16 << 10;
constexpr size_t kLargestRead = 1 << 20;

class DescriptorBytes final : public Bytes {
 public:
  explicit DescriptorBytes(int fd) : fd_(fd) {}

 private:
  absl::StatusOr<size_t> Produce(char* out, size_t size) override {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(fd_, out, size));
    if (count < 0) return ErrnoError("cannot read");
    return count;
  }

  const int fd_;
};

// Not libarchive's filter, which ignores the checksum and loses the last block before a cut.
class GzipBytes final : public Bytes {
 public:
  explicit GzipBytes(Bytes& source) : source_(source) { CHECK_EQ(inflateInit2(&stream_, 16 + MAX_WBITS), Z_OK); }
  ~GzipBytes() override { inflateEnd(&stream_); }

 private:
  absl::StatusOr<size_t> Produce(char* out, size_t size) override {
    stream_.next_out = reinterpret_cast<Bytef*>(out);
    stream_.avail_out = size;
    while (stream_.avail_out == size) {
      if (result_ != Z_OK && result_ != Z_STREAM_END) {
        RETURN_IF_ERROR(source_.status());
        if (result_ == Z_BUF_ERROR) return BadInput("the gzip data is cut short");
        return BadInput("the gzip data is damaged: ", stream_.msg == nullptr ? "no reason is given" : stream_.msg);
      }
      const std::string_view in = source_.Fill(1);
      if (result_ == Z_STREAM_END) {  // Another member may follow, or padding.
        if (in.empty()) return source_.status().ok() ? absl::StatusOr<size_t>(0) : source_.status();
        if (in.front() == '\0') {
          source_.Drop(std::min(in.find_first_not_of('\0'), in.size()));
          continue;
        }
        inflateReset(&stream_);
      }
      stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(in.data()));
      stream_.avail_in = in.size();
      result_ = inflate(&stream_, Z_NO_FLUSH);
      source_.Drop(in.size() - stream_.avail_in);
    }
    return size - stream_.avail_out;
  }

  Bytes& source_;
  z_stream stream_{};
  int result_ = Z_OK;
};

class ZstdBytes final : public Bytes {
 public:
  explicit ZstdBytes(Bytes& source) : source_(source) {}

 private:
  absl::StatusOr<size_t> Produce(char* out, size_t size) override {
    ZSTD_outBuffer output{out, size, 0};
    while (output.pos == 0) {
      const std::string_view in = source_.Fill(1);
      if (in.empty() && between_frames_) return source_.status().ok() ? absl::StatusOr<size_t>(0) : source_.status();
      ZSTD_inBuffer input{in.data(), in.size(), 0};
      const size_t result = ZSTD_decompressStream(context_.get(), &output, &input);
      if (ZSTD_isError(result) != 0) return BadInput("the zstd data is damaged: ", ZSTD_getErrorName(result));
      source_.Drop(input.pos);
      between_frames_ = result == 0;
      if (in.empty() && output.pos == 0 && !between_frames_) return BadInput("the zstd data is cut short");
    }
    return output.pos;
  }

  Bytes& source_;
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool between_frames_ = false;
};

class ConvertedBytes final : public Bytes {
 public:
  ConvertedBytes(Bytes& source, const char* encoding)
      : source_(source), from_(ucnv_open(encoding, &error_)), to_(ucnv_open("UTF-8", &error_)) {}

 private:
  absl::StatusOr<size_t> Produce(char* out, size_t size) override {
    char* next_out = out;
    while (next_out == out && !flushed_) {
      const std::string_view in = source_.Fill(1);
      const char* next_in = in.data();
      ucnv_convertEx(to_.getAlias(), from_.getAlias(), &next_out, out + size, &next_in, in.data() + in.size(), pivot_,
                     &pivot_read_, &pivot_write_, std::end(pivot_), /*reset=*/false, /*flush=*/in.empty(), &error_);
      source_.Drop(next_in - in.data());
      flushed_ = in.empty() && error_ != U_BUFFER_OVERFLOW_ERROR;
      if (error_ == U_BUFFER_OVERFLOW_ERROR) error_ = U_ZERO_ERROR;
      if (U_FAILURE(error_)) return BadInput("cannot convert the text to UTF-8: ", u_errorName(error_));
    }
    if (next_out == out) RETURN_IF_ERROR(source_.status());
    return next_out - out;
  }

  Bytes& source_;
  UErrorCode error_ = U_ZERO_ERROR;
  const icu::LocalUConverterPointer from_;
  const icu::LocalUConverterPointer to_;
  UChar pivot_[1024];
  UChar* pivot_read_ = pivot_;
  UChar* pivot_write_ = pivot_;
  bool flushed_ = false;
};

absl::Status ZipError(archive* zip) {
  const char* cause = archive_error_string(zip);
  return BadInput("the zip is damaged or cut short", cause == nullptr ? "" : ": ", cause == nullptr ? "" : cause);
}

class ZipEntryBytes final : public Bytes {
 public:
  explicit ZipEntryBytes(archive* zip) : zip_(zip) {}

 private:
  absl::StatusOr<size_t> Produce(char* out, size_t size) override {
    const la_ssize_t count = archive_read_data(zip_, out, size);
    if (count < 0) return ZipError(zip_);
    return count;
  }

  archive* const zip_;
};

la_ssize_t FeedZip(archive* /*zip*/, void* source, const void** block) {
  Bytes& bytes = *static_cast<Bytes*>(source);
  const std::string_view in = bytes.Fill(1);
  bytes.Drop(in.size());
  *block = in.data();
  return static_cast<la_ssize_t>(in.size());
}

}  // namespace

std::string_view Bytes::Fill(size_t count) {
  if (end_ - begin_ < count && !ended_) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    // Reading past `count` spares the next calls a move.
    const size_t wanted = count + std::min(count, kLargestRead);
    while (end_ < count && !ended_) {
      const size_t size = std::clamp(std::min(wanted - end_, 4 * buffer_.size()), kSmallestRead, kLargestRead);
      if (buffer_.size() < end_ + size) buffer_.resize(end_ + size);
      const absl::StatusOr<size_t> produced = Produce(buffer_.data() + end_, size);
      status_ = produced.status();
      end_ += produced.value_or(0);
      ended_ = produced.value_or(0) == 0;
    }
  }
  return {buffer_.data() + begin_, end_ - begin_};
}

std::unique_ptr<Bytes> FileBytes(int fd) { return std::make_unique<DescriptorBytes>(fd); }
std::unique_ptr<Bytes> Gunzipped(Bytes& compressed) { return std::make_unique<GzipBytes>(compressed); }
std::unique_ptr<Bytes> Unzstded(Bytes& compressed) { return std::make_unique<ZstdBytes>(compressed); }

std::unique_ptr<Bytes> WideTextAsUtf8(Bytes& text) {
  const std::string_view head = text.Fill(4).substr(0, 4);
  UErrorCode error = U_ZERO_ERROR;
  const char* marked = ucnv_detectUnicodeSignature(head.data(), static_cast<int32_t>(head.size()), nullptr, &error);
  std::string_view encoding = marked == nullptr ? "" : marked;
  // With no mark, the zero bytes around JSON's first two characters tell.
  if (head.size() == 4 && encoding.empty() && head[0] + head[1] != 0) {
    if (head[1] == '\0' && head[2] != '\0' && head[3] == '\0') encoding = "UTF-16LE";
    if (head[0] == '\0' && head[2] == '\0' && head[3] != '\0') encoding = "UTF-16BE";
  }
  if (!encoding.starts_with("UTF-16") && !encoding.starts_with("UTF-32")) return nullptr;
  return std::make_unique<ConvertedBytes>(text, std::string(encoding).c_str());
}

absl::Status ForEachZipEntry(Bytes& zip, const std::function<bool(const std::string& name, Bytes& content)>& visit) {
  const std::unique_ptr<archive, decltype(&archive_read_free)> reader(archive_read_new(), archive_read_free);
  archive_read_support_format_zip_streamable(reader.get());
  if (archive_read_open(reader.get(), &zip, nullptr, FeedZip, nullptr) != ARCHIVE_OK) return ZipError(reader.get());
  for (archive_entry* entry = nullptr;;) {
    const int result = archive_read_next_header(reader.get(), &entry);
    if (result == ARCHIVE_EOF) return absl::OkStatus();
    if (result < ARCHIVE_WARN) return ZipError(reader.get());
    if (archive_entry_filetype(entry) == AE_IFDIR) continue;
    const char* name = archive_entry_pathname_utf8(entry);  // Null if the locale cannot spell it.
    ZipEntryBytes content(reader.get());
    if (!visit(name == nullptr ? "" : name, content)) return absl::OkStatus();
  }
}

}  // namespace baton::audit
