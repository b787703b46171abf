// What a server shows to its clients over TLS.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton {

// Both are PEM text, as http::Listener and grpc::SslServerCredentialsOptions::PemKeyCertPair take them.
struct TlsIdentity {
  std::string certificate_chain;  // The server's own first.
  std::string private_key;
};

// InvalidArgument, naming the file, if one is missing or not PEM, if the key has a passphrase or is not the
// certificate's, or if the certificate has expired or is not yet valid. The two may be one file.
absl::StatusOr<TlsIdentity> LoadTlsIdentity(const std::filesystem::path& certificate, const std::filesystem::path& key);

// For a pair of settings that may both be empty, which gives nothing. `names` is for the error when only one is given,
// such as "--tls-cert and --tls-key".
absl::StatusOr<std::optional<TlsIdentity>> LoadOptionalTlsIdentity(const std::filesystem::path& certificate,
                                                                   const std::filesystem::path& key,
                                                                   std::string_view names);

// The PEM text of a file of authorities to trust. InvalidArgument, naming the file, if it holds no certificate.
absl::StatusOr<std::string> LoadTlsAuthorities(const std::filesystem::path& file);

// Whether `host` is "localhost" or a loopback address, with or without brackets. Other names are not looked up.
bool IsLoopbackHost(std::string_view host);

// "http://HOST:PORT" or "https://HOST:PORT", with brackets around an IPv6 address.
std::string HttpOrigin(std::string_view host, int port, bool has_tls);

}  // namespace baton
