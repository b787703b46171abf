// What Docker's daemon.json, its certs.d and the proxy variables say about reaching registries.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::oci {

// Without a user, which may hold a password.
struct Url {
  static absl::StatusOr<Url> Parse(const std::string& text);

  std::string Authority() const { return port.empty() ? host : host + ":" + port; }
  std::string Origin() const { return scheme + "://" + Authority(); }

  std::string scheme;  // "http" or "https"
  std::string host;    // In lower case. An IPv6 address has its brackets.
  std::string port;    // Empty if it is the scheme's own.
  std::string path;
};

struct Certificates {
  std::string authorities;  // PEM: the machine's, and the registry's own.
  std::filesystem::path client_certificate;
  std::filesystem::path client_key;
};

// $DOCKER_CONFIG, or else ~/.docker.
std::filesystem::path DockerFolder();

struct DockerSettings {
  static absl::StatusOr<DockerSettings> Load();

  // Whether plain HTTP and unverified certificates will do.
  bool IsInsecure(const Url& url) const;
  // Empty for none.
  std::string ProxyFor(const Url& url) const;

  std::vector<std::string> mirrors;  // Of Docker Hub.
  std::vector<std::string> insecure_registries;
  std::string http_proxy;
  std::string https_proxy;
  std::string no_proxy;
};

// `registry` is as in a reference.
absl::StatusOr<Certificates> FindCertificates(const std::string& registry);

}  // namespace baton::oci
