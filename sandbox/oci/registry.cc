#include "sandbox/oci/registry.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "sandbox/oci/json_fields.h"

namespace baton::oci {
namespace {

constexpr int kAttempts = 5;
constexpr int kMaxRedirects = 10;
constexpr char kAcceptManifests[] =
    "Accept: application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

absl::Status BackOff(int failures, int asked_seconds, const Progress& progress) {
  const absl::Duration wait =
      std::clamp(absl::Seconds(asked_seconds), absl::Milliseconds(100 << failures), absl::Minutes(1));
  constexpr absl::Duration kSlice = absl::Milliseconds(100);
  for (absl::Duration waited; waited < wait && !progress.cancelled(); waited += kSlice) absl::SleepFor(kSlice);
  return progress.Check();
}

// WWW-Authenticate's parameters by scheme, with both kinds of name in lower case.
std::map<std::string, std::map<std::string, std::string>> ParseChallenges(std::string_view text) {
  std::map<std::string, std::map<std::string, std::string>> challenges;
  std::string scheme;
  const auto take_until = [&](const char* ends) {
    const std::string_view word = text.substr(0, text.find_first_of(ends));
    text.remove_prefix(word.size());
    return std::string(word);
  };
  while (!text.empty()) {
    if (absl::ConsumePrefix(&text, " ") || absl::ConsumePrefix(&text, ",")) continue;
    const std::string name = absl::AsciiStrToLower(take_until(" ,="));
    if (!absl::ConsumePrefix(&text, "=")) {
      challenges[scheme = name];
    } else if (std::string& value = challenges[scheme][name]; !absl::ConsumePrefix(&text, "\"")) {
      value = take_until(" ,");
    } else {
      for (value.clear(); !text.empty() && !absl::ConsumePrefix(&text, "\""); text.remove_prefix(1)) {
        if (text.size() > 1) absl::ConsumePrefix(&text, "\\");
        value += text.front();
      }
    }
  }
  return challenges;
}

ByteSource BodyOf(HttpReply& reply) {
  return [&reply](std::span<char> buffer) { return reply.Read(buffer); };
}

// A query is left out, since it may be a signature.
absl::Status Refusal(HttpReply& reply, const Url& url, const std::string& registry) {
  const Json body = ReadDocument(BodyOf(reply), "").value_or(Json());
  const Json& errors = Field(body, "errors");
  const std::string cause = errors.empty() ? "" : ": " + TextField(errors.front(), "message").substr(0, 300);
  const std::string message = absl::StrCat(url.Origin(), url.path, " answered HTTP ", reply.status(), cause);
  if (reply.status() == 401 || reply.status() == 403) {
    return absl::PermissionDeniedError(absl::StrCat(message, "; check the name, and the credentials for ", registry,
                                                    " in ", (DockerFolder() / "config.json").string()));
  }
  return reply.status() == 404 ? BadInput(message) : absl::UnavailableError(message);
}

}  // namespace

// Takes up a broken transfer where it stopped.
class Repository::Download {
 public:
  Download(Repository& repository, std::string path) : repository_(repository), path_(std::move(path)) {}

  absl::StatusOr<size_t> Read(std::span<char> buffer) {
    while (true) {
      if (reply_ == nullptr) {
        ASSIGN_OR_RETURN(reply_, repository_.Get(path_, delivered_));
        repeated_ = reply_->status() == 206 ? 0 : delivered_;
        if (delivered_ == 0) announced_digest_ = reply_->Header("Docker-Content-Digest");
      }
      absl::StatusOr<size_t> count =
          reply_->Read(repeated_ > 0 ? buffer.first(std::min(buffer.size(), repeated_)) : buffer);
      if (count.ok() && (repeated_ == 0 || *count == 0)) {
        delivered_ += *count;
        if (delivered_ > failed_at_ + kHeadwayBytes) failures_ = 0;
        return count;
      }
      if (count.ok()) {
        repeated_ -= *count;
        continue;
      }
      if (!absl::IsAborted(count.status())) return count;
      if (++failures_ == kAttempts) return absl::UnavailableError(count.status().message());
      failed_at_ = delivered_;
      reply_ = nullptr;
      RETURN_IF_ERROR(BackOff(failures_, 0, repository_.progress_));
    }
  }

