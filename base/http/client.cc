#include "base/http/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "base/clock.h"

namespace baton::http {
namespace {

constexpr long kConnectSeconds = 10;
constexpr int kPollMilliseconds = 100;

class Transfer {
 public:
  explicit Transfer(const Call& call) : call_(call) {
    CHECK(curl_ != nullptr && multi_ != nullptr);
    const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(curl_.get(), option, value); };
    set(CURLOPT_URL, call.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "baton");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_TCP_KEEPALIVE, 1L);
    set(CURLOPT_WRITEFUNCTION, &Transfer::OnBytes);
    set(CURLOPT_WRITEDATA, this);
    if (call.json) {
      set(CURLOPT_HTTPHEADER, headers_.get());
      set(CURLOPT_POSTFIELDS, call.json->c_str());
    }
    if (const char* file = std::getenv("SSL_CERT_FILE"); file != nullptr && *file != '\0') set(CURLOPT_CAINFO, file);
    if (!call.bearer.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, call.bearer.c_str());
    }
  }

  absl::StatusOr<Reply> Run() {
    curl_multi_add_handle(multi_.get(), curl_.get());
    const absl::Cleanup remove = [&] { curl_multi_remove_handle(multi_.get(), curl_.get()); };
    const std::stop_callback wake(call_.stop, [&] { curl_multi_wakeup(multi_.get()); });
    for (int running = 0; curl_multi_perform(multi_.get(), &running) == CURLM_OK && running > 0;) {
      if (call_.stop.stop_requested()) return absl::CancelledError("the request was cancelled");
      if (MonotonicNow() - last_heard_ > call_.longest_silence) {
        return absl::DeadlineExceededError("nothing came for " + absl::FormatDuration(call_.longest_silence));
      }
      curl_multi_poll(multi_.get(), nullptr, 0, kPollMilliseconds, nullptr);
    }
    if (!refusal_.ok()) return refusal_;
    int left = 0;
    const CURLMsg* done = curl_multi_info_read(multi_.get(), &left);
    if (const CURLcode result = done != nullptr ? done->data.result : CURLE_FAILED_INIT; result != CURLE_OK) {
      const bool connected = Info<long>(CURLINFO_REQUEST_SIZE) > 0;
      return absl::Status(connected ? absl::StatusCode::kAborted : absl::StatusCode::kUnavailable,
                          curl_easy_strerror(result));
    }
    return Reply{.status = static_cast<int>(Info<long>(CURLINFO_RESPONSE_CODE)),
                 .body = std::move(body_),
                 .retry_after = absl::Seconds(Info<curl_off_t>(CURLINFO_RETRY_AFTER))};
  }

 private:
  template <typename Number>
  Number Info(CURLINFO what) const {
    Number value = 0;
    curl_easy_getinfo(curl_.get(), what, &value);
    return value;
  }

  static size_t OnBytes(char* data, size_t /*one*/, size_t count, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    transfer.refusal_ = transfer.Take({data, count});
    transfer.last_heard_ = MonotonicNow();
    return transfer.refusal_.ok() ? count : CURL_WRITEFUNC_ERROR;
  }

  absl::Status Take(std::string_view piece) {
    if (call_.stream && Info<long>(CURLINFO_RESPONSE_CODE) == 200) return call_.stream(piece);
    if (body_.append(piece).size() > call_.max_bytes) return absl::OutOfRangeError("its reply is too long");
    return absl::OkStatus();
  }

  const Call& call_;
  // Without an empty Expect, a large body would wait for the server's go-ahead.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{
      curl_slist_append(curl_slist_append(nullptr, "Content-Type: application/json"), "Expect:"), curl_slist_free_all};
  const std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
  const std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
  absl::Time last_heard_ = MonotonicNow();
  std::string body_;
  absl::Status refusal_;
};

}  // namespace

absl::StatusOr<Reply> Fetch(const Call& call) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CHECK(started == CURLE_OK);
  return Transfer(call).Run();
}

}  // namespace baton::http
