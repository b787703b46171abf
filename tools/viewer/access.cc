#include "tools/viewer/access.h"

#include <netinet/in.h>
#include <openssl/rand.h>
#include <sys/socket.h>
#include <unistd.h>

#include <fstream>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/http/guard.h"

namespace baton::viewer {
namespace {

// As /proc/net/tcp spells it.
std::string AddressOf(int socket, int (*get_name)(int, sockaddr*, socklen_t*)) {
  sockaddr_in address{};
  socklen_t size = sizeof(address);
  if (get_name(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0) return "unknown";
  return absl::StrFormat("%08X:%04X", address.sin_addr.s_addr, ntohs(address.sin_port));
}

// The client's end of a loopback connection is in the kernel's table, with its owner. One that has been closed is
// listed as root's, so only the established state counts.
bool IsOurUser(int socket) {
  constexpr size_t kOwnerColumn = 7;
  const std::string connection =
      absl::StrCat(": ", AddressOf(socket, ::getpeername), " ", AddressOf(socket, ::getsockname), " 01 ");
  // A read may skip an entry while others come and go.
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::ifstream table("/proc/net/tcp");
    for (std::string line; std::getline(table, line);) {
      if (!absl::StrContains(line, connection)) continue;
      const std::vector<std::string_view> columns = absl::StrSplit(line, ' ', absl::SkipEmpty());
      return columns.size() > kOwnerColumn && columns[kOwnerColumn] == absl::StrCat(::geteuid());
    }
  }
  return false;
}

}  // namespace

absl::StatusOr<std::string> NewKey() {
  std::string bytes(16, '\0');
  if (::RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(bytes.size())) != 1) {
    return absl::InternalError("cannot draw a random key");
  }
  return absl::BytesToHexString(bytes);
}

absl::Status CheckAccess(const http::Request& request, const std::string& key, bool trusts_our_user) {
  if (http::SecretsAreEqual(http::Authorization(request, "bearer "), key)) return absl::OkStatus();
  if (!trusts_our_user) return absl::UnauthenticatedError("over TLS, every request needs the viewer's key");
  const std::string site = request.Header("sec-fetch-site");
  const bool from_other_site =
      request.headers.contains("origin") || (!site.empty() && site != "none" && site != "same-origin");
  if (from_other_site || !http::IsOurHost(request.Header("host"), "localhost")) {
    return absl::UnauthenticatedError("a request from another site, or by another host name, needs the viewer's key");
  }
  if (IsOurUser(request.socket)) return absl::OkStatus();
  return absl::UnauthenticatedError("only the user who started the viewer may read the run without its key");
}

}  // namespace baton::viewer
