#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace baton::guest {

// Keeps the start and the end of a stream, `limit` bytes in all, in memory proportional to `limit`.
class BoundedOutput {
 public:
  explicit BoundedOutput(size_t limit) : head_limit_(limit - limit / 2), tail_limit_(limit / 2) {}

  void Append(std::string_view bytes) {
    total_ += bytes.size();
    const size_t for_head = std::min(bytes.size(), head_limit_ - head_.size());
    head_ += bytes.substr(0, for_head);
    tail_ += bytes.substr(for_head);
    // Trimming only at twice the limit keeps the cost of a byte constant.
    if (tail_.size() > 2 * tail_limit_) tail_.erase(0, tail_.size() - tail_limit_);
  }

  uint64_t omitted_bytes() const { return total_ - std::min<uint64_t>(total_, head_limit_ + tail_limit_); }

  // What was kept, with a line that marks the cut if there is one.
  std::string Text() const {
    if (omitted_bytes() == 0) return head_ + tail_;
    return head_ + "\n[... " + std::to_string(omitted_bytes()) + " bytes omitted ...]\n" +
           tail_.substr(tail_.size() - tail_limit_);
  }

 private:
  size_t head_limit_;
  size_t tail_limit_;
  uint64_t total_ = 0;
  std::string head_;
  std::string tail_;
};

}  // namespace baton::guest
