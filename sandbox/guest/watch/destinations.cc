#include "sandbox/guest/watch/destinations.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>

#include "sandbox/guest/files.h"
#include "sandbox/guest/relay.h"
#include "sandbox/guest/relay_protocol.h"

namespace baton::guest {
namespace {

template <typename Address>
Address AddressAs(std::string_view bytes) {
  Address address{};
  bytes.copy(reinterpret_cast<char*>(&address), sizeof address);
  return address;
}

std::string_view UnixName(std::string_view address) {
  const bool is_unix = AddressAs<sockaddr>(address).sa_family == AF_UNIX;
  return is_unix ? address.substr(std::min(address.size(), offsetof(sockaddr_un, sun_path))) : "";
}

bool HasNameServer() {
  // Port 53 at the end of a local address, before the peer's address of a socket that has none.
  return std::ranges::any_of(std::initializer_list<const char*>{"udp", "udp6", "tcp", "tcp6"}, [](const char* table) {
    return ReadKernelText(std::string("/proc/net/") + table).find(":0035 00000000") != std::string::npos;
  });
}

bool IsLocal(in_addr host) { return host.s_addr == INADDR_ANY || ntohl(host.s_addr) >> 24 == IN_LOOPBACKNET; }

bool IsLocal(const in6_addr& host) {
  if (IN6_IS_ADDR_V4MAPPED(&host)) return IsLocal(in_addr{host.s6_addr32[3]});
  return IN6_IS_ADDR_LOOPBACK(&host) || IN6_IS_ADDR_UNSPECIFIED(&host);
}

bool IsOfRelay(in_addr host) { return IsStandInNetwork(ntohl(host.s_addr)); }

bool IsOfRelay(const in6_addr& host) {
  if (IN6_IS_ADDR_V4MAPPED(&host)) return IsOfRelay(in_addr{host.s6_addr32[3]});
  return std::ranges::equal(host.s6_addr, kOwnIpv6);
}

template <typename Host>
std::optional<std::string> UnservedIp(int family, const Host& host, uint16_t port) {
  constexpr uint16_t kNameServerPort = 53;
  if (IsLocal(host) && (port != kNameServerPort || HasNameServer())) return std::nullopt;
  // The relay reports on its own addresses, by name. With port 0 a resolver only asks for a route.
  if (HasRelay() && (IsOfRelay(host) || port == 0)) return std::nullopt;
  char text[INET6_ADDRSTRLEN] = {};
  ::inet_ntop(family, &host, text, sizeof text);
  return (family == AF_INET6 ? '[' + std::string(text) + ']' : std::string(text)) + ':' + std::to_string(port);
}

}  // namespace

std::optional<std::string> UnservedAddress(std::string_view address) {
  if (const auto ip = AddressAs<sockaddr_in>(address); ip.sin_family == AF_INET) {
    return UnservedIp(AF_INET, ip.sin_addr, ntohs(ip.sin_port));
  }
  if (const auto ip = AddressAs<sockaddr_in6>(address); ip.sin6_family == AF_INET6) {
    return UnservedIp(AF_INET6, ip.sin6_addr, ntohs(ip.sin6_port));
  }
  std::string name(UnixName(address));
  if (!name.starts_with('\0')) return std::nullopt;
  std::ranges::replace(name, '\0', '@');
  if (ReadKernelText("/proc/net/unix").find(' ' + name + '\n') != std::string::npos) return std::nullopt;
  return name;
}

std::optional<std::string> SocketPath(std::string_view address) {
  std::string_view path = UnixName(address);
  path = path.substr(0, path.find('\0'));
  if (path.empty() || path == "/var/run/nscd/socket" || path == "/dev/log") return std::nullopt;
  return std::string(path);
}

}  // namespace baton::guest
