#include "sandbox/service/remote.h"

#include <curl/curl.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/status.h"
#include "base/tls.h"
#include "sandbox/service/address.h"
#include "sandbox/service/protocol.h"

namespace baton::sandbox {
namespace {

constexpr absl::Duration kConnectAllowance = absl::Seconds(5);
constexpr absl::Duration kShunningTime = absl::Seconds(30);
constexpr absl::Duration kRetryInterval = absl::Milliseconds(250);

bool IsPort(int64_t number) { return number > 0 && number <= UINT16_MAX; }

bool IsHost(std::string_view host) {
  const bool is_ipv6 = host.starts_with('[') && host.ends_with(']');
  if (is_ipv6) host = host.substr(1, host.size() - 2);
  const auto is_allowed = [&](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(is_ipv6 ? ":." : "-._", c);
  };
  return !host.empty() && std::ranges::all_of(host, is_allowed);
}

size_t AppendToPage(char* bytes, size_t /*one*/, size_t count, void* page) {
  std::string& text = *static_cast<std::string*>(page);
  constexpr size_t kLongestPage = 64 << 10;
  return text.append(bytes, count).size() <= kLongestPage ? count : 0;
}

struct HealthPage {
  CURLcode code = CURLE_FAILED_INIT;
  std::string body;
  char error[CURL_ERROR_SIZE] = "";
};

HealthPage FetchHealth(const RemoteAddress& address, std::string authorities) {
  HealthPage page;
  const std::string route = address.ip.empty() ? "::" : "::" + JoinHostAndPort(address.ip, address.port);
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> routes(curl_slist_append(nullptr, route.c_str()),
                                                                           curl_slist_free_all);
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(), curl_easy_cleanup);
  if (curl == nullptr) return page;
  const std::string url = absl::StrCat(address.has_tls ? "https://" : "http://", address.host, ":", address.port);
  curl_easy_setopt(curl.get(), CURLOPT_URL, (url + "/health").c_str());
  if (!address.ip.empty()) curl_easy_setopt(curl.get(), CURLOPT_CONNECT_TO, routes.get());
  if (!authorities.empty()) {
    curl_blob blob{authorities.data(), authorities.size(), CURL_BLOB_COPY};
    curl_easy_setopt(curl.get(), CURLOPT_CAINFO_BLOB, &blob);
    curl_easy_setopt(curl.get(), CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }
  curl_easy_setopt(curl.get(), CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");  // gRPC goes straight there too.
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT_MS, static_cast<long>(absl::ToInt64Milliseconds(kConnectAllowance)));
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, AppendToPage);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &page.body);
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, page.error);
  page.code = curl_easy_perform(curl.get());
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
  return page;
}

// Unlike Dial's, this channel pings during a call, since a machine that has gone closes no connection.
std::shared_ptr<grpc::Channel> DialRemote(const RemoteAddress& address, int port, const std::string& authorities) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // So that it inherits no earlier channel's back-off.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt("grpc.http2.ping_timeout_ms", 20'000);  // Without it, a ping gets a minute all the same.
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, JoinHostAndPort(address.host, port));  // The certificate's name.
  grpc::SslCredentialsOptions trust;
  trust.pem_root_certs = authorities;
  return grpc::CreateCustomChannel("dns:///" + JoinHostAndPort(address.ip.empty() ? address.host : address.ip, port),
                                   address.has_tls ? grpc::SslCredentials(trust) : grpc::InsecureChannelCredentials(),
                                   arguments);
}

}  // namespace

absl::StatusOr<RemoteAddress> RemoteAddress::Parse(const std::string& text, bool has_authorities) {
  std::string_view rest = absl::StripSuffix(text, "/");
  const bool is_https = absl::ConsumePrefix(&rest, "https://");
  const bool is_http = !is_https && absl::ConsumePrefix(&rest, "http://");
  const size_t colon = rest.ends_with(']') ? std::string_view::npos : rest.rfind(':');
  RemoteAddress address{.host = std::string(rest.substr(0, colon)), .may_be_grpc = !is_https && !is_http};
  const std::string_view port = colon != std::string_view::npos ? rest.substr(colon + 1)
                                : is_https                      ? "443"
                                : is_http                       ? "80"
                                                                : "";
  if (!IsHost(address.host) || !absl::SimpleAtoi(port, &address.port) || !IsPort(address.port)) {
    return BadInput("\"", text, "\" is not the address of a sandbox service, such as https://host:8642 or host:8642");
  }
  const bool is_local = IsLoopbackHost(address.host);
  if (is_http && !is_local) {
    return BadInput("keys and files would travel to ", address.host, " in the clear; use https://, and give the ",
                    "service --tls-cert and --tls-key");
  }
  address.has_tls = is_https || (!is_http && (has_authorities || !is_local));
  return address;
}

