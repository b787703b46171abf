#include "sandbox/vm/link/multiplexer.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <set>

namespace baton::vm {
namespace {

constexpr char kEnd = '\xc0';
constexpr char kEscape = '\xdb';
constexpr char kEscapedEnd = '\xdc';
constexpr char kEscapedEscape = '\xdd';

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

// The guest's port is a device, and the node's a socket, which must raise no SIGPIPE.
ssize_t WriteSome(int fd, std::string_view bytes) {
  const ssize_t count = ::send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  return count < 0 && errno == ENOTSOCK ? ::write(fd, bytes.data(), bytes.size()) : count;
}

}  // namespace

void Multiplexer::AddStream(int64_t stream, UniqueFd socket) {
  if (socket.valid()) {
    streams_[stream] = {std::move(socket)};
  } else {
    Send(CloseStream{stream});
  }
}

void Multiplexer::Reset() {
  streams_.clear();
  output_.clear();
  deferred_.clear();
}

void Multiplexer::Queue(std::string_view frame) {
  std::string& queue = held_ ? deferred_ : output_;
  queue += kEnd;
  for (const char byte : frame) {
    if (byte == kEnd || byte == kEscape) queue += kEscape;
    queue += byte == kEnd ? kEscapedEnd : byte == kEscape ? kEscapedEscape : byte;
  }
  queue += kEnd;
}

bool Multiplexer::MayRead(const Stream& stream) const {
  return !held_ && !stream.peer_has_closed && stream.credit > 0 && std::ssize(output_) < StreamData::kWindowBytes;
}

void Multiplexer::AddWatches(std::vector<pollfd>& watches) const {
  watches.push_back({.fd = port_.get(), .events = static_cast<short>(output_.empty() ? POLLIN : POLLIN | POLLOUT)});
  for (const auto& [id, stream] : streams_) {
    const int events = (MayRead(stream) ? POLLIN : 0) | (stream.unwritten.empty() ? 0 : POLLOUT);
    if (events != 0) watches.push_back({.fd = stream.socket.get(), .events = static_cast<short>(events)});
  }
}

// A frame that was cut short is dropped, and so is whatever concerns a stream that has ended or was an earlier node's.
bool Multiplexer::TakeFrame(std::string_view bytes) {
  uint32_t header[2] = {};
  if (bytes.size() < sizeof header) return true;
  std::memcpy(header, bytes.data(), sizeof header);
  if (header[0] != bytes.size() - sizeof header) return true;
  const wire::Frame frame{header[1], std::string(bytes.substr(sizeof header))};
  Stream gone;
  const auto find = [&](int64_t id) -> Stream& { return streams_.contains(id) ? streams_[id] : gone; };
  if (const auto data = frame.As<StreamData>()) {
    std::string& unwritten = find(data->stream).unwritten;
    unwritten += data->bytes;
    return std::ssize(unwritten) <= StreamData::kWindowBytes;
  }
  if (const auto credit = frame.As<Credit>()) {
    int64_t& left = find(credit->stream).credit;
    left += std::clamp<int64_t>(credit->bytes, 0, StreamData::kWindowBytes - left);
  } else if (const auto close = frame.As<CloseStream>()) {
    find(close->stream).peer_has_closed = true;
  } else {
    on_message_(frame);
  }
  return true;
}

Multiplexer::State Multiplexer::ReadPort() {
  char buffer[64 << 10];
  const ssize_t count = ::read(port_.get(), buffer, sizeof buffer);
  if (count <= 0) return count < 0 && WouldBlock() ? State::kOpen : State::kHungUp;
  for (const char byte : std::string_view(buffer, count)) {
    const bool is_escaped = std::exchange(after_escape_, byte == kEscape);
    if (byte == kEnd) {
      if (!TakeFrame(std::exchange(input_, {}))) return State::kGarbled;
    } else if (byte != kEscape) {
      input_ += !is_escaped ? byte : byte == kEscapedEnd ? kEnd : kEscape;
    }
  }
  return input_.size() <= max_frame_bytes_ ? State::kOpen : State::kGarbled;
}

bool Multiplexer::Serve(int64_t id, Stream& stream, bool is_readable) {
  if (!stream.unwritten.empty()) {
    ssize_t count = WriteSome(stream.socket.get(), stream.unwritten);
    // One that takes no more may have answered first, so the stream lasts until that has been read.
    if (count < 0) count = WouldBlock() ? 0 : std::ssize(stream.unwritten);
    stream.unwritten.erase(0, count);
    stream.unreported += count;
  }
  if (stream.peer_has_closed) return !stream.unwritten.empty();
  if (stream.unreported >= StreamData::kWindowBytes / 4) Send(Credit{id, std::exchange(stream.unreported, 0)});
  if (!is_readable || !MayRead(stream)) return true;
  char buffer[StreamData::kMaxBytes];
  const ssize_t count = ::read(stream.socket.get(), buffer, std::min(stream.credit, StreamData::kMaxBytes));
  if (count < 0 && WouldBlock()) return true;
  if (count <= 0) {
    Send(CloseStream{id});
    return false;
  }
  stream.credit -= count;
  Send(StreamData{id, std::string(buffer, count)});
  return true;
}

Multiplexer::State Multiplexer::Advance(std::span<const pollfd> watches) {
  std::set<int> readable;
  for (const pollfd& watch : watches) {
    if ((watch.revents & ~POLLOUT) != 0) readable.insert(watch.fd);
  }
  const State state = readable.contains(port_.get()) ? ReadPort() : State::kOpen;
  for (auto entry = streams_.begin(); entry != streams_.end();) {
    auto& [id, stream] = *entry;
    entry = Serve(id, stream, readable.contains(stream.socket.get())) ? std::next(entry) : streams_.erase(entry);
  }
  if (port_.valid() && !output_.empty()) output_.erase(0, std::max<ssize_t>(WriteSome(port_.get(), output_), 0));
  return state;
}

}  // namespace baton::vm
