// Signed requests to one S3 bucket.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace baton {

struct S3Request {
  std::string method;
  std::string key;    // Empty for the bucket itself.
  std::string query;  // Encoded.
  std::string_view body;
  int64_t offset = 0;     // With `max_bytes`, a range.
  int64_t max_bytes = 0;  // 0: the whole reply, which must be small.
  bool retry = true;
};

// Thread-safe.
class S3Client {
 public:
  // Takes its endpoint, region and keys from the AWS_ variables. Without keys, requests are anonymous.
  static absl::StatusOr<std::unique_ptr<S3Client>> Create(const std::string& bucket);

  // The reply's body. NotFound for a missing key, and otherwise Unavailable, after StorePatience() if trying again
  // may help.
  absl::StatusOr<std::string> Send(const S3Request& request);

 private:
  using Connection = std::unique_ptr<void, void (*)(void*)>;
  struct Reply;

  S3Client() = default;
  Connection TakeConnection();
  Reply SendOnce(const S3Request& request);

  std::string bucket_;
  std::string url_;
  std::string signature_scope_;
  std::string key_id_;
  std::string secret_;
  std::string session_token_;
  std::string ca_file_;
  absl::Duration patience_;
  absl::Mutex mutex_;
  std::vector<Connection> idle_ ABSL_GUARDED_BY(mutex_);
};

// Percent-encodes all but what SigV4 calls unreserved, and the characters of `keep`.
std::string EncodeForS3(std::string_view text, std::string_view keep = "");

// The text of the first element called `name`, with XML's named entities decoded. Empty if there is none.
std::string XmlText(std::string_view xml, std::string_view name);

}  // namespace baton
