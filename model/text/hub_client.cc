#include "model/text/hub_client.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace baton {
namespace {

constexpr long kMaxRedirects = 10;
constexpr int kDownloadAttempts = 4;

class Request {
 public:
  Request(const HubClient& client, const std::string& url) : url_(url) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    curl_.reset(curl_easy_init());
    CHECK(started == CURLE_OK && curl_ != nullptr);
    Set(CURLOPT_URL, url.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_USERAGENT, "baton");
    Set(CURLOPT_ERRORBUFFER, error_);
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_FAILONERROR, 1L);
    Set(CURLOPT_CONNECTTIMEOUT, 10L);
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_LOW_SPEED_TIME, client.stall_seconds);
    if (!client.ca_file.empty()) Set(CURLOPT_CAINFO, client.ca_file.c_str());
    if (!client.ca_folder.empty()) Set(CURLOPT_CAPATH, client.ca_folder.c_str());
    if (!client.token.empty() && url.starts_with(client.endpoint + "/")) {
      Set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      Set(CURLOPT_XOAUTH2_BEARER, client.token.c_str());
    }
  }

  template <typename T>
  void Set(CURLoption option, T value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  absl::Status Perform() {
    const CURLcode result = curl_easy_perform(curl_.get());
    if (result == CURLE_OK) return absl::OkStatus();
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    const std::string message = absl::StrCat(url_, ": ", error_[0] != '\0' ? error_ : curl_easy_strerror(result));
    if (result == CURLE_RANGE_ERROR || code == 416) return absl::OutOfRangeError(message);
    if (code == 401 || code == 403) return absl::PermissionDeniedError(message);
    return code == 404 ? absl::NotFoundError(message) : absl::UnavailableError(message);
  }

  std::string Header(const char* name) const {
    curl_header* header = nullptr;
    return curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
  }

  std::string Redirect() const {
    const char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
    return url == nullptr ? "" : url;
  }

 private:
  std::string url_;
  char error_[CURL_ERROR_SIZE] = "";
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{nullptr, curl_easy_cleanup};
};

std::string EscapeForUrl(std::string_view text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(curl_easy_escape(nullptr, text.data(), text.size()), curl_free);
  return escaped.get();
}

absl::Status ReadEtagAndSize(const Request& reply, HubFile& file) {
  const std::string linked = reply.Header("X-Linked-Etag");
  const std::string etag = linked.empty() ? reply.Header("ETag") : linked;
  file.etag = absl::StripSuffix(absl::StripPrefix(absl::StripPrefix(etag, "W/"), "\""), "\"");
  const bool safe = std::ranges::all_of(file.etag, [](char c) { return absl::ascii_isalnum(c) || c == '-'; });
  if (file.etag.empty() || !safe || !IsHex(file.commit, 40)) {
    return absl::UnavailableError(file.url + ": the reply lacks a hub's ETag or X-Repo-Commit header");
  }
  int64_t size = 0;
  if (absl::SimpleAtoi(reply.Header("X-Linked-Size"), &size) ||
      (reply.Redirect().empty() && absl::SimpleAtoi(reply.Header("Content-Length"), &size))) {
    file.size = size;
  }
  return absl::OkStatus();
}

// Appends a download to its file, and reports progress in plain lines.
struct Sink {
  static size_t Write(char* data, size_t /*one*/, size_t count, void* self) {
    Sink& sink = *static_cast<Sink*>(self);
    sink.size += count;
    sink.status = sink.size > sink.file.size.value_or(INT64_MAX) ? absl::DataLossError("larger than the hub announced")
                                                                 : WriteAll(sink.fd, {data, count});
    if (absl::Now() >= sink.next_report) {
      absl::FPrintF(stderr, "  %.0f of %.0f MB\n", sink.size / 1e6, sink.file.size.value_or(sink.size) / 1e6);
      sink.next_report = absl::Now() + kReportInterval;
    }
    return sink.status.ok() ? count : CURL_WRITEFUNC_ERROR;
  }

