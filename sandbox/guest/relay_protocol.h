// What the node's relay asks of a guest, each on a connection of its own. Socket addresses travel as their bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace baton::guest {

// 198.18.0.0/15, which no public host has. The first address is the sandbox's own, and the rest stand in for names.
inline constexpr uint32_t kStandInNetwork = 0xc6120000;
inline constexpr uint32_t kStandInCount = 1 << 17;
inline constexpr uint32_t kOwnIpv4 = kStandInNetwork + 1;
inline constexpr std::array<uint8_t, 16> kOwnIpv6 = {0xfd, 0x62, 0x61, 0x74, 0x6f, 0x6e, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};

constexpr bool IsStandInNetwork(uint32_t ipv4) { return ipv4 - kStandInNetwork < kStandInCount; }

inline constexpr size_t kNameTableBytes = 264 << 10;

// Answered by RelayOpened. It may be repeated.
struct OpenRelay {
  static constexpr uint32_t kType = 300;
  std::vector<std::string> forwards;  // The loopback addresses whose connections go to the relay from now on.
  auto Fields() { return std::tie(forwards); }
};

// It carries a sealed memory file of kNameTableBytes; the name server's socket; and a raw socket, for
// IPv4 and then for IPv6 if the kernel has it, that receives the first packet of each connection to the outside. The
// guest keeps them all, so names and waiting packets outlive a node.
struct RelayOpened {
  static constexpr uint32_t kType = 301;
  bool was_open = false;
  auto Fields() { return std::tie(was_open); }
};

// Answered by Done, which carries the file of names, so that they can go on in another sandbox.
struct LendNames {
  static constexpr uint32_t kType = 303;
  auto Fields() { return std::tie(); }
};

// Answered by Done, which on success carries a TCP socket that is bound to `server` and connecting to `client`. The
// client is connecting too, and TCP makes one connection of the two attempts (RFC 9293, simultaneous open).
struct MeetClient {
  static constexpr uint32_t kType = 302;
  std::string server;
  std::string client;
  auto Fields() { return std::tie(server, client); }
};

}  // namespace baton::guest
