// OpenSSL's side of base/tls.h.
#pragma once

#include <openssl/types.h>

#include <memory>

#include "absl/status/statusor.h"
#include "base/tls.h"

namespace baton {

// For a server that speaks TLS 1.2 or later. InvalidArgument, with OpenSSL's reason, if the identity cannot be used.
absl::StatusOr<std::shared_ptr<SSL_CTX>> NewTlsContext(const TlsIdentity& identity);

}  // namespace baton
