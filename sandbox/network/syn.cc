#include "sandbox/network/syn.h"

#include <netinet/tcp.h>

#include <cstring>
#include <string>

#include "sandbox/network/byte_reader.h"
#include "sandbox/network/sockets.h"

namespace baton::network {
namespace {

struct alignas(cmsghdr) PacketInfo {
  template <typename Info>
  void Attach(msghdr& message, int level, int type, const Info& info) {
    message.msg_control = bytes;
    message.msg_controllen = CMSG_SPACE(sizeof info);
    cmsghdr* const control = CMSG_FIRSTHDR(&message);
    *control = {.cmsg_len = CMSG_LEN(sizeof info), .cmsg_level = level, .cmsg_type = type};
    std::memcpy(CMSG_DATA(control), &info, sizeof info);
  }

  char bytes[CMSG_SPACE(sizeof(in6_pktinfo))] = {};
};

// Over the segment and its pseudo-header, whose sum is the same in IPv4 and IPv6 but for the addresses.
uint16_t TcpChecksum(const Address& from, const Address& to, const std::string& segment) {
  std::string covered = segment;
  for (const Address& address : {from, to})
    covered.append(address.bytes.end() - (from.is_v4() ? 4 : 16), address.bytes.end());
  uint32_t sum = IPPROTO_TCP + segment.size();
  for (ByteReader words(covered); !words.rest().empty();) sum += words.Number(2);
  while (sum > UINT16_MAX) sum = (sum >> 16) + (sum & UINT16_MAX);
  return ~sum;
}

}  // namespace

std::optional<Syn> Syn::Receive(int raw_socket) {
  char packet[128];
  iovec buffer{packet, sizeof packet};
  SocketAddress source;
  PacketInfo info;
  msghdr message{source.get(), source.size(), &buffer, 1, info.bytes, sizeof info.bytes};
  const ssize_t size = ::recvmsg(raw_socket, &message, MSG_DONTWAIT);
  if (size <= 0) return std::nullopt;
  ByteReader reader({packet, static_cast<size_t>(size)});
  Syn syn{.client = source.endpoint()};
  if (source.family() == AF_INET) {
    ByteReader ip_header(reader.Bytes(4 * (packet[0] & 0xf)));
    ip_header.Bytes(16);
    syn.server.address = Address::V4(ip_header.Number(4));
  } else {
    const cmsghdr* const control = CMSG_FIRSTHDR(&message);
    if (control == nullptr || control->cmsg_level != SOL_IPV6 || control->cmsg_type != IPV6_PKTINFO)
      return std::nullopt;
    std::memcpy(syn.server.address.bytes.data(), CMSG_DATA(control), syn.server.address.bytes.size());
  }
  syn.client.port = reader.Number(2);
  syn.server.port = reader.Number(2);
  syn.sequence = reader.Number(4);
  if (!reader.ok() || syn.client.address.is_v4() != syn.server.address.is_v4()) return std::nullopt;
  return syn;
}

void Syn::Refuse(int raw_socket) const {
  constexpr uint32_t kFiveWordHeader = 5 << 12;
  constexpr size_t kChecksumOffset = 16;
  std::string segment;
  AppendNumber(segment, server.port, 2);
  AppendNumber(segment, client.port, 2);
  AppendNumber(segment, 0, 4);
  AppendNumber(segment, sequence + 1, 4);
  AppendNumber(segment, kFiveWordHeader | TH_RST | TH_ACK, 2);
  segment.resize(sizeof(tcphdr));
  const uint16_t checksum = htons(TcpChecksum(server.address, client.address, segment));
  std::memcpy(&segment[kChecksumOffset], &checksum, sizeof checksum);

  iovec buffer{segment.data(), segment.size()};
  SocketAddress destination({client.address, 0});
  msghdr message{destination.get(), destination.size(), &buffer, 1};
  PacketInfo info;
  if (server.address.is_v4()) {
    info.Attach(message, SOL_IP, IP_PKTINFO, in_pktinfo{.ipi_spec_dst = {htonl(server.address.v4())}});
  } else {
    in6_pktinfo source{};
    std::memcpy(&source.ipi6_addr, server.address.bytes.data(), sizeof source.ipi6_addr);
    info.Attach(message, SOL_IPV6, IPV6_PKTINFO, source);
  }
  ::sendmsg(raw_socket, &message, MSG_DONTWAIT);
}

}  // namespace baton::network