  static constexpr absl::Duration kReportInterval = absl::Seconds(3);

  const HubFile& file;
  int fd;
  int64_t size;
  absl::Status status;
  absl::Time next_report = absl::Now() + kReportInterval;
};

absl::Status AppendRest(const HubClient& client, const HubFile& file, int fd) {
  Sink sink{.file = file, .fd = fd, .size = ::lseek(fd, 0, SEEK_END)};
  if (sink.size == file.size) return absl::OkStatus();
  Request request(client, file.url);
  request.Set(CURLOPT_FOLLOWLOCATION, 1L);
  request.Set(CURLOPT_MAXREDIRS, kMaxRedirects);
  request.Set(CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(sink.size));
  request.Set(CURLOPT_WRITEFUNCTION, &Sink::Write);
  request.Set(CURLOPT_WRITEDATA, &sink);
  const absl::Status status = request.Perform();
  return sink.status.ok() ? status : sink.status;
}

absl::Status Verify(const HubFile& file, int fd) {
  const int64_t size = ::lseek(fd, 0, SEEK_END);
  if (file.size.value_or(size) != size)
    return absl::DataLossError(absl::StrCat("got ", size, " of ", *file.size, " bytes"));
  const bool git_hash = IsHex(file.etag, 40);
  if (!git_hash && !IsHex(file.etag, 64)) return absl::OkStatus();
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit(hash.get(), git_hash ? EVP_sha1() : EVP_sha256());
  if (git_hash) {
    const std::string header = absl::StrCat("blob ", size);
    EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1);
  }
  std::vector<char> chunk(1 << 20);
  for (int64_t offset = 0; offset < size;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::pread(fd, chunk.data(), chunk.size(), offset));
    if (count <= 0) return ErrnoError("cannot read it back");
    EVP_DigestUpdate(hash.get(), chunk.data(), count);
    offset += count;
  }
  std::string digest(file.etag.size() / 2, '\0');
  EVP_DigestFinal(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  if (absl::BytesToHexString(digest) == file.etag) return absl::OkStatus();
  return absl::DataLossError("its hash is not the one that the hub announced");
}

}  // namespace

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

absl::StatusOr<HubFile> HubClient::Describe(std::string_view repository, std::string_view revision,
                                            std::string_view name) const {
  HubFile file{
      .name = std::string(name),
      .url = absl::StrCat(endpoint, "/", repository, "/resolve/", EscapeForUrl(revision), "/", EscapeForUrl(name))};
  std::string url = file.url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    Request request(*this, url);
    request.Set(CURLOPT_NOBODY, 1L);
    RETURN_IF_ERROR(request.Perform());
    if (file.commit.empty()) file.commit = request.Header("X-Repo-Commit");
    url = request.Redirect();
    // A redirect to storage describes the file itself; one to a renamed repository does not.
    if (url.empty() || !request.Header("X-Linked-Etag").empty()) {
      RETURN_IF_ERROR(ReadEtagAndSize(request, file));
      return file;
    }
  }
  return absl::UnavailableError(file.url + ": too many redirects");
}

absl::Status HubClient::Download(const HubFile& file, const fs::path& path) const {
  const UniqueFd fd(::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!fd.valid()) return ErrnoError("cannot create " + path.string());
  absl::Status status;
  for (int attempt = 0; attempt < kDownloadAttempts; ++attempt) {
    status = AppendRest(*this, file, fd.get());
    if (status.ok()) status = Verify(file, fd.get());
    if (status.ok()) return SyncPath(path);
    // What is there cannot be continued: the server serves no ranges, or the bytes are wrong.
    const bool start_over = absl::IsOutOfRange(status) || absl::IsDataLoss(status);
    if (start_over && ::ftruncate(fd.get(), 0) != 0) return ErrnoError("cannot truncate " + path.string());
    if (!start_over && !absl::IsUnavailable(status)) break;
  }
  if (absl::IsDataLoss(status)) ::unlink(path.c_str());
  return WithContext(status, "cannot download " + file.name);
}

}  // namespace baton
