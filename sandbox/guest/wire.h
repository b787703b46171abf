// Messages over a byte stream, with the standard library alone.
//
// A frame is a 4-byte body length, a 4-byte message type and the body: the message's fields in order. An integer takes
// 8 bytes; a string or a list is its length and then its content. Integers are little-endian. Frames carry no
// version: that of the node's state folder covers them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/unique_fd.h"

namespace baton::wire {

inline constexpr size_t kMaxFrameBytes = size_t{32} << 20;
inline constexpr size_t kMaxListSize = 1 << 16;

void Append(std::string& body, int64_t value);
void Append(std::string& body, const std::string& value);
void Append(std::string& body, const std::vector<std::string>& values);

template <typename Enum>
  requires std::is_enum_v<Enum>
void Append(std::string& body, Enum value) {
  Append(body, static_cast<int64_t>(value));
}

// Each takes a value off the front of `body`, and returns false if there is none.
bool Take(std::string_view& body, int64_t& value);
bool Take(std::string_view& body, std::string& value);
bool Take(std::string_view& body, std::vector<std::string>& values);

template <typename Scalar>
  requires std::is_enum_v<Scalar> || std::is_same_v<Scalar, bool>
bool Take(std::string_view& body, Scalar& value) {
  int64_t number = 0;
  if (!Take(body, number)) return false;
  value = static_cast<Scalar>(number);
  return true;
}

struct Frame {
  uint32_t type = 0;
  std::string body;
  std::vector<UniqueFd> fds;

  // Empty unless the frame is exactly one well-formed Message. Safe on any bytes.
  template <typename Message>
  std::optional<Message> As() const {
    if (type != Message::kType) return std::nullopt;
    Message message;
    std::string_view rest = body;
    const bool complete = std::apply([&](auto&... field) { return (Take(rest, field) && ...); }, message.Fields());
    if (!complete || !rest.empty()) return std::nullopt;
    return message;
  }
};

// Invalid if there is none.
UniqueFd TakeFirst(std::vector<UniqueFd>& fds);

template <typename Message>
std::string Encode(Message message) {
  std::string body;
  std::apply([&](const auto&... field) { (Append(body, field), ...); }, message.Fields());
  return body;
}

// The bytes that a Channel would send.
std::string ToFrame(uint32_t type, std::string_view body);

template <typename Message>
std::string ToFrame(Message message) {
  return ToFrame(Message::kType, Encode(std::move(message)));
}

// One end of a stream socket. After a failure the stream is out of step and must not be used again.
class Channel {
 public:
  // Called whenever the socket is not ready for poll's `events`: waits, and returns false to give up.
  // Without one, calls block.
  using Waiter = std::function<bool(int fd, short events)>;

  explicit Channel(UniqueFd socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }

  // Descriptors travel only over Unix sockets.
  template <typename Message>
  bool Send(Message message, std::span<const int> fds = {}, const Waiter& wait = {}) {
    return SendFrame(Message::kType, Encode(std::move(message)), fds, wait);
  }

  bool SendFrame(uint32_t type, std::string_view body, std::span<const int> fds, const Waiter& wait);

  // Empty at the end of the stream, or for a frame beyond kMaxFrameBytes.
  std::optional<Frame> Receive(const Waiter& wait = {});

 private:
  bool ReceiveBytes(void* bytes, size_t size, std::vector<UniqueFd>& fds, const Waiter& wait);

  UniqueFd socket_;
};

}  // namespace baton::wire
