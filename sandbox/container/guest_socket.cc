#include "sandbox/container/guest_socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>

#include "base/clock.h"
#include "base/status.h"

namespace baton::container {
namespace {

// Calls bind or connect by way of the open folder, whose own path may be too long for an address.
UniqueFd OpenSocket(const std::filesystem::path& socket, decltype(::connect) call) {
  const UniqueFd folder(::open(socket.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder.valid()) return {};
  sockaddr_un address{.sun_family = AF_UNIX};
  absl::StrCat("/proc/self/fd/", folder.get(), "/", socket.filename().string())
      .copy(address.sun_path, sizeof address.sun_path - 1);
  UniqueFd fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd.valid() || call(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) return {};
  return fd;
}

}  // namespace

absl::StatusOr<UniqueFd> ListenForGuest(const std::filesystem::path& socket) {
  UniqueFd fd = OpenSocket(socket, ::bind);
  if (!fd.valid() || ::listen(fd.get(), SOMAXCONN) != 0) return ErrnoError("cannot listen on " + socket.string());
  return fd;
}

absl::StatusOr<UniqueFd> ConnectToGuest(const std::filesystem::path& socket) {
  UniqueFd fd = OpenSocket(socket, ::connect);
  if (!fd.valid() && errno != ECONNREFUSED) return ErrnoError("cannot connect to " + socket.string());
  return fd;
}

absl::Status Nudge(const std::filesystem::path& socket, absl::Time deadline) {
  ASSIGN_OR_RETURN(const UniqueFd fd, ConnectToGuest(socket));
  if (!fd.valid()) return absl::OkStatus();
  ::shutdown(fd.get(), SHUT_WR);
  pollfd hung_up{.fd = fd.get(), .events = POLLRDHUP};
  ::poll(&hung_up, 1, absl::ToInt64Milliseconds(std::max(deadline - MonotonicNow(), absl::ZeroDuration())));
  return absl::OkStatus();
}

}  // namespace baton::container
