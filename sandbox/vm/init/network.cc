#include "sandbox/vm/init/network.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "sandbox/container/kernel.h"
#include "sandbox/guest/files.h"
#include "sandbox/vm/link/protocol.h"

namespace baton::vm {
namespace {

sockaddr InternetAddress(const char* address, int port = 0) {
  return std::bit_cast<sockaddr>(
      sockaddr_in{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {::inet_addr(address)}});
}

void BringUp(int socket, const std::string& device) {
  ifreq request{};
  device.copy(request.ifr_name, IFNAMSIZ - 1);
  if (device != "lo") {
    request.ifr_addr = InternetAddress(kOwnAddress);
    ::ioctl(socket, SIOCSIFADDR, &request);
    request.ifr_netmask = InternetAddress("255.255.255.0");
    ::ioctl(socket, SIOCSIFNETMASK, &request);
  }
  ::ioctl(socket, SIOCGIFFLAGS, &request);
  request.ifr_flags |= IFF_UP;
  ::ioctl(socket, SIOCSIFFLAGS, &request);
}

void CopyUntilEnd(int from, int to) {
  char buffer[64 << 10];
  for (ssize_t count = 0; (count = ::read(from, buffer, sizeof buffer)) > 0;) {
    if (!guest::WriteBytes(to, std::string_view(buffer, count))) break;
  }
  ::shutdown(to, SHUT_WR);
}

[[noreturn]] void ForwardConnection(int accepted, int port) {
  constexpr int kInside = STDIN_FILENO;
  ::dup2(accepted, kInside);
  kernel::CloseFrom(kInside + 1);
  const int outside = ::socket(AF_INET, SOCK_STREAM, 0);
  if (const sockaddr address = InternetAddress(kGatewayAddress, port);
      ::connect(outside, &address, sizeof address) == 0) {
    ::fork() == 0 ? CopyUntilEnd(kInside, outside) : CopyUntilEnd(outside, kInside);
  }
  ::_exit(EXIT_SUCCESS);
}

UniqueFd ListenOnLoopback(int port) {
  UniqueFd socket(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const sockaddr address = InternetAddress("127.0.0.1", port);
  if (::bind(socket.get(), &address, sizeof address) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) return {};
  return socket;
}

}  // namespace

void BringUpNetwork() {
  const UniqueFd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  std::error_code ignored;
  for (const auto& device : std::filesystem::directory_iterator("/sys/class/net", ignored)) {
    const std::string name = device.path().filename();
    if (name == "lo" || std::filesystem::exists(device.path() / "device", ignored)) BringUp(socket.get(), name);
  }
  rtentry route{.rt_dst = InternetAddress("0.0.0.0"),
                .rt_gateway = InternetAddress(kGatewayAddress),
                .rt_genmask = InternetAddress("0.0.0.0"),
                .rt_flags = RTF_UP | RTF_GATEWAY};
  ::ioctl(socket.get(), SIOCADDRT, &route);
}

void Forwards::Set(const std::vector<std::string>& ports) {
  std::map<int, UniqueFd> before = std::exchange(listeners_, {});
  for (const std::string& text : ports) {
    const int port = std::stoi(text);
    listeners_[port] = before[port].valid() ? std::move(before[port]) : ListenOnLoopback(port);
  }
}

void Forwards::AddWatches(std::vector<pollfd>& watches) const {
  for (const auto& [port, listener] : listeners_) watches.push_back({.fd = listener.get(), .events = POLLIN});
}

void Forwards::Accept() const {
  for (const auto& [port, listener] : listeners_) {
    const UniqueFd accepted(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (accepted.valid() && ::fork() == 0) ForwardConnection(accepted.get(), port);
  }
}

}  // namespace baton::vm
