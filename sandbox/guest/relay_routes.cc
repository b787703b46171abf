#include "sandbox/guest/relay_routes.h"

#include <linux/filter.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <vector>

#include "sandbox/guest/relay_protocol.h"

namespace baton::guest {
namespace {

sockaddr Ipv4Sockaddr(uint32_t number) {
  const sockaddr_in ip{.sin_family = AF_INET, .sin_addr = {htonl(number)}};
  sockaddr address{};
  std::memcpy(&address, &ip, sizeof ip);
  return address;
}

bool AddIpv4Route(int socket) {
  ifreq address{.ifr_ifrn = {.ifrn_name = "lo:1"}, .ifr_ifru = {.ifru_addr = Ipv4Sockaddr(kOwnIpv4)}};
  ifreq mask = address;
  mask.ifr_netmask = Ipv4Sockaddr(UINT32_MAX);
  char device[] = "lo";
  rtentry route{.rt_dst = Ipv4Sockaddr(0), .rt_genmask = Ipv4Sockaddr(0), .rt_flags = RTF_UP, .rt_dev = device};
  return ::ioctl(socket, SIOCSIFADDR, &address) == 0 && ::ioctl(socket, SIOCSIFNETMASK, &mask) == 0 &&
         ::ioctl(socket, SIOCADDRT, &route) == 0;
}

// Any other kind of IPv6 route to loopback is local or rejects, and netlink has no way to set this flag.
bool AddIpv6Route(int socket) {
  constexpr int kLoopbackIndex = 1;
  constexpr uint32_t kAnycastFlag = 0x100000;
  struct {  // The kernel's in6_ifreq.
    std::array<uint8_t, 16> address = kOwnIpv6;
    uint32_t prefix_length = 128;
    int device = kLoopbackIndex;
  } address;
  in6_rtmsg route{.rtmsg_type = RTN_ANYCAST, .rtmsg_flags = RTF_UP | kAnycastFlag, .rtmsg_ifindex = kLoopbackIndex};
  const int on = 1;
  return ::ioctl(socket, SIOCSIFADDR, &address) == 0 && ::ioctl(socket, SIOCADDRT, &route) == 0 &&
         ::setsockopt(socket, SOL_IPV6, IPV6_RECVPKTINFO, &on, sizeof on) == 0;
}

class SynFilter {
 public:
  static constexpr uint32_t kDrop = 0;
  static constexpr uint32_t kKeepHeaders = 128;

  void Add(int code, uint32_t value) { program_.push_back({static_cast<uint16_t>(code), 0, 0, value}); }

  void ReturnIf(bool equal, uint32_t value, uint32_t verdict) {
    program_.push_back({BPF_JMP | BPF_JEQ | BPF_K, !equal, equal, value});
    Add(BPF_RET | BPF_K, verdict);
  }

  void DropIpv6Destination(std::span<const uint8_t, 16> address) {
    constexpr int kDestinationOffset = SKF_NET_OFF + 24;
    for (int word = 0; word < 4; ++word) {
      uint32_t value = 0;
      std::memcpy(&value, &address[4 * word], sizeof value);
      Add(BPF_LD | BPF_W | BPF_ABS, kDestinationOffset + 4 * word);
      program_.push_back({BPF_JMP | BPF_JEQ | BPF_K, 0, static_cast<uint8_t>(7 - 2 * word), ntohl(value)});
    }
    Add(BPF_RET | BPF_K, kDrop);
  }

  bool Attach(int socket) {
    const sock_fprog filter{static_cast<unsigned short>(program_.size()), program_.data()};
    return ::setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) == 0;
  }

 private:
  std::vector<sock_filter> program_;
};

}  // namespace

bool MakeTransparent(int socket, int family) {
  const int on = 1;
  return (family == AF_INET ? ::setsockopt(socket, SOL_IP, IP_TRANSPARENT, &on, sizeof on)
                            : ::setsockopt(socket, SOL_IPV6, IPV6_TRANSPARENT, &on, sizeof on)) == 0;
}

bool FilterSyns(int raw_socket, int family, std::span<const uint16_t> loopback_ports) {
  constexpr uint32_t kPortOffset = 2;
  constexpr uint32_t kFlagsOffset = 13;
  constexpr uint32_t kIpv4DestinationOffset = 16;
  SynFilter filter;
  // X is where TCP's header starts. Only an IPv4 socket sees the header before it.
  filter.Add(family == AF_INET ? BPF_LDX | BPF_B | BPF_MSH : BPF_LDX | BPF_IMM, 0);
  filter.Add(BPF_LD | BPF_B | BPF_IND, kFlagsOffset);
  filter.Add(BPF_ALU | BPF_AND | BPF_K, TH_SYN | TH_ACK | TH_RST | TH_FIN);
  filter.ReturnIf(false, TH_SYN, SynFilter::kDrop);
  constexpr size_t kMostPorts = 64;  // The kernel bounds a filter's size. Beyond this, the node sorts the SYNs out.
  if (loopback_ports.size() > kMostPorts) {
    filter.Add(BPF_RET | BPF_K, SynFilter::kKeepHeaders);
    return filter.Attach(raw_socket);
  }
  filter.Add(BPF_LD | BPF_H | BPF_IND, kPortOffset);
  for (const uint16_t port : loopback_ports) filter.ReturnIf(true, port, SynFilter::kKeepHeaders);
  if (family == AF_INET) {
    filter.Add(BPF_LD | BPF_W | BPF_ABS, kIpv4DestinationOffset);
    filter.ReturnIf(true, kOwnIpv4, SynFilter::kDrop);
    filter.Add(BPF_ALU | BPF_RSH | BPF_K, 24);
    filter.ReturnIf(true, IN_LOOPBACKNET, SynFilter::kDrop);
  } else {
    filter.DropIpv6Destination(kOwnIpv6);
    filter.DropIpv6Destination(in6addr_loopback.s6_addr);
  }
  filter.Add(BPF_RET | BPF_K, SynFilter::kKeepHeaders);
  return filter.Attach(raw_socket);
}

UniqueFd RouteToRelay(int family) {
  UniqueFd raw(::socket(family, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_TCP));
  const bool is_ready = raw.valid() && FilterSyns(raw.get(), family, {}) && MakeTransparent(raw.get(), family) &&
                        (family == AF_INET ? AddIpv4Route(raw.get()) : AddIpv6Route(raw.get()));
  return is_ready ? std::move(raw) : UniqueFd();
}

}  // namespace baton::guest
