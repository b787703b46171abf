#include "storage/s3_objects.h"

#include <atomic>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/clock.h"
#include "base/status.h"
#include "storage/s3_client.h"

namespace baton {
namespace {

class S3Objects final : public ObjectStore {
 public:
  S3Objects(std::unique_ptr<S3Client> client, std::string prefix)
      : client_(std::move(client)), prefix_(std::move(prefix)) {}

  absl::Status Put(const std::string& key, std::string_view bytes) override {
    return client_->Send({.method = "PUT", .key = prefix_ + key, .body = bytes}).status();
  }

  absl::Status Mark(const std::string& key) override {
    if (absl::ToUnixSeconds(MonotonicNow()) < no_marks_until_) return absl::UnavailableError("the store is away");
    const absl::Time start = MonotonicNow();
    absl::Status status = client_->Send({.method = "PUT", .key = prefix_ + key, .retry = false}).status();
    // Otherwise a node with a thousand layers would wait a thousand times for a server that does not answer.
    if (!status.ok() && MonotonicNow() - start > absl::Seconds(1))
      no_marks_until_ = absl::ToUnixSeconds(MonotonicNow() + absl::Seconds(10));
    return status;
  }

  void Unmark(const std::string& key) override {
    client_->Send({.method = "DELETE", .key = prefix_ + key, .retry = false}).IgnoreError();
  }

  absl::StatusOr<std::string> Get(const std::string& key, int64_t offset, int64_t max_bytes) override {
    return client_->Send({.method = "GET", .key = prefix_ + key, .offset = offset, .max_bytes = max_bytes});
  }

  absl::StatusOr<std::vector<ListedObject>> List(const std::string& folder) override {
    std::vector<ListedObject> objects;
    const std::string query = "delimiter=%2F&list-type=2&prefix=" + EncodeForS3(prefix_ + folder + "/");
    for (std::string token;;) {
      const std::string from = token.empty() ? "" : "continuation-token=" + EncodeForS3(token) + "&";
      absl::StatusOr<std::string> page = client_->Send({.method = "GET", .query = from + query});
      if (!page.ok()) return absl::UnavailableError(page.status().message());
      const std::string truncated = XmlText(*page, "IsTruncated");
      const bool is_whole = AppendPage(*page, objects);
      if (is_whole && truncated == "false") return objects;
      // An incomplete list would make live objects look unused.
      const std::string previous = std::exchange(token, XmlText(*page, "NextContinuationToken"));
      if (!is_whole || truncated != "true" || token.empty() || token == previous)
        return absl::UnavailableError("the S3 server's list of " + prefix_ + folder + " is malformed");
    }
  }

  absl::Status Delete(const std::string& key) override {
    const absl::Status status = client_->Send({.method = "DELETE", .key = prefix_ + key}).status();
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }

 private:
  static bool AppendPage(std::string_view page, std::vector<ListedObject>& objects) {
    const std::vector<std::string_view> pieces = absl::StrSplit(page, "<Contents>");
    for (size_t index = 1; index < pieces.size(); ++index) {
      const std::string key = XmlText(pieces[index], "Key");
      ListedObject object{.name = key.substr(key.rfind('/') + 1)};
      if (!absl::SimpleAtoi(XmlText(pieces[index], "Size"), &object.bytes) ||
          !absl::ParseTime(absl::RFC3339_full, XmlText(pieces[index], "LastModified"), &object.written, nullptr)) {
        return false;
      }
      if (!object.name.empty()) objects.push_back(std::move(object));
    }
    return true;
  }

  const std::unique_ptr<S3Client> client_;
  const std::string prefix_;  // Empty, or ends with a slash.
  std::atomic<int64_t> no_marks_until_ = INT64_MIN;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ObjectStore>> OpenS3Objects(std::string_view location) {
  const std::pair<std::string, std::string_view> parts =
      absl::StrSplit(location.substr(std::string_view("s3://").size()), absl::MaxSplits('/', 1));
  const auto& [bucket, path] = parts;
  if (bucket.empty() || bucket.starts_with('.') || EncodeForS3(bucket) != bucket)
    return BadInput("the store \"", location, "\" does not name a bucket; write s3://BUCKET/PREFIX");
  std::string prefix;
  for (const std::string_view part : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    if (part == "." || part == "..") return BadInput("the store \"", location, "\" has \"", part, "\" in its prefix");
    absl::StrAppend(&prefix, part, "/");
  }
  ASSIGN_OR_RETURN(std::unique_ptr<S3Client> client, S3Client::Create(bucket));
  return std::make_unique<S3Objects>(std::move(client), std::move(prefix));
}

}  // namespace baton