  const std::string& announced_digest() const { return announced_digest_; }

 private:
  static constexpr size_t kHeadwayBytes = 1 << 20;

  Repository& repository_;
  const std::string path_;
  std::unique_ptr<HttpReply> reply_;
  std::string announced_digest_;
  size_t delivered_ = 0;
  size_t repeated_ = 0;  // Still to be dropped, since the server has started over.
  size_t failed_at_ = 0;
  int failures_ = 0;
};

absl::StatusOr<std::vector<Endpoint>> FindEndpoints(const Reference& reference, const DockerSettings& settings) {
  std::vector<Endpoint> endpoints;
  const bool is_hub = reference.registry == kDockerHub;
  for (const std::string& mirror : is_hub ? settings.mirrors : std::vector<std::string>()) {
    ASSIGN_OR_RETURN(const Url url, Url::Parse(mirror));
    endpoints.push_back({url.Authority(), url, url.scheme == "http" || settings.IsInsecure(url), /*is_mirror=*/true});
  }
  ASSIGN_OR_RETURN(const Url secure, Url::Parse("https://" + (is_hub ? "registry-1.docker.io" : reference.registry)));
  endpoints.push_back({reference.registry, secure, !is_hub && settings.IsInsecure(secure)});
  if (endpoints.back().is_insecure) {
    ASSIGN_OR_RETURN(const Url plain, Url::Parse("http://" + reference.registry));
    endpoints.push_back({reference.registry, plain, /*is_insecure=*/true});
  }
  return endpoints;
}

absl::StatusOr<Repository::Answer> Repository::FollowRedirects(HttpRequest request) {
  ASSIGN_OR_RETURN(const Url first, Url::Parse(request.url));
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    ASSIGN_OR_RETURN(const Url url, Url::Parse(request.url));
    const bool is_own_host = url.host == endpoint_.url.host;
    const bool is_insecure = endpoint_.is_insecure && (is_own_host || settings_.IsInsecure(url));
    if (url.scheme == "http" && !is_insecure) {
      return absl::PermissionDeniedError(absl::StrCat(endpoint_.url.Origin(), " leads to ", url.Origin(),
                                                      ", and plain HTTP is only for insecure-registries"));
    }
    if (url.Origin() != first.Origin()) request.authorization = request.form = "";
    HttpRoute route{settings_.ProxyFor(url), !is_insecure, certificates_};
    if (!is_own_host) route.certificates.client_key.clear();
    ASSIGN_OR_RETURN(auto reply, WithContext(HttpReply::Send(request, route, progress_), url.Origin()));
    has_answered_ = true;
    request.url = reply->Redirect();
    if (request.url.empty()) return Answer{std::move(reply), url};
  }
  return absl::FailedPreconditionError(absl::StrCat(first.Origin(), " redirects more than ", kMaxRedirects, " times"));
}

absl::StatusOr<Repository::Answer> Repository::SendWithRetries(const HttpRequest& request) {
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<Answer> answer = FollowRedirects(request);
    const long status = answer.ok() ? answer->reply->status() : 0;
    // An endpoint that has never been reached is given up at once, for the next one.
    const bool may_pass = status == 408 || status == 429 || status >= 500 || absl::IsAborted(answer.status()) ||
                          (absl::IsUnavailable(answer.status()) && has_answered_);
    if (!may_pass || attempt == kAttempts) return answer;
    int seconds = 0;
    if (!answer.ok() || !absl::SimpleAtoi(answer->reply->Header("Retry-After"), &seconds)) seconds = 0;
    RETURN_IF_ERROR(BackOff(attempt, seconds, progress_));
  }
}

