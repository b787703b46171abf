#include "sandbox/oci/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <optional>

#include "absl/log/check.h"
#include "base/status.h"

namespace baton::oci {
namespace {

constexpr long kConnectSeconds = 30;
constexpr long kStallSeconds = 60;

class CurlReply final : public HttpReply {
 public:
  explicit CurlReply(const Progress& progress) : progress_(progress) { CHECK(multi_ != nullptr && easy_ != nullptr); }
  ~CurlReply() override { curl_multi_remove_handle(multi_.get(), easy_.get()); }

  absl::Status Start(const HttpRequest& request, const HttpRoute& route) {
    url_ = request.url;
    std::vector<std::string> headers = request.headers;
    if (!request.authorization.empty()) headers.push_back("Authorization: " + request.authorization);
    for (const std::string& header : headers) {
      if (header.find_first_of("\r\n") != header.npos) return absl::PermissionDeniedError("a token has a line break");
      headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
    }
    Set(CURLOPT_URL, request.url.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_USERAGENT, "baton");
    Set(CURLOPT_HTTPHEADER, headers_.get());
    if (!request.form.empty()) Set(CURLOPT_COPYPOSTFIELDS, request.form.c_str());
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_ERRORBUFFER, error_);
    Set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    Set(CURLOPT_BUFFERSIZE, 256L << 10);
    Set(CURLOPT_WRITEFUNCTION, &Keep);
    Set(CURLOPT_WRITEDATA, &received_);
    SetRoute(route);
    curl_multi_add_handle(multi_.get(), easy_.get());
    return AwaitBytes();
  }

  long status() const override {
    long code = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  std::string Header(const char* name) const override {
    std::string values;
    curl_header* header = nullptr;
    for (size_t i = 0; curl_easy_header(easy_.get(), name, i, CURLH_HEADER, -1, &header) == CURLHE_OK; ++i) {
      absl::StrAppend(&values, i == 0 ? "" : ",", header->value);
    }
    return values;
  }

  std::string Redirect() const override {
    std::string location = Header("Location");
    if (status() / 100 != 3 || location.empty()) return "";
    const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
    char* absolute = nullptr;
    curl_url_set(url.get(), CURLUPART_URL, url_.c_str(), 0);
    if (curl_url_set(url.get(), CURLUPART_URL, location.c_str(), 0) != CURLUE_OK) return location;
    curl_url_get(url.get(), CURLUPART_URL, &absolute, 0);
    const std::unique_ptr<char, void (*)(void*)> owner(absolute, curl_free);
    return absolute == nullptr ? location : absolute;
  }

  absl::StatusOr<size_t> Read(std::span<char> buffer) override {
    if (taken_ == received_.size()) {
      received_.clear();
      taken_ = 0;
      RETURN_IF_ERROR(AwaitBytes());
    }
    const size_t count = received_.copy(buffer.data(), buffer.size(), taken_);
    taken_ += count;
    return count;
  }

 private:
  static size_t Keep(char* bytes, size_t /*one*/, size_t count, void* received) {
    static_cast<std::string*>(received)->append(bytes, count);
    return count;
  }

  template <typename T>
  void Set(CURLoption option, T value) {
    curl_easy_setopt(easy_.get(), option, value);
  }

  void SetRoute(const HttpRoute& route) {
    // Even when empty, these keep curl from reading the environment by rules of its own.
    Set(CURLOPT_PROXY, route.proxy.c_str());
    Set(CURLOPT_NOPROXY, "");
    Set(CURLOPT_SSL_VERIFYPEER, route.verifies_server ? 1L : 0L);
    Set(CURLOPT_SSL_VERIFYHOST, route.verifies_server ? 2L : 0L);
    const Certificates& given = route.certificates;
    curl_blob authorities{const_cast<char*>(given.authorities.data()), given.authorities.size(), CURL_BLOB_COPY};
    if (authorities.len > 0) Set(CURLOPT_CAINFO_BLOB, &authorities);
    if (authorities.len > 0) Set(CURLOPT_PROXY_CAINFO_BLOB, &authorities);
    if (given.client_key.empty()) return;
    Set(CURLOPT_SSLCERT, given.client_certificate.c_str());
    Set(CURLOPT_SSLKEY, given.client_key.c_str());
  }

  absl::Status AwaitBytes() {
    for (bool first = true; received_.empty() && !result_; first = false) {
      RETURN_IF_ERROR(progress_.Check());
      int count = 0;
      if (!first) curl_multi_poll(multi_.get(), nullptr, 0, /*timeout_ms=*/100, nullptr);
      if (curl_multi_perform(multi_.get(), &count) != CURLM_OK) result_ = CURLE_FAILED_INIT;
      if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count)) result_ = done->data.result;
    }
    if (!received_.empty() || result_ == CURLE_OK) return absl::OkStatus();
    const char* message = error_[0] != '\0' ? error_ : curl_easy_strerror(*result_);
    constexpr CURLcode kBreaks[] = {CURLE_GOT_NOTHING, CURLE_RECV_ERROR, CURLE_SEND_ERROR, CURLE_HTTP2,
                                    CURLE_HTTP2_STREAM};
    const bool broke = status() != 0 || std::ranges::count(kBreaks, *result_) > 0;
    return broke ? absl::AbortedError(message) : absl::UnavailableError(message);
  }

  const Progress& progress_;
  std::string url_;
  char error_[CURL_ERROR_SIZE] = "";
  std::string received_;
  size_t taken_ = 0;
  std::optional<CURLcode> result_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpReply>> HttpReply::Send(const HttpRequest& request, const HttpRoute& route,
                                                           const Progress& progress) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CHECK(started == CURLE_OK);
  auto reply = std::make_unique<CurlReply>(progress);
  RETURN_IF_ERROR(reply->Start(request, route));
  return reply;
}

std::string EscapeForQuery(std::string_view text) {
  if (text.empty()) return "";  // To curl, a length of 0 means that of a C string.
  const std::unique_ptr<char, void (*)(void*)> escaped(curl_easy_escape(nullptr, text.data(), text.size()), curl_free);
  return escaped.get();
}

}  // namespace baton::oci
