#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "sandbox/guest/session/protocol.h"
#include "sandbox/guest_link.h"
#include "sandbox/node.h"

namespace baton::sandbox::session {

// The messages, which the rest of this folder uses too.
using namespace guest::session;

inline constexpr size_t kMaxReplyBytes = 64 << 20;  // Of what the node gathers before it replies.

// What a session's Failure is about.
struct Subject {
  std::string name;    // Of the file, program or process.
  std::string folder;  // Where the program is to start.
};

// The node's end of one connection to a guest. While it lasts, the sandbox is in a call. Errors are those of
// proto/sandbox_session.proto, and:
//   Aborted: the session has ended, though the sandbox has not.
//   DeadlineExceeded: it said nothing for as long as was allowed.
//   Internal: also if the image's store failed meanwhile, so that a failure or an exit may not be the agent's doing.
// Not thread-safe.
class Conversation {
 public:
  // Wakes the sandbox. Its guest waits for the first message, so send that at once.
  static absl::StatusOr<Conversation> Open(std::shared_ptr<Node> node, const proto::SandboxRef& sandbox);

  // `cancelled` is asked ten times a second while a call waits.
  void set_cancellation(std::function<bool()> cancelled) { cancelled_ = std::move(cancelled); }
  void set_subject(Subject subject) { subject_ = std::move(subject); }

  // After a failure, Receive says why.
  template <typename Message>
  bool Send(Message message) {
    can_send_ = can_send_ && channel_.Send(std::move(message), {}, Waiter(GuestLink::kGrace));
    return can_send_;
  }
  bool SendPieces(std::string_view bytes);

  // Paused time uses up no patience.
  absl::StatusOr<wire::Frame> Receive(absl::Duration patience = GuestLink::kGrace);

  template <typename Message>
  absl::StatusOr<Message> Expect(absl::Duration patience = GuestLink::kGrace) {
    ASSIGN_OR_RETURN(const wire::Frame frame, Receive(patience));
    std::optional<Message> message = frame.As<Message>();
    if (!message) return Garbled();
    return *std::move(message);
  }

  // Hands each Message to `use` until a Done.
  template <typename Message, typename Use>
  absl::Status ExpectMany(Use use) {
    while (true) {
      ASSIGN_OR_RETURN(const wire::Frame frame, Receive());
      if (frame.As<guest::Done>()) return absl::OkStatus();
      std::optional<Message> message = frame.As<Message>();
      RETURN_IF_ERROR(message ? use(*std::move(message)) : Garbled());
    }
  }

  // Whether the session has neither spoken unasked nor ended.
  bool IsQuiet() const;

  static absl::Status Garbled() { return absl::InternalError("the sandbox's answer is garbled"); }

 private:
  Conversation(std::shared_ptr<Node> node, const proto::SandboxRef& sandbox, Node::Visit visit);

  wire::Channel::Waiter Waiter(absl::Duration patience);
  absl::StatusOr<bool> IsPaused() const;
  absl::Status ExplainEnd() const;
  absl::Status CheckStore() const;

  std::shared_ptr<Node> node_;
  proto::SandboxRef sandbox_;
  std::shared_ptr<void> call_;
  std::function<absl::Status()> check_reads_;
  wire::Channel channel_;
  std::function<bool()> cancelled_ = [] { return false; };
  Subject subject_;
  absl::Status gave_up_;
  bool can_send_ = true;
};

// Whether a session could have meant it.
bool IsPlausible(const Ended& ended);

// Fit for an error message.
std::string Quoted(std::string_view bytes);

// A path of the API as an absolute one, without "." and needless slashes. ".." is left to the kernel.
absl::StatusOr<std::string> ToAbsolutePath(std::string_view path);

}  // namespace baton::sandbox::session
