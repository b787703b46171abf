// Many streams over one serial port, with the standard library alone.
//
// Frames are those of guest/wire.h, delimited as in SLIP (RFC 1055). A node may die in the middle of one, and the next
// node's first frame is still understood.
#pragma once

#include <poll.h>

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/unique_fd.h"
#include "sandbox/guest/wire.h"
#include "sandbox/vm/link/protocol.h"

namespace baton::vm {

// Its memory is bounded whatever the other side sends. It never blocks. Not thread-safe.
class Multiplexer {
 public:
  enum class State { kOpen, kHungUp, kGarbled };
  using OnMessage = std::function<void(const wire::Frame&)>;

  // `on_message` gets all but the streams' own frames, and may call any other method than Advance. It starts out held.
  Multiplexer(size_t max_frame_bytes, OnMessage on_message)
      : max_frame_bytes_(max_frame_bytes), on_message_(std::move(on_message)) {}

  // Descriptors must not block. Streams wait while there is no port. An invalid `socket` closes its stream.
  void SetPort(UniqueFd port) { port_ = std::move(port); }
  void AddStream(int64_t stream, UniqueFd socket);

  template <typename Message>
  void Send(Message message) {
    Queue(wire::ToFrame(std::move(message)));
  }

  // What is sent in between follows `first`.
  template <typename Message>
  void HoldAfter(Message last) {
    Send(std::move(last));
    held_ = true;
  }
  template <typename Message>
  void ReleaseWith(Message first) {
    held_ = false;
    Send(std::move(first));
    output_ += std::exchange(deferred_, {});
  }

  // Closes every stream, and drops what has not been sent.
  void Reset();

  // Poll what the first adds, and give the outcome to the second, which ignores other descriptors.
  void AddWatches(std::vector<pollfd>& watches) const;
  State Advance(std::span<const pollfd> watches);

 private:
  struct Stream {
    UniqueFd socket;
    std::string unwritten;
    int64_t credit = StreamData::kWindowBytes;  // What we may still send.
    int64_t unreported = 0;                     // What we have taken since our last Credit.
    bool peer_has_closed = false;
  };

  void Queue(std::string_view frame);
  State ReadPort();
  bool TakeFrame(std::string_view bytes);
  bool MayRead(const Stream& stream) const;
  // False once the stream has ended.
  bool Serve(int64_t id, Stream& stream, bool is_readable);

  const size_t max_frame_bytes_;
  const OnMessage on_message_;
  UniqueFd port_;
  std::map<int64_t, Stream> streams_;
  std::string input_;  // Of a frame that has begun, decoded.
  bool after_escape_ = false;
  std::string output_;
  std::string deferred_;
  bool held_ = true;
};

}  // namespace baton::vm
