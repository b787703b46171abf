// Big-endian fields of untrusted packets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace baton::network {

// Reading past the end gives zeros and empty strings, and makes `ok` false for good.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  bool ok() const { return ok_; }
  std::string_view rest() const { return rest_; }

  std::string_view Bytes(size_t size) {
    ok_ &= size <= rest_.size();
    if (!ok_) return rest_ = {};
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }

  uint32_t Number(size_t size) {
    uint32_t number = 0;
    for (const unsigned char byte : Bytes(size)) number = number << 8 | byte;
    return number;
  }

  // Bytes that follow their length.
  std::string_view Counted(size_t length_size) { return Bytes(Number(length_size)); }

 private:
  std::string_view rest_;
  bool ok_ = true;
};

inline void AppendNumber(std::string& bytes, uint32_t number, int size) {
  while (size-- > 0) bytes += static_cast<char>(number >> 8 * size);
}

}  // namespace baton::network
