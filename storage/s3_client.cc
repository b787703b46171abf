#include "storage/s3_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/sha256.h"
#include "base/status.h"
#include "storage/object_store.h"

namespace baton {
namespace {

constexpr size_t kMaxUnrangedReplyBytes = 16 << 20;

std::string FirstVariable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

}  // namespace

struct S3Client::Reply {
  static size_t Append(char* data, size_t /*one*/, size_t count, void* self) {
    Reply& reply = *static_cast<Reply*>(self);
    if (reply.body.size() + count > reply.max_bytes) return CURL_WRITEFUNC_ERROR;
    reply.body.append(data, count);
    return count;
  }

  bool MayPass() const {
    return code == 0 || code == 408 || code == 429 || code >= 500 || XmlText(body, "Code") == "RequestTimeout";
  }

  size_t max_bytes = 0;
  long code = 0;  // 0 if the exchange failed, and `body` then says why.
  std::string body;
};

absl::StatusOr<std::unique_ptr<S3Client>> S3Client::Create(const std::string& bucket) {
  std::unique_ptr<S3Client> client(new S3Client);
  std::string region = FirstVariable({"AWS_REGION", "AWS_DEFAULT_REGION"});
  if (region.empty()) region = "us-east-1";
  if (EncodeForS3(region) != region) return BadInput("AWS_REGION is \"", region, "\", which is not a region");
  const std::string endpoint = FirstVariable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
  if (!endpoint.empty()) {
    if (!endpoint.starts_with("http://") && !endpoint.starts_with("https://"))
      return BadInput("AWS_ENDPOINT_URL is \"", endpoint, "\", which starts with neither http:// nor https://");
    client->url_ = absl::StrCat(absl::StripSuffix(endpoint, "/"), "/", bucket);
  } else if (bucket.find('.') == std::string::npos) {
    client->url_ = absl::StrCat("https://", bucket, ".s3.", region, ".amazonaws.com");
  } else {  // Amazon's certificate covers one label only.
    client->url_ = absl::StrCat("https://s3.", region, ".amazonaws.com/", bucket);
  }
  client->bucket_ = bucket;
  client->signature_scope_ = absl::StrCat("aws:amz:", region, ":s3");
  client->key_id_ = FirstVariable({"AWS_ACCESS_KEY_ID"});
  client->secret_ = FirstVariable({"AWS_SECRET_ACCESS_KEY"});
  if (client->key_id_.empty() != client->secret_.empty())
    return BadInput("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither");
  client->session_token_ = absl::StripAsciiWhitespace(FirstVariable({"AWS_SESSION_TOKEN"}));
  client->ca_file_ = FirstVariable({"AWS_CA_BUNDLE", "SSL_CERT_FILE"});
  ASSIGN_OR_RETURN(client->patience_, StorePatience());
  return client;
}

S3Client::Connection S3Client::TakeConnection() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  const absl::MutexLock lock(mutex_);
  if (idle_.empty()) idle_.emplace_back(curl_easy_init(), curl_easy_cleanup);
  Connection connection = std::move(idle_.back());
  idle_.pop_back();
  CHECK(started == CURLE_OK && connection != nullptr);
  return connection;
}

