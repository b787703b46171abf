#include "sandbox/vm/monitor.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/clock.h"
#include "base/status.h"

namespace baton::vm {
namespace {

// A command is short enough for the socket to take it whole.
bool SendCommand(int socket, std::string text, int fd) {
  iovec bytes{text.data(), text.size()};
  msghdr message{.msg_iov = &bytes, .msg_iovlen = 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {};
  if (fd >= 0) {
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    *CMSG_FIRSTHDR(&message) = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &fd, sizeof fd);
  }
  return ::sendmsg(socket, &message, MSG_NOSIGNAL) == std::ssize(text);
}

}  // namespace

wire::Channel::Waiter Within(absl::Duration patience) {
  return [end = MonotonicNow() + patience](int fd, short events) {
    pollfd watched{.fd = fd, .events = events};
    const int64_t millis = absl::ToInt64Milliseconds(end - MonotonicNow());
    return millis > 0 && TEMP_FAILURE_RETRY(::poll(&watched, 1, static_cast<int>(millis))) > 0;
  };
}

absl::StatusOr<Json> Monitor::Call(const std::string& command, Json arguments, int fd) {
  if (!std::exchange(has_greeted_, true)) RETURN_IF_ERROR(Exchange("qmp_capabilities", Json::object(), -1).status());
  return Exchange(command, std::move(arguments), fd);
}

absl::StatusOr<Json> Monitor::Exchange(const std::string& command, Json arguments, int fd) {
  constexpr size_t kMaxLineBytes = 1 << 20;
  const wire::Channel::Waiter wait = Within(absl::Seconds(60));
  bool is_open = SendCommand(socket_.get(), DumpJson({{"execute", command}, {"arguments", std::move(arguments)}}), fd);
  while (is_open) {
    if (const size_t end = input_.find('\n'); end != std::string::npos) {
      const Json line = ParseJson(input_.substr(0, end)).value_or(Json());
      input_.erase(0, end + 1);
      if (line.contains("return")) return line["return"];
      if (!line.contains("error")) continue;  // The greeting, or an event.
      return absl::InternalError(absl::StrCat("QEMU refused ", command, ": ", DumpJson(line["error"]).substr(0, 500)));
    }
    char buffer[4096];
    const bool is_ready = input_.size() < kMaxLineBytes && wait(socket_.get(), POLLIN);
    const ssize_t count = is_ready ? ::read(socket_.get(), buffer, sizeof buffer) : 0;
    is_open = count > 0;
    input_.append(buffer, std::max<ssize_t>(count, 0));
  }
  socket_.Reset();
  return absl::UnavailableError("QEMU did not answer " + command);
}

}  // namespace baton::vm
