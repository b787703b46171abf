#include "base/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "base/egress/address.h"
#include "base/files.h"
#include "base/status.h"
#include "base/tls_context.h"

namespace baton {
namespace {

constexpr uint64_t kMaxPemBytes = 4 << 20;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<BIO> Reader(const std::string& text) {
  return {::BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), ::BIO_free_all};
}

// OpenSSL's default would ask at the terminal.
int NoPassphrase(char*, int, int, void*) { return -1; }

// Empty if there is none, or if one is damaged.
std::vector<Owned<X509>> ParseCertificates(const std::string& pem) {
  const Owned<BIO> reader = Reader(pem);
  std::vector<Owned<X509>> certificates;
  while (X509* next = ::PEM_read_bio_X509(reader.get(), nullptr, NoPassphrase, nullptr)) {
    certificates.emplace_back(next, ::X509_free);
  }
  if (ERR_GET_REASON(::ERR_peek_last_error()) != PEM_R_NO_START_LINE) certificates.clear();
  ::ERR_clear_error();
  return certificates;
}

Owned<EVP_PKEY> ParseKey(const std::string& pem) {
  Owned<EVP_PKEY> key(::PEM_read_bio_PrivateKey(Reader(pem).get(), nullptr, NoPassphrase, nullptr), ::EVP_PKEY_free);
  ::ERR_clear_error();
  return key;
}

std::string Date(const ASN1_TIME* time) {
  std::tm parts{};
  ::ASN1_TIME_to_tm(time, &parts);
  return absl::FormatTime("%Y-%m-%d %H:%M UTC", absl::FromTM(parts, absl::UTCTimeZone()), absl::UTCTimeZone());
}

absl::Status CheckDates(const X509* certificate, const fs::path& file) {
  if (const ASN1_TIME* end = ::X509_get0_notAfter(certificate); ::X509_cmp_current_time(end) < 0) {
    return BadInput(file.string(), ": the certificate expired on ", Date(end));
  }
  if (const ASN1_TIME* start = ::X509_get0_notBefore(certificate); ::X509_cmp_current_time(start) > 0) {
    return BadInput(file.string(), ": the certificate is not valid until ", Date(start));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<SSL_CTX>> NewTlsContext(const TlsIdentity& identity) {
  const std::vector<Owned<X509>> chain = ParseCertificates(identity.certificate_chain);
  const Owned<EVP_PKEY> key = ParseKey(identity.private_key);
  if (chain.empty() || key == nullptr) return BadInput("TLS needs a certificate and its key, in PEM");
  std::shared_ptr<SSL_CTX> context(::SSL_CTX_new(::TLS_server_method()), ::SSL_CTX_free);
  bool usable = context != nullptr && SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION) == 1 &&
                ::SSL_CTX_use_cert_and_key(context.get(), chain[0].get(), key.get(), nullptr, 1) == 1;
  for (size_t i = 1; usable && i < chain.size(); ++i) {
    usable = SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1;
  }
  if (usable) return context;
  const char* reason = ::ERR_reason_error_string(::ERR_get_error());
  ::ERR_clear_error();
  return BadInput("OpenSSL refuses the certificate: ", reason == nullptr ? "it gives no reason" : reason);
}

absl::StatusOr<std::string> LoadTlsAuthorities(const fs::path& file) {
  ASSIGN_OR_RETURN(std::string text, ReadUserText(file, kMaxPemBytes));
  if (ParseCertificates(text).empty()) {
    return BadInput(file.string(), ": is not a certificate in PEM, from -----BEGIN CERTIFICATE----- to its end");
  }
  return text;
}

absl::StatusOr<TlsIdentity> LoadTlsIdentity(const fs::path& certificate, const fs::path& key) {
  TlsIdentity identity;
  ASSIGN_OR_RETURN(identity.certificate_chain, LoadTlsAuthorities(certificate));
  ASSIGN_OR_RETURN(identity.private_key, ReadUserText(key, kMaxPemBytes));
  const Owned<EVP_PKEY> parsed_key = ParseKey(identity.private_key);
  if (parsed_key == nullptr) {
    return BadInput(key.string(), absl::StrContains(identity.private_key, "ENCRYPTED")
                                      ? ": the key has a passphrase; remove it with `openssl pkey`"
                                      : ": is not a private key in PEM");
  }
  const std::vector<Owned<X509>> chain = ParseCertificates(identity.certificate_chain);
  if (::X509_check_private_key(chain[0].get(), parsed_key.get()) != 1) {
    ::ERR_clear_error();
    return BadInput(key.string(), ": the key does not match the first certificate in ", certificate.string());
  }
  RETURN_IF_ERROR(CheckDates(chain[0].get(), certificate));
  RETURN_IF_ERROR(WithContext(NewTlsContext(identity).status(), certificate.string()));
  return identity;
}

absl::StatusOr<std::optional<TlsIdentity>> LoadOptionalTlsIdentity(const fs::path& certificate, const fs::path& key,
                                                                   std::string_view names) {
  if (certificate.empty() && key.empty()) return std::nullopt;
  if (certificate.empty() || key.empty()) return BadInput(names, " go together; give both");
  return LoadTlsIdentity(certificate, key);
}

bool IsLoopbackHost(std::string_view host) {
  const std::optional<egress::Address> address =
      egress::Address::Parse(std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]")));
  return address ? address->is_loopback() : absl::EqualsIgnoreCase(host, "localhost");
}

std::string HttpOrigin(std::string_view host, int port, bool has_tls) {
  const bool needs_brackets = absl::StrContains(host, ':') && !host.starts_with('[');
  return absl::StrCat(has_tls ? "https://" : "http://", needs_brackets ? "[" : "", host, needs_brackets ? "]:" : ":",
                      port);
}

}  // namespace baton