S3Client::Reply S3Client::SendOnce(const S3Request& request) {
  Connection connection = TakeConnection();
  const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(connection.get(), option, value); };
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
  const auto add_header = [&](const std::string& line) {
    headers.reset(curl_slist_append(headers.release(), line.c_str()));
  };
  Reply reply{.max_bytes = std::max<size_t>(request.max_bytes, kMaxUnrangedReplyBytes)};
  char error[CURL_ERROR_SIZE] = "";
  const long stall_seconds = std::clamp<long>(absl::ToInt64Seconds(patience_), 2, request.retry ? 15 : 5);
  const std::string query = request.query.empty() ? "" : "?" + request.query;
  set(CURLOPT_URL, absl::StrCat(url_, "/", EncodeForS3(request.key, "/"), query).c_str());
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  set(CURLOPT_USERAGENT, "baton");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_ERRORBUFFER, error);
  set(CURLOPT_CONNECTTIMEOUT, stall_seconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1024L);
  set(CURLOPT_LOW_SPEED_TIME, stall_seconds);
  set(CURLOPT_WRITEFUNCTION, &Reply::Append);
  set(CURLOPT_WRITEDATA, &reply);
  if (!ca_file_.empty()) set(CURLOPT_CAINFO, ca_file_.c_str());
  if (request.method == "PUT") {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
    add_header("Content-Type: application/octet-stream");
  }
  if (request.max_bytes > 0)
    add_header(absl::StrCat("Range: bytes=", request.offset, "-", request.offset + request.max_bytes - 1));
  if (!key_id_.empty()) {
    set(CURLOPT_AWS_SIGV4, signature_scope_.c_str());
    set(CURLOPT_USERNAME, key_id_.c_str());
    set(CURLOPT_PASSWORD, secret_.c_str());
    add_header("x-amz-content-sha256: " + Sha256Hex(request.body));
    if (!session_token_.empty()) add_header("x-amz-security-token: " + session_token_);
  }
  set(CURLOPT_HTTPHEADER, headers.get());
  if (const CURLcode result = curl_easy_perform(connection.get()); result == CURLE_OK) {
    curl_easy_getinfo(connection.get(), CURLINFO_RESPONSE_CODE, &reply.code);
  } else {
    reply.body = error[0] != '\0' ? error : curl_easy_strerror(result);
  }
  curl_easy_reset(connection.get());  // It stays connected.
  constexpr size_t kMaxIdleConnections = 32;
  const absl::MutexLock lock(mutex_);
  if (idle_.size() < kMaxIdleConnections) idle_.push_back(std::move(connection));
  return reply;
}

absl::StatusOr<std::string> S3Client::Send(const S3Request& request) {
  const absl::Time deadline = MonotonicNow() + patience_;
  for (absl::Duration pause = absl::Milliseconds(50);; pause = std::min(2 * pause, absl::Seconds(2))) {
    Reply reply = SendOnce(request);
    if (reply.code == 416) return "";  // The range starts beyond the end.
    // A server may ignore a range and send everything.
    if (reply.code == 200 && request.max_bytes > 0)
      return reply.body.substr(std::min<size_t>(request.offset, reply.body.size()), request.max_bytes);
    if (reply.code / 100 == 2) return std::move(reply.body);
    if (request.retry && reply.MayPass() && MonotonicNow() + pause < deadline) {
      absl::SleepFor(pause);
      continue;
    }
    const std::string name = XmlText(reply.body, "Code");
    const std::string message = absl::StrCat(
        request.method, " s3://", bucket_, "/", request.key, ": ",
        reply.code == 0 ? reply.body
                        : absl::StrFormat("HTTP %d %.64s: %.256s", reply.code, name, XmlText(reply.body, "Message")),
        reply.code == 403 ? "; check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION" : "");
    return reply.code == 404 && name == "NoSuchKey" ? absl::NotFoundError(message) : absl::UnavailableError(message);
  }
}

std::string EncodeForS3(std::string_view text, std::string_view keep) {
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_' || c == '~' || keep.find(c) != keep.npos) {
      encoded += c;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

std::string XmlText(std::string_view xml, std::string_view name) {
  const std::string opening = absl::StrCat("<", name, ">");
  const size_t start = xml.find(opening);
  if (start == std::string_view::npos) return "";
  xml.remove_prefix(start + opening.size());
  return absl::StrReplaceAll(xml.substr(0, xml.find('<')),
                             {{"&amp;", "&"}, {"&lt;", "<"}, {"&gt;", ">"}, {"&quot;", "\""}, {"&apos;", "'"}});
}

}  // namespace baton
