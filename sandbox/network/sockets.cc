#include "sandbox/network/sockets.h"

#include <linux/rtnetlink.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/unique_fd.h"

namespace baton::network {

SocketAddress::SocketAddress(const Endpoint& endpoint) {
  if (endpoint.address.is_v4()) {
    storage_.v4 = {.sin_family = AF_INET, .sin_port = htons(endpoint.port), .sin_addr = {htonl(endpoint.address.v4())}};
  } else {
    storage_.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(endpoint.port)};
    std::ranges::copy(endpoint.address.bytes, storage_.v6.sin6_addr.s6_addr);
  }
}

Endpoint SocketAddress::endpoint() const {
  if (family() == AF_INET) return {Address::V4(ntohl(storage_.v4.sin_addr.s_addr)), ntohs(storage_.v4.sin_port)};
  return {{std::to_array(storage_.v6.sin6_addr.s6_addr)}, ntohs(storage_.v6.sin6_port)};
}

bool SetOption(int socket, int level, int option, int value) {
  return ::setsockopt(socket, level, option, &value, sizeof value) == 0;
}

int GetOption(int socket, int option) {
  int value = 0;
  socklen_t size = sizeof value;
  return ::getsockopt(socket, SOL_SOCKET, option, &value, &size) == 0 ? value : -1;
}

void SetResetOnClose(int socket, bool reset) {
  const linger setting{.l_onoff = reset};
  ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &setting, sizeof setting);
}

bool IsOwnAddress(const Address& address) {
  const Address meant = egress::Translated(address);
  if (meant != address && IsOwnAddress(meant)) return true;
  const uint8_t size = address.is_v4() ? 4 : 16;
  struct {
    nlmsghdr header;
    rtmsg route;
    rtattr attribute;
    uint8_t destination[16];
  } request{.header = {.nlmsg_type = RTM_GETROUTE, .nlmsg_flags = NLM_F_REQUEST},
            .route = {.rtm_family = static_cast<uint8_t>(address.is_v4() ? AF_INET : AF_INET6),
                      .rtm_dst_len = static_cast<uint8_t>(8 * size)},
            .attribute = {.rta_len = static_cast<uint16_t>(RTA_LENGTH(size)), .rta_type = RTA_DST}};
  request.header.nlmsg_len = sizeof request - sizeof request.destination + size;
  std::copy(address.bytes.end() - size, address.bytes.end(), request.destination);
  struct {
    nlmsghdr header;
    union {
      rtmsg route;
      int error;
    };
  } reply{};
  // The kernel has answered by the time that the request is sent.
  const UniqueFd kernel(::socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
  if (::send(kernel.get(), &request, request.header.nlmsg_len, 0) < 0 ||
      ::recv(kernel.get(), &reply, sizeof reply, 0) != sizeof reply) {
    return true;
  }
  if (reply.header.nlmsg_type == RTM_NEWROUTE) return reply.route.rtm_type != RTN_UNICAST;
  // With no route, a proxy may still know the way. The last two are a route that prohibits and one that discards.
  return !std::ranges::count(std::array{ENETUNREACH, EHOSTUNREACH, EOPNOTSUPP, EACCES, EINVAL}, -reply.error);
}

}  // namespace baton::network