std::string RemoteAddress::Url() const {
  return absl::StrCat(has_tls ? "https://" : "http://", JoinHostAndPort(ip.empty() ? host : ip, port));
}

absl::StatusOr<int> Remote::FindGrpcPort() const {
  const HealthPage page = FetchHealth(address_, authorities_);
  if (page.code == CURLE_PEER_FAILED_VERIFICATION) {
    return absl::UnavailableError(absl::StrCat("its certificate is not trusted: ", page.error));
  }
  const bool is_absent = page.code == CURLE_COULDNT_RESOLVE_HOST || page.code == CURLE_COULDNT_CONNECT ||
                         page.code == CURLE_OPERATION_TIMEDOUT;
  if (page.code != CURLE_OK && !is_absent && address_.may_be_grpc) return address_.port;  // It speaks no HTTP/1.
  if (page.code != CURLE_OK) {
    // A port without TLS takes a handshake for the start of a request, and may wait for the rest.
    const bool may_lack_tls = address_.has_tls && IsLoopbackHost(address_.host) && page.code != CURLE_COULDNT_CONNECT;
    return absl::UnavailableError(
        absl::StrCat(curl_easy_strerror(page.code), may_lack_tls ? "; if it has no TLS, use http://" : ""));
  }
  if (absl::StrContains(page.body, "this port speaks TLS"))
    return absl::UnavailableError("it speaks TLS; use https://");
  const Json health = ParseJson(page.body).value_or(Json());
  const auto port = health.find("grpc_port");
  if (port == health.end() || !port->is_number_integer() || !IsPort(port->get<int64_t>())) {
    return absl::UnavailableError("its /health is not that of `baton sandbox serve`");
  }
  return port->get<int>();
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> Remote::TryToConnect() const {
  ASSIGN_OR_RETURN(const int port, FindGrpcPort());
  std::shared_ptr<grpc::Channel> channel = DialRemote(address_, port, authorities_);
  const auto deadline = absl::ToChronoTime(absl::Now() + kConnectAllowance);
  while (true) {
    const grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_READY) return channel;
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE || !channel->WaitForStateChange(state, deadline)) {
      return absl::UnavailableError("gRPC does not answer at " + JoinHostAndPort(address_.host, port));
    }
  }
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> Remote::Connect() {
  const absl::Time began = MonotonicNow();
  const absl::MutexLock lock(mutex_);  // One caller tries, and those that wait here meanwhile share what it finds.
  const bool is_current =
      outcome_.ok() ? (*outcome_)->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY : began < last_try_;
  if (!is_current) {
    outcome_ = TryToConnect();
    last_try_ = MonotonicNow();
    shunned_until_ = outcome_.ok() ? 0 : absl::ToUnixSeconds(last_try_ + kShunningTime);
  }
  return outcome_;
}

bool Remote::HasFailedLately() const { return absl::ToUnixSeconds(MonotonicNow()) < shunned_until_; }

absl::StatusOr<std::unique_ptr<RemoteService>> RemoteService::Create(const std::string& addresses,
                                                                     const std::string& authorities) {
  std::unique_ptr<RemoteService> service(new RemoteService);
  service->addresses_ = addresses;
  for (const std::string_view text : absl::StrSplit(addresses, ',')) {
    ASSIGN_OR_RETURN(RemoteAddress address,
                     RemoteAddress::Parse(std::string(absl::StripAsciiWhitespace(text)), !authorities.empty()));
    service->replicas_.push_back(std::make_unique<Remote>(std::move(address), authorities));
  }
  return service;
}

absl::StatusOr<RemoteService::Connection> RemoteService::Connect(absl::Duration patience) {
  for (const absl::Time deadline = MonotonicNow() + patience;; absl::SleepFor(kRetryInterval)) {
    std::vector<size_t> order(replicas_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::rotate(order, order.begin() + static_cast<std::ptrdiff_t>(current_.load()));
    // One that is cut off takes seconds to fail again.
    std::ranges::stable_partition(order, [this](size_t replica) { return !replicas_[replica]->HasFailedLately(); });
    absl::Status failure;
    for (const size_t replica : order) {
      const absl::StatusOr<std::shared_ptr<grpc::Channel>> channel = replicas_[replica]->Connect();
      if (!channel.ok()) {
        failure.Update(channel.status());
        continue;
      }
      if (replica != order.front() || replicas_[current_]->HasFailedLately()) current_ = replica;
      return Connection{*channel, replica};
    }
    if (MonotonicNow() >= deadline) return WithContext(failure, "cannot reach the sandbox service at " + addresses_);
  }
}

void AddKey(grpc::ClientContext& call, const std::string& key) {
  if (!key.empty()) call.AddMetadata(kKeyMetadata, absl::StrCat(kKeyPrefix, key));
}

}  // namespace baton::sandbox
