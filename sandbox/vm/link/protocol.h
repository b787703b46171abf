// What a node and a virtual machine's init say to each other over its one serial port. Each connection to the guest
// inside, which speaks guest/protocol.h as a container's does, is a stream on that port.
//
// Machines outlive nodes, so a change to this file needs a new kStateVersion in sandbox/state_folder.h.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace baton::vm {

// The port's name, and the serial numbers of the disks.
inline constexpr char kPortName[] = "baton";
inline constexpr char kDataDisk[] = "baton-data";      // ext4. Its folder "upper" is the writable layer.
inline constexpr char kProgramDisk[] = "baton-guest";  // That program, for a system of the user's to start.
inline constexpr char kLayerDisk[] = "baton-layer-";   // And the layer's index, if layers are not shared.

// QEMU's network, 198.18.1.0/24. It lies below the addresses that stand in for names.
inline constexpr char kNetwork[] = "198.18.1.0/24";
inline constexpr char kGatewayAddress[] = "198.18.1.2";  // Also leads to the loopback of QEMU's container.
inline constexpr char kNameServerAddress[] = "198.18.1.3";
inline constexpr char kOwnAddress[] = "198.18.1.15";

// From either side. A stream's bytes, of which at most kWindowBytes may await their Credit.
struct StreamData {
  static constexpr uint32_t kType = 400;
  static constexpr int64_t kWindowBytes = 256 << 10;
  static constexpr int64_t kMaxBytes = 32 << 10;
  int64_t stream = 0;
  std::string bytes;
  auto Fields() { return std::tie(stream, bytes); }
};

struct Credit {
  static constexpr uint32_t kType = 401;
  int64_t stream = 0;
  int64_t bytes = 0;
  auto Fields() { return std::tie(stream, bytes); }
};

struct CloseStream {
  static constexpr uint32_t kType = 402;
  int64_t stream = 0;
  auto Fields() { return std::tie(stream); }
};

// The rest up to Held is the node's. It also sends guest::Configure, of which only the first counts.

struct OpenStream {
  static constexpr uint32_t kType = 403;
  int64_t stream = 0;
  auto Fields() { return std::tie(stream); }
};

// A node's first message, and its first after each Hold.
struct Wake {
  static constexpr uint32_t kType = 404;
  int64_t node = 0;  // Random. Another than the last one closes every stream.
  int64_t unix_nanos = 0;
  std::string entropy;   // For a machine that was loaded from a snapshot.
  std::string identity;  // 16 bytes, for one that is to be another machine than the snapshot's.
  auto Fields() { return std::tie(node, unix_nanos, entropy, identity); }
};

// Answered by guest::Done.
struct Boot {
  static constexpr uint32_t kType = 405;
  enum class Kind : int64_t { kTrial, kMicro, kFromLayers, kOwnDisk };
  Kind kind = Kind::kTrial;
  int64_t layers = 0;  // The first holds the kernel's modules, and the rest the image, bottom first.
  bool shares_layers = false;
  int64_t memory_bytes = 0;
  int64_t pids = 0;
  auto Fields() { return std::tie(kind, layers, shares_layers, memory_bytes, pids); }
};

// The ports of the machine's loopback that lead to the same ports behind kGatewayAddress, from now on.
struct Forward {
  static constexpr uint32_t kType = 406;
  std::vector<std::string> ports;
  auto Fields() { return std::tie(ports); }
};

// Has the data disk written out and frozen. Answered by Held, and then neither side says anything before Wake. So a
// machine that is stopped now has nothing on its way, and its streams can go on in another process.
struct Hold {
  static constexpr uint32_t kType = 407;
  int64_t number = 0;
  auto Fields() { return std::tie(number); }
};

struct Held {
  static constexpr uint32_t kType = 408;
  int64_t number = 0;
  auto Fields() { return std::tie(number); }
};

// Sent when it changes, ahead of whatever the guest says afterwards.
struct MemoryKills {
  static constexpr uint32_t kType = 409;
  int64_t count = 0;
  auto Fields() { return std::tie(count); }
};

}  // namespace baton::vm
