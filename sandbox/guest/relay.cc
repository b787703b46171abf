#include "sandbox/guest/relay.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <utility>

#include "sandbox/guest/files.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/guest/relay_protocol.h"
#include "sandbox/guest/relay_routes.h"

namespace baton::guest {
namespace {

struct RelayFiles {
  UniqueFd names;
  UniqueFd name_server;
  UniqueFd ipv4_syns;
  UniqueFd ipv6_syns;
  std::map<std::string, UniqueFd> forwards;
  bool was_open = false;
};

// Set once, before the guest has a second thread.
RelayFiles* relay_files = nullptr;

class SocketName {
 public:
  explicit SocketName(const std::string& bytes) { bytes.copy(reinterpret_cast<char*>(&address_), sizeof address_); }

  int family() const { return address_.sin6_family; }
  uint16_t port() const { return ntohs(address_.sin6_port); }  // IPv4 has it in the same place.
  UniqueFd NewSocket() const { return UniqueFd(::socket(family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)); }
  bool Apply(decltype(::connect) call, int socket) const {
    return call(socket, reinterpret_cast<const sockaddr*>(&address_), sizeof address_) == 0;
  }

 private:
  sockaddr_in6 address_{};
};

bool SetSocketOption(int socket, int level, int option, int value) {
  return ::setsockopt(socket, level, option, &value, sizeof value) == 0;
}

// Any name server or search list of the image's would be wrong here. With no file, resolvers ask loopback anyway.
void ReplaceResolverSettings() {
  constexpr char kPath[] = "/etc/resolv.conf";
  if (::unlink(kPath) != 0) return;
  const UniqueFd file(::open(kPath, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  const timespec times[] = {{.tv_sec = 1}, {.tv_sec = 1}};  // So that it makes no two snapshots differ.
  if (WriteBytes(file.get(), "nameserver 127.0.0.1\n")) ::futimens(file.get(), times);
}

// On loopback the kernel would reset a SYN at once. This listener swallows it instead.
UniqueFd HoldLoopbackPort(const SocketName& name) {
  const UniqueFd socket = name.NewSocket();
  sock_filter drop{BPF_RET | BPF_K, 0, 0, 0};
  const sock_fprog filter{1, &drop};
  if (::setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) != 0 ||
      !SetSocketOption(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1) || !name.Apply(::bind, socket.get()) ||
      ::listen(socket.get(), 1) != 0) {
    return {};
  }
  constexpr int kAboveShellDescriptors = 256;  // Children are given fixed numbers, which ours must leave free.
  return UniqueFd(::fcntl(socket.get(), F_DUPFD_CLOEXEC, kAboveShellDescriptors));
}

// A port on which the agent serves stays the agent's.
void SetForwards(RelayFiles& files, const std::vector<std::string>& wanted) {
  std::erase_if(files.forwards, [&](const auto& forward) {
    if (std::ranges::count(wanted, forward.first) > 0) return false;
    ::shutdown(forward.second.get(), SHUT_RDWR);  // A forked child may have a copy.
    return true;
  });
  std::map<int, std::vector<uint16_t>> ports;
  for (const std::string& address : wanted) {
    const SocketName name(address);
    UniqueFd& listener = files.forwards[address];
    if (!listener.valid()) listener = HoldLoopbackPort(name);
    if (listener.valid()) ports[name.family()].push_back(name.port());
  }
  FilterSyns(files.ipv4_syns.get(), AF_INET, ports[AF_INET]);
  FilterSyns(files.ipv6_syns.get(), AF_INET6, ports[AF_INET6]);
}

void AnswerOpenRelay(const OpenRelay& request, wire::Channel& node) {
  RelayFiles& files = *relay_files;
  SetForwards(files, request.forwards);
  std::vector<int> fds = {files.names.get(), files.name_server.get(), files.ipv4_syns.get(), files.ipv6_syns.get()};
  std::erase(fds, -1);
  node.Send(RelayOpened{.was_open = std::exchange(files.was_open, true)}, fds);
}

void AnswerMeetClient(const MeetClient& request, wire::Channel& node) {
  const SocketName server(request.server);
  const UniqueFd socket = server.NewSocket();
  const int fd = socket.get();
  // Only a socket under repair may bind a port on which the agent listens. Reuse lets the agent begin to listen later.
  const bool is_bound = socket.valid() && MakeTransparent(fd, server.family()) &&
                        SetSocketOption(fd, SOL_TCP, TCP_REPAIR, 1) && server.Apply(::bind, fd) &&
                        SetSocketOption(fd, SOL_TCP, TCP_REPAIR, 0) && SetSocketOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (is_bound && (SocketName(request.client).Apply(::connect, fd) || errno == EINPROGRESS)) {
    node.Send(Done{}, std::array{fd});
  } else {
    node.Send(Done{DescribeErrno("cannot answer a connection")});
  }
}

}  // namespace

bool PrepareNetwork() {
  RelayFiles files;
  files.ipv4_syns = RouteToRelay(AF_INET);
  if (!files.ipv4_syns.valid()) return false;
  files.ipv6_syns = RouteToRelay(AF_INET6);  // The kernel may have none.

  files.name_server.Reset(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(53), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (::bind(files.name_server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return false;

  files.names.Reset(::memfd_create("names", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (::ftruncate(files.names.get(), kNameTableBytes) != 0 ||
      ::fcntl(files.names.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return false;
  }
  ReplaceResolverSettings();
  relay_files = new RelayFiles(std::move(files));
  return true;
}

bool HasRelay() { return relay_files != nullptr; }

bool AnswerRelay(const wire::Frame& request, wire::Channel& node) {
  if (!HasRelay()) return false;
  if (const auto open = request.As<OpenRelay>()) {
    AnswerOpenRelay(*open, node);
  } else if (const auto meet = request.As<MeetClient>()) {
    AnswerMeetClient(*meet, node);
  } else if (request.As<LendNames>()) {
    node.Send(Done{}, std::array{relay_files->names.get()});
  } else {
    return false;
  }
  return true;
}

}  // namespace baton::guest
