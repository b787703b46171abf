#include "sandbox/container/container.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/status.h"
#include "sandbox/container/guest_socket.h"
#include "sandbox/container/kernel.h"
#include "sandbox/guest/protocol.h"

namespace baton::container {

absl::StatusOr<AttachedGuest> AttachToGuest(const std::filesystem::path& socket) {
  ASSIGN_OR_RETURN(UniqueFd connection, ConnectToGuest(socket));
  wire::Channel guest(std::move(connection));
  UniqueFd pidfd;
  ucred peer{};
  if (socklen_t size = sizeof peer; ::getsockopt(guest.fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) {
    pidfd.Reset(kernel::OpenProcess(peer.pid));
    if (!pidfd.valid() && errno != ESRCH) return ErrnoError("cannot open a guest's process");
    // Its sockets close before its pid is free, so if this succeeds the pid has not gone to another process.
    if (!guest.Send(guest::Attach{})) pidfd.Reset();
  }
  return AttachedGuest{std::move(guest), std::move(pidfd)};
}

void Container::StartKilling() const { kernel::KillProcess(pidfd_.get()); }

void Container::Kill() const {
  constexpr int kStuckKernelMillis = 60'000;
  // The kernel ends the rest of a pid namespace before its first process.
  pollfd ended{.fd = pidfd_.get(), .events = POLLIN};
  if (kernel::KillProcess(pidfd_.get()) == 0) TEMP_FAILURE_RETRY(::poll(&ended, 1, kStuckKernelMillis));
}

}  // namespace baton::container
