#include "sandbox/service/remote.h"

#include <curl/curl.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/status.h"
#include "sandbox/service/keys.h"

namespace baton::sandbox {
namespace {

constexpr absl::Duration kConnectAllowance = absl::Seconds(5);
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

CURLcode FetchPage(const std::string& url, std::string& page) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(), curl_easy_cleanup);
  if (curl == nullptr) return CURLE_FAILED_INIT;
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");  // gRPC goes straight there too.
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT_MS, static_cast<long>(absl::ToInt64Milliseconds(kConnectAllowance)));
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, AppendToPage);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &page);
  return curl_easy_perform(curl.get());
}

// Unlike Dial's, this channel pings during a call, since a machine that has gone closes no connection.
std::shared_ptr<grpc::Channel> DialRemote(const std::string& endpoint) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // So that it inherits no earlier channel's back-off.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel("dns:///" + endpoint, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

absl::StatusOr<std::unique_ptr<RemoteService>> RemoteService::Create(const std::string& address, std::string key,
                                                                     std::string owner) {
  if (address.starts_with("https://")) {
    return BadInput("the sandbox service has no TLS; reach ", address, " by http:// through a tunnel");
  }
  std::unique_ptr<RemoteService> remote(new RemoteService);
  std::string_view rest = absl::StripSuffix(address, "/");
  remote->is_url_ = absl::ConsumePrefix(&rest, "http://");
  const size_t colon = rest.ends_with(']') ? std::string_view::npos : rest.rfind(':');
  remote->host_ = rest.substr(0, colon);
  const std::string_view port_text = colon != std::string_view::npos ? rest.substr(colon + 1)
                                     : remote->is_url_               ? "80"
                                                                     : "";
  int port = 0;
  if (!IsHost(remote->host_) || !absl::SimpleAtoi(port_text, &port) || !IsPort(port)) {
    return BadInput("\"", address, "\" is not the address of a sandbox service, such as http://host:8642 or host:8642");
  }
  remote->address_ = address;
  remote->port_ = absl::StrCat(port);
  remote->key_ = std::move(key);
  remote->owner_ = std::move(owner);
  return remote;
}

absl::StatusOr<std::string> RemoteService::FindGrpcEndpoint() const {
  std::string given = absl::StrCat(host_, ":", port_);
  std::string page;
  const CURLcode code = FetchPage(absl::StrCat("http://", given, "/health"), page);
  const bool is_absent =
      code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_CONNECT || code == CURLE_OPERATION_TIMEDOUT;
  if (code != CURLE_OK && !is_absent && !is_url_) return given;  // It speaks no HTTP/1, so it may be the gRPC port.
  if (code != CURLE_OK) return absl::UnavailableError(curl_easy_strerror(code));
  const Json health = ParseJson(page).value_or(Json());
  const auto port = health.find("grpc_port");
  if (port == health.end() || !port->is_number_integer() || !IsPort(port->get<int64_t>())) {
    return absl::UnavailableError("its /health is not that of `baton sandbox serve`");
  }
  return absl::StrCat(host_, ":", port->get<int64_t>());
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> RemoteService::TryToConnect() {
  ASSIGN_OR_RETURN(const std::string endpoint, FindGrpcEndpoint());
  std::shared_ptr<grpc::Channel> channel = DialRemote(endpoint);
  const auto deadline = absl::ToChronoTime(absl::Now() + kConnectAllowance);
  while (true) {
    const grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_READY) return channel;
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE || !channel->WaitForStateChange(state, deadline)) {
      return absl::UnavailableError(absl::StrCat("gRPC does not answer at ", endpoint));
    }
  }
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> RemoteService::Connect(absl::Duration patience) {
  for (const absl::Time deadline = MonotonicNow() + patience;; absl::SleepFor(kRetryInterval)) {
    const absl::Time began = MonotonicNow();
    const absl::MutexLock lock(mutex_);  // One caller tries, and those that wait here meanwhile share what it finds.
    if (channel_ != nullptr && channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY) return channel_;
    channel_ = nullptr;
    if (last_failure_.ok() || began >= last_try_) {
      const absl::StatusOr<std::shared_ptr<grpc::Channel>> channel = TryToConnect();
      last_failure_ = channel.status();
      last_try_ = MonotonicNow();
      if (channel.ok()) return channel_ = *channel;
    }
    if (MonotonicNow() >= deadline)
      return WithContext(last_failure_, "cannot reach the sandbox service at " + address_);
  }
}

void RemoteService::Identify(grpc::ClientContext& call) const {
  if (!key_.empty()) call.AddMetadata(kKeyMetadata, absl::StrCat(kKeyPrefix, key_));
  call.AddMetadata(kOwnerMetadata, owner_);
}

}  // namespace baton::sandbox
