// What a run's processes on different hosts know each other by: a certificate that signs itself and those of the run's
// sandbox nodes, and its key. Whoever can read the key belongs to the run.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton {

struct RunIdentity {
  static constexpr char kName[] = "baton-run";  // In the certificate, whichever host shows it.

  std::filesystem::path folder;  // Private.

  std::filesystem::path certificate() const { return folder / "identity.pem"; }
  std::filesystem::path key() const { return folder / "identity.key"; }

  // Replaces one that exists.
  absl::Status Create() const;

  // Writes a certificate and a new key for a server on `host`, which is a name or an address.
  absl::Status Issue(const std::string& host, const std::filesystem::path& certificate_file,
                     const std::filesystem::path& key_file) const;
};

// "tls://HOST:PORT/FOLDER", for Dial and Listen. Each end must show the identity in the folder.
struct TlsAddress {
  std::string host;
  int port = 0;
  RunIdentity identity;

  static std::optional<TlsAddress> Parse(std::string_view address);
  std::string ToString() const;

  std::string Endpoint() const;
  // A name may stand for loopback on its own host, so a server that goes by one listens on every address.
  std::string ListeningEndpoint() const;
};

bool IsIpAddress(const std::string& host);

}  // namespace baton