absl::Status Repository::Authenticate(const std::string& challenge) {
  if (!credentials_) {
    ASSIGN_OR_RETURN(credentials_, FindCredentials(endpoint_.registry, progress_));
  }
  const Credentials& own = *credentials_;
  const std::string basic = own.password.empty() ? "" : "Basic " + absl::Base64Escape(own.user + ":" + own.password);
  auto challenges = ParseChallenges(challenge);
  if (!challenges.contains("bearer") || !own.registry_token.empty()) {
    authorization_ = challenges.contains("bearer") ? "Bearer " + own.registry_token : basic;
    return absl::OkStatus();
  }
  std::map<std::string, std::string>& bearer = challenges["bearer"];
  std::string query = "scope=" + EscapeForQuery("repository:" + reference_.repository + ":pull");
  if (bearer.contains("service")) query += "&service=" + EscapeForQuery(bearer["service"]);
  HttpRequest request{.url = bearer["realm"]};
  if (own.identity_token.empty()) {
    if (!basic.empty()) query += "&account=" + EscapeForQuery(own.user);
    absl::StrAppend(&request.url, absl::StrContains(request.url, '?') ? "&" : "?", query);
    request.authorization = basic;
  } else {
    request.form =
        query + "&grant_type=refresh_token&client_id=baton&refresh_token=" + EscapeForQuery(own.identity_token);
  }
  ASSIGN_OR_RETURN(const Answer answer, WithContext(SendWithRetries(request), "cannot get a token"));
  if (answer.reply->status() != 200) return Refusal(*answer.reply, answer.url, endpoint_.registry);
  const Json grant = ReadDocument(BodyOf(*answer.reply), "").value_or(Json());
  const std::string token = TextField(grant, TextField(grant, "token").empty() ? "access_token" : "token");
  if (token.empty()) return absl::UnavailableError(answer.url.Origin() + answer.url.path + " gave no token");
  authorization_ = "Bearer " + token;
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<HttpReply>> Repository::Get(const std::string& path, int64_t offset) {
  const Url& base = endpoint_.url;
  HttpRequest request{
      absl::StrCat(base.Origin(), absl::StripSuffix(base.path, "/"), "/v2/", reference_.repository, "/", path)};
  if (path.starts_with("manifests/")) request.headers.emplace_back(kAcceptManifests);
  if (offset > 0) request.headers.push_back(absl::StrCat("Range: bytes=", offset, "-"));
  for (bool is_first = true;; is_first = false) {
    {
      const absl::MutexLock lock(mutex_);
      request.authorization = authorization_;
    }
    ASSIGN_OR_RETURN(Answer answer, SendWithRetries(request));
    const long status = answer.reply->status();
    if (status == 200 || status == 206) return std::move(answer.reply);
    // Only the registry itself may say where credentials go.
    if (status != 401 || !is_first || answer.url.Origin() != base.Origin())
      return Refusal(*answer.reply, answer.url, endpoint_.registry);
    const absl::MutexLock lock(mutex_);
    if (authorization_ == request.authorization)
      RETURN_IF_ERROR(Authenticate(answer.reply->Header("WWW-Authenticate")));
  }
}

absl::StatusOr<ForeignImage> Repository::ReadImage(const std::string& platform) {
  if (!endpoint_.is_insecure || endpoint_.url.scheme == "https") {
    ASSIGN_OR_RETURN(certificates_, FindCertificates(endpoint_.registry));
  }
  Download top(*this, "manifests/" + reference_.version);
  ASSIGN_OR_RETURN(std::string text, ReadWhole(std::bind_front(&Download::Read, &top), kMaxDocumentBytes));
  std::string digest = IsDigest(reference_.version) ? reference_.version : top.announced_digest();
  // The digest of a signed manifest of schema 1 is not that of its bytes, and ReadManifest has the better message.
  if (!IsDigest(digest) || Field(ParseJson(text).value_or(Json()), "schemaVersion") == 1) digest.clear();
  ASSIGN_OR_RETURN(const Json document, WithContext(ReadDocument(ReadString(std::move(text)), digest), "manifest"));
  const Fetcher fetch = [this](const std::string& part, bool is_manifest) -> ByteSource {
    return std::bind_front(&Download::Read,
                           std::make_shared<Download>(*this, (is_manifest ? "manifests/" : "blobs/") + part));
  };
  return ReadManifest(document, fetch, platform);
}

}  // namespace baton::oci
