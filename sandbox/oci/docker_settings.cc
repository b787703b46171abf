#include "sandbox/oci/docker_settings.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <netdb.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"
#include "sandbox/oci/json_fields.h"

namespace baton::oci {
namespace {

std::string Variable(const std::string& name, const std::string& fallback = "") {
  const char* value = std::getenv(name.c_str());
  return value == nullptr || *value == '\0' ? fallback : value;
}

// Those of rootless Docker, of Docker Desktop, and of the machine.
std::vector<fs::path> DaemonFolders() {
  return {Variable("XDG_CONFIG_HOME", Variable("HOME") + "/.config") + "/docker", DockerFolder(), "/etc/docker"};
}

// 4 or 16 bytes, or none if it is not an address.
std::string AddressBytes(std::string_view host) {
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  char bytes[16];
  if (::inet_pton(AF_INET, bare.c_str(), bytes) == 1) return {bytes, 4};
  return ::inet_pton(AF_INET6, bare.c_str(), bytes) == 1 ? std::string(bytes, 16) : "";
}

// `range` is an address, with or without "/BITS".
bool IsInRange(std::string_view host, std::string_view range) {
  const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(range, absl::MaxSplits('/', 1));
  const std::string address = AddressBytes(host);
  const std::string network = AddressBytes(parts.first);
  size_t bits = 8 * network.size();
  if (address.empty() || address.size() != network.size()) return false;
  if (!parts.second.empty() && (!absl::SimpleAtoi(parts.second, &bits) || bits > 8 * network.size())) return false;
  for (size_t bit = 0; bit < bits; ++bit) {
    if (((address[bit / 8] ^ network[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

bool ResolvesInto(const std::string& host, std::string_view range) {
  if (!AddressBytes(host).empty()) return IsInRange(host, range);
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, nullptr, &found) != 0) return false;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    char text[NI_MAXHOST] = "";
    ::getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
    if (IsInRange(text, range)) return true;
  }
  return false;
}

bool IsLoopback(const std::string& host) {
  return host == "localhost" || IsInRange(host, "127.0.0.0/8") || IsInRange(host, "::1");
}

// As Go reads NO_PROXY: "a.com" covers a.com and what is below it, ".a.com" only what is below.
bool IsExempt(const Url& url, std::string_view rule) {
  if (rule == "*" || IsInRange(url.host, rule)) return true;
  if (const size_t colon = rule.rfind(':'); colon != rule.npos) {
    const std::string usual = url.scheme == "https" ? "443" : "80";
    if (rule.substr(colon + 1) != (url.port.empty() ? usual : url.port)) return false;
    rule = rule.substr(0, colon);
  }
  if (rule.starts_with("*.")) rule.remove_prefix(1);
  return url.host == rule || url.host.ends_with(absl::StrCat(rule.starts_with('.') ? "" : ".", rule));
}

std::string MachineAuthorities() {
  const std::string usual =
      curl_version_info(CURLVERSION_NOW)->cainfo == nullptr ? "" : curl_version_info(CURLVERSION_NOW)->cainfo;
  for (const std::string& file :
       {Variable("SSL_CERT_FILE"), std::string("/etc/ssl/certs/ca-certificates.crt"), usual}) {
    if (absl::StatusOr<std::string> text = ReadFile(file); text.ok()) return *std::move(text);
  }
  return "";
}

}  // namespace

absl::StatusOr<Url> Url::Parse(const std::string& text) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  const auto get = [&](CURLUPart part) {
    char* value = nullptr;
    curl_url_get(url.get(), part, &value, CURLU_NO_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(value, curl_free);
    return std::string(value == nullptr ? "" : value);
  };
  const bool parsed = curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK;
  if (!parsed || (get(CURLUPART_SCHEME) != "http" && get(CURLUPART_SCHEME) != "https"))
    return BadInput("\"", text.substr(0, std::min<size_t>(text.find('?'), 200)), "\" is not an HTTP or HTTPS address");
  return Url{get(CURLUPART_SCHEME), absl::AsciiStrToLower(get(CURLUPART_HOST)), get(CURLUPART_PORT),
             get(CURLUPART_PATH)};
}

fs::path DockerFolder() { return Variable("DOCKER_CONFIG", Variable("HOME") + "/.docker"); }

absl::StatusOr<DockerSettings> DockerSettings::Load() {
  Json daemon;
  for (const fs::path& folder : DaemonFolders()) {
    const fs::path file = folder / "daemon.json";
    if (ReadFile(file).value_or("").empty()) continue;
    ASSIGN_OR_RETURN(daemon, ReadJsonFile(file));
    for (const std::string& mirror : TextsField(daemon, "registry-mirrors")) {
      RETURN_IF_ERROR(WithContext(Url::Parse(mirror).status(), file.string() + ": registry-mirrors"));
    }
    break;
  }
  const auto proxy = [&](const char* key, const std::string& variable) {
    const std::string set = TextField(Field(daemon, "proxies"), key);
    return set.empty() ? Variable(variable, Variable(absl::AsciiStrToLower(variable))) : set;
  };
  return DockerSettings{TextsField(daemon, "registry-mirrors"), TextsField(daemon, "insecure-registries"),
                        proxy("http-proxy", "HTTP_PROXY"), proxy("https-proxy", "HTTPS_PROXY"),
                        absl::AsciiStrToLower(proxy("no-proxy", "NO_PROXY"))};
}

bool DockerSettings::IsInsecure(const Url& url) const {
  return IsLoopback(url.host) || std::ranges::any_of(insecure_registries, [&](std::string_view entry) {
           entry = absl::StripSuffix(absl::StripPrefix(absl::StripPrefix(entry, "http://"), "https://"), "/");
           if (absl::StrContains(entry, '/')) return ResolvesInto(url.host, entry);
           const absl::StatusOr<Url> listed = Url::Parse(absl::StrCat(url.scheme, "://", entry));
           return listed.ok() && listed->Authority() == url.Authority();
         });
}

std::string DockerSettings::ProxyFor(const Url& url) const {
  if (IsLoopback(url.host)) return "";
  for (const std::string_view rule : absl::StrSplit(no_proxy, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    if (IsExempt(url, rule)) return "";
  }
  return url.scheme == "https" ? https_proxy : http_proxy;
}

absl::StatusOr<Certificates> FindCertificates(const std::string& registry) {
  Certificates certificates{MachineAuthorities()};
  for (const fs::path& folder : DaemonFolders()) {
    std::error_code absent;
    const fs::directory_iterator listing(folder / "certs.d" / registry, absent);
    for (const fs::path& file : std::set<fs::path>(begin(listing), end(listing))) {
      if (file.extension() == ".crt") {
        ASSIGN_OR_RETURN(const std::string text, ReadUserText(file));
        absl::StrAppend(&certificates.authorities, "\n", text);
      } else if (file.extension() == ".cert" && certificates.client_key.empty()) {
        certificates.client_certificate = file;
        certificates.client_key = fs::path(file).replace_extension(".key");
        if (!fs::exists(certificates.client_key, absent))
          return BadInput(file.string(), " has no .key beside it; an authority's certificate ends in .crt");
      }
    }
  }
  return certificates;
}

}  // namespace baton::oci
