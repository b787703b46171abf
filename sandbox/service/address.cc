#include "sandbox/service/address.h"

#include <netdb.h>
#include <sys/socket.h>

#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace baton::sandbox {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

absl::StatusOr<AddressList> LookUp(const std::string& name, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = ::getaddrinfo(name.c_str(), absl::StrCat(port).c_str(), &hints, &found);
  if (error != 0) return BadInput("cannot find the host \"", name, "\": ", ::gai_strerror(error));
  return AddressList(found, ::freeaddrinfo);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> AddressesOf(const std::string& name) {
  ASSIGN_OR_RETURN(const AddressList list,
                   LookUp(std::string(absl::StripSuffix(absl::StripPrefix(name, "["), "]")), 0));
  std::vector<std::string> ipv4;
  std::vector<std::string> ipv6;
  for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
    char text[NI_MAXHOST];
    const int error = ::getnameinfo(entry->ai_addr, entry->ai_addrlen, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
    if (error != 0) return BadInput("cannot use the host \"", name, "\": ", ::gai_strerror(error));
    (entry->ai_family == AF_INET ? ipv4 : ipv6).emplace_back(text);
  }
  return ipv4.empty() ? ipv6 : ipv4;  // "localhost" names ::1 also where IPv6 is off.
}

std::string JoinHostAndPort(const std::string& host, int port) {
  const bool needs_brackets = absl::StrContains(host, ':') && !host.starts_with('[');
  return needs_brackets ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

absl::StatusOr<ListeningHost> ListeningHost::Find(const std::string& name) {
  ASSIGN_OR_RETURN(const std::vector<std::string> addresses, AddressesOf(name));
  const std::string& address = addresses.front();
  return ListeningHost{address, address.starts_with("127.") || address == "::1"};
}

std::string ListeningHost::Endpoint(int port) const { return JoinHostAndPort(address, port); }

std::string ListeningHost::LocalEndpoint(int port) const {
  if (address == "0.0.0.0") return ListeningHost{"127.0.0.1"}.Endpoint(port);
  return address == "::" ? ListeningHost{"::1"}.Endpoint(port) : Endpoint(port);
}

absl::Status ListeningHost::CheckPort(int port) const {
  ASSIGN_OR_RETURN(const AddressList list, LookUp(address, port));
  const UniqueFd probe(::socket(list->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;  // The connections of a service that was just killed may linger.
  ::setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (probe.valid() && ::bind(probe.get(), list->ai_addr, list->ai_addrlen) == 0) return absl::OkStatus();
  return absl::UnavailableError(ErrnoError("cannot listen on " + Endpoint(port)).message());
}

}  // namespace baton::sandbox
