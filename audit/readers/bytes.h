// Streams of bytes: a file, and what compression, an encoding or an archive wraps.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::audit {

// A stream that keeps what it has read until that is dropped. A failure ends it, after every byte that came before.
class Bytes {
 public:
  virtual ~Bytes() = default;

  // All that is held: at least `count` bytes unless the stream has ended. Valid until the next Fill.
  std::string_view Fill(size_t count);
  void Drop(size_t count) { begin_ += count; }

  bool ended() const { return ended_; }
  const absl::Status& status() const { return status_; }

 protected:
  // Writes up to `size` bytes and returns their number, which is 0 at the end.
  virtual absl::StatusOr<size_t> Produce(char* out, size_t size) = 0;

 private:
  std::string buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool ended_ = false;
  absl::Status status_;
};

// Each of these borrows its argument.
std::unique_ptr<Bytes> FileBytes(int fd);
std::unique_ptr<Bytes> Gunzipped(Bytes& compressed);
std::unique_ptr<Bytes> Unzstded(Bytes& compressed);

// Null unless `text` starts as UTF-16 or UTF-32 does.
std::unique_ptr<Bytes> WideTextAsUtf8(Bytes& text);

// Visits a zip's files in stored order, until `visit` returns false. It does not need the index at the end, so it reads
// pipes, and all that precedes a cut.
absl::Status ForEachZipEntry(Bytes& zip, const std::function<bool(const std::string& name, Bytes& content)>& visit);

}  // namespace baton::audit
