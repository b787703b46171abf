#include "base/run_identity.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"

namespace baton {
namespace {

template <auto kFree>
struct Freer {
  template <typename Object>
  void operator()(Object* object) const {
    kFree(object);
  }
};
using PrivateKey = std::unique_ptr<EVP_PKEY, Freer<EVP_PKEY_free>>;
using Certificate = std::unique_ptr<X509, Freer<X509_free>>;
using Buffer = std::unique_ptr<BIO, Freer<BIO_free>>;

constexpr std::string_view kScheme = "tls://";
constexpr long kDay = 24L * 3600;

struct Issuer {
  Certificate certificate;
  PrivateKey key;
};

absl::Status OpenSslError(std::string_view operation) {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  return absl::InternalError(absl::StrCat(operation, ": ", reason != nullptr ? reason : "OpenSSL gave no reason"));
}

std::string_view TextOf(const Buffer& buffer) {
  char* bytes = nullptr;
  const long size = BIO_get_mem_data(buffer.get(), &bytes);
  return {bytes, static_cast<size_t>(size)};
}

bool AddExtension(X509* certificate, X509* issuer, int id, const std::string& value) {
  X509V3_CTX context;
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  const std::unique_ptr<X509_EXTENSION, Freer<X509_EXTENSION_free>> extension(
      X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
  return extension != nullptr && X509_add_ext(certificate, extension.get(), -1) == 1;
}

// With no `issuer` it signs itself, and may sign others. The key is written first, so a certificate always has its key.
absl::Status WriteCertificate(const std::string& host, const Issuer* issuer, const fs::path& certificate_file,
                              const fs::path& key_file) {
  const PrivateKey key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Certificate owned(X509_new());
  X509* const made = owned.get();
  X509* const signer = issuer != nullptr ? issuer->certificate.get() : made;
  uint64_t serial = 0;
  const auto* subject = reinterpret_cast<const unsigned char*>(issuer != nullptr ? "baton-node" : RunIdentity::kName);
  const Buffer certificate_text(BIO_new(BIO_s_mem()));
  const Buffer key_text(BIO_new(BIO_s_mem()));
  // It starts a day ago, since hosts' clocks differ, and outlasts any run.
  const bool ok =
      key != nullptr && made != nullptr && X509_set_version(made, X509_VERSION_3) == 1 &&
      RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial) == 1 &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial) == 1 &&
      X509_gmtime_adj(X509_getm_notBefore(made), -kDay) != nullptr &&
      X509_gmtime_adj(X509_getm_notAfter(made), kDay * 3650) != nullptr && X509_set_pubkey(made, key.get()) == 1 &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC, subject, -1, -1, 0) == 1 &&
      X509_set_issuer_name(made, X509_get_subject_name(signer)) == 1 &&
      AddExtension(made, signer, NID_basic_constraints, issuer != nullptr ? "CA:FALSE" : "critical,CA:TRUE") &&
      AddExtension(made, signer, NID_ext_key_usage, issuer != nullptr ? "serverAuth" : "serverAuth,clientAuth") &&
      AddExtension(made, signer, NID_subject_alt_name, (IsIpAddress(host) ? "IP:" : "DNS:") + host) &&
      X509_sign(made, issuer != nullptr ? issuer->key.get() : key.get(), EVP_sha256()) > 0 &&
      PEM_write_bio_X509(certificate_text.get(), made) == 1 &&
      PEM_write_bio_PrivateKey(key_text.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) == 1;
  if (!ok) return OpenSslError("cannot make a certificate for " + host);
  RETURN_IF_ERROR(WriteFileAtomically(key_file, TextOf(key_text)));
  return WriteFileAtomically(certificate_file, TextOf(certificate_text));
}

std::string JoinHostAndPort(const std::string& host, int port) {
  return host.find(':') == std::string::npos ? absl::StrCat(host, ":", port) : absl::StrCat("[", host, "]:", port);
}

}  // namespace

absl::Status RunIdentity::Create() const {
  RETURN_IF_ERROR(CreateFolders(folder));
  std::error_code error;
  fs::permissions(folder, fs::perms::owner_all, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot make " + folder.string() + " private");
  return WriteCertificate(kName, nullptr, certificate(), key());
}

absl::Status RunIdentity::Issue(const std::string& host, const fs::path& certificate_file,
                                const fs::path& key_file) const {
  const Buffer certificate_text(BIO_new_file(certificate().c_str(), "r"));
  const Buffer key_text(BIO_new_file(key().c_str(), "r"));
  if (certificate_text == nullptr || key_text == nullptr) return OpenSslError("cannot read " + key().string());
  const Issuer issuer{Certificate(PEM_read_bio_X509(certificate_text.get(), nullptr, nullptr, nullptr)),
                      PrivateKey(PEM_read_bio_PrivateKey(key_text.get(), nullptr, nullptr, nullptr))};
  if (issuer.certificate == nullptr || issuer.key == nullptr) {
    return absl::DataLossError(folder.string() + " is damaged; delete it while the run is not running");
  }
  return WriteCertificate(host, &issuer, certificate_file, key_file);
}

std::optional<TlsAddress> TlsAddress::Parse(std::string_view address) {
  if (!absl::ConsumePrefix(&address, kScheme)) return std::nullopt;
  const size_t slash = address.find('/');
  const size_t colon = address.rfind(':', slash);
  TlsAddress parsed;
  if (slash == std::string_view::npos || colon == std::string_view::npos ||
      !absl::SimpleAtoi(address.substr(colon + 1, slash - colon - 1), &parsed.port)) {
    return std::nullopt;
  }
  parsed.host = absl::StripSuffix(absl::StripPrefix(address.substr(0, colon), "["), "]");
  parsed.identity.folder = address.substr(slash);
  return parsed;
}

std::string TlsAddress::ToString() const { return absl::StrCat(kScheme, Endpoint(), identity.folder.string()); }

std::string TlsAddress::Endpoint() const { return JoinHostAndPort(host, port); }

std::string TlsAddress::ListeningEndpoint() const { return JoinHostAndPort(IsIpAddress(host) ? host : "::", port); }

bool IsIpAddress(const std::string& host) {
  in6_addr ignored{};
  return ::inet_pton(AF_INET, host.c_str(), &ignored) == 1 || ::inet_pton(AF_INET6, host.c_str(), &ignored) == 1;
}

}  // namespace baton
