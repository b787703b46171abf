#include "sandbox/guest/wire.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>

namespace baton::wire {
namespace {

static_assert(std::endian::native == std::endian::little);

struct Header {
  uint32_t body_size;
  uint32_t type;
};

constexpr size_t kMaxFds = 144;  // A sandbox's layers, and its cgroups.

struct alignas(cmsghdr) FdBuffer {
  char bytes[CMSG_SPACE(kMaxFds * sizeof(int))] = {};
};

void AttachFds(std::span<const int> fds, FdBuffer& buffer, msghdr& message) {
  message.msg_control = buffer.bytes;
  message.msg_controllen = CMSG_SPACE(fds.size_bytes());
  cmsghdr* control = CMSG_FIRSTHDR(&message);
  *control = {.cmsg_len = CMSG_LEN(fds.size_bytes()), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(control), fds.data(), fds.size_bytes());
}

void CollectFds(const msghdr& message, std::vector<UniqueFd>& fds) {
  const cmsghdr* control = CMSG_FIRSTHDR(&message);
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS) return;
  for (size_t offset = 0; CMSG_LEN(offset) < control->cmsg_len; offset += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(control) + offset, sizeof fd);
    fds.emplace_back(fd);
  }
}

bool ShouldRetry(int fd, short events, const Channel::Waiter& wait) {
  return errno == EINTR || (errno == EAGAIN && wait && wait(fd, events));
}

}  // namespace

void Append(std::string& body, int64_t value) { body.append(reinterpret_cast<const char*>(&value), sizeof value); }

void Append(std::string& body, const std::string& value) {
  Append(body, std::ssize(value));
  body += value;
}

void Append(std::string& body, const std::vector<std::string>& values) {
  Append(body, std::ssize(values));
  for (const std::string& value : values) Append(body, value);
}

bool Take(std::string_view& body, int64_t& value) {
  if (body.size() < sizeof value) return false;
  std::memcpy(&value, body.data(), sizeof value);
  body.remove_prefix(sizeof value);
  return true;
}

bool Take(std::string_view& body, std::string& value) {
  int64_t size = 0;
  if (!Take(body, size) || static_cast<uint64_t>(size) > body.size()) return false;
  value = body.substr(0, size);
  body.remove_prefix(size);
  return true;
}

bool Take(std::string_view& body, std::vector<std::string>& values) {
  int64_t size = 0;
  if (!Take(body, size) || static_cast<uint64_t>(size) > kMaxListSize) return false;
  while (size-- > 0) {
    if (!Take(body, values.emplace_back())) return false;
  }
  return true;
}

UniqueFd TakeFirst(std::vector<UniqueFd>& fds) {
  if (fds.empty()) return {};
  UniqueFd first = std::move(fds.front());
  fds.erase(fds.begin());
  return first;
}

std::string ToFrame(uint32_t type, std::string_view body) {
  const Header header{static_cast<uint32_t>(body.size()), type};
  std::string frame(reinterpret_cast<const char*>(&header), sizeof header);
  frame += body;
  return frame;
}

bool Channel::SendFrame(uint32_t type, std::string_view body, std::span<const int> fds, const Waiter& wait) {
  if (body.size() > kMaxFrameBytes || fds.size() > kMaxFds) return false;
  std::string frame = ToFrame(type, body);
  for (size_t sent = 0; sent < frame.size();) {
    iovec rest{frame.data() + sent, frame.size() - sent};
    msghdr message{.msg_iov = &rest, .msg_iovlen = 1};
    FdBuffer buffer;
    if (sent == 0 && !fds.empty()) AttachFds(fds, buffer, message);
    const ssize_t count = ::sendmsg(fd(), &message, MSG_NOSIGNAL | (wait ? MSG_DONTWAIT : 0));
    if (count < 0 && !ShouldRetry(fd(), POLLOUT, wait)) return false;
    if (count > 0) sent += count;
  }
  return true;
}

bool Channel::ReceiveBytes(void* bytes, size_t size, std::vector<UniqueFd>& fds, const Waiter& wait) {
  for (size_t received = 0; received < size;) {
    iovec rest{static_cast<char*>(bytes) + received, size - received};
    FdBuffer buffer;
    msghdr message{.msg_iov = &rest, .msg_iovlen = 1, .msg_control = buffer.bytes, .msg_controllen = sizeof buffer};
    const ssize_t count = ::recvmsg(fd(), &message, MSG_CMSG_CLOEXEC | (wait ? MSG_DONTWAIT : 0));
    if (count < 0 && ShouldRetry(fd(), POLLIN, wait)) continue;
    if (count <= 0) return false;
    CollectFds(message, fds);
    if (fds.size() > kMaxFds) return false;
    received += count;
  }
  return true;
}

std::optional<Frame> Channel::Receive(const Waiter& wait) {
  Frame frame;
  Header header{};
  if (!ReceiveBytes(&header, sizeof header, frame.fds, wait) || header.body_size > kMaxFrameBytes) return std::nullopt;
  frame.type = header.type;
  // In steps, so that a header alone cannot claim much memory.
  constexpr size_t kFirstStep = 4096;
  for (size_t filled = 0; filled < header.body_size; filled = frame.body.size()) {
    frame.body.resize(std::min<size_t>(header.body_size, std::max(kFirstStep, 32 * filled)));
    if (!ReceiveBytes(frame.body.data() + filled, frame.body.size() - filled, frame.fds, wait)) return std::nullopt;
  }
  return frame;
}

}  // namespace baton::wire
