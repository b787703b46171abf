#include "sandbox/network/guest_call.h"

#include <fcntl.h>
#include <sys/epoll.h>

namespace baton::network {
namespace {

// Every frame of the relay's is small enough to travel in one piece.
bool NeverWait(int, short) { return false; }

}  // namespace

bool GuestCall::Start(EventLoop& loop, UniqueFd connection, uint32_t type, const std::string& body, Done done) {
  // A channel does not give its socket back.
  wire::Channel sender(UniqueFd(::fcntl(connection.get(), F_DUPFD_CLOEXEC, 0)));
  if (!sender.SendFrame(type, body, {}, NeverWait)) return false;
  watch_.emplace(loop, std::move(connection), [this, done = std::move(done)](uint32_t) {
    std::optional<wire::Frame> reply = wire::Channel(watch_->Release()).Receive(NeverWait);
    watch_.reset();
    done(std::move(reply));
  });
  return watch_->Await(EPOLLIN);
}

}  // namespace baton::network
