// Pulling from a registry, by the OCI distribution specification and Docker's token protocol.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "sandbox/oci/credentials.h"
#include "sandbox/oci/docker_settings.h"
#include "sandbox/oci/http.h"
#include "sandbox/oci/manifest.h"
#include "sandbox/oci/progress.h"
#include "sandbox/oci/reference.h"

namespace baton::oci {

struct Endpoint {
  std::string registry;  // Whose credentials and certificates apply.
  Url url;
  bool is_insecure = false;
  bool is_mirror = false;
};

// In the order in which Docker tries them: Docker Hub's mirrors, HTTPS, and for an insecure registry plain HTTP.
absl::StatusOr<std::vector<Endpoint>> FindEndpoints(const Reference& reference, const DockerSettings& settings);

// One repository at one endpoint. Errors: InvalidArgument if the image is not there or cannot be used,
// PermissionDenied, DataLoss, Unavailable and Cancelled. Thread-safe.
class Repository {
 public:
  // The arguments must outlive this, and this the layers that it hands out.
  Repository(const Endpoint& endpoint, const Reference& reference, const DockerSettings& settings,
             const Progress& progress)
      : endpoint_(endpoint), reference_(reference), settings_(settings), progress_(progress) {}

  absl::StatusOr<ForeignImage> ReadImage(const std::string& platform);

  bool has_answered() const { return has_answered_; }

 private:
  class Download;
  struct Answer {
    std::unique_ptr<HttpReply> reply;
    Url url;  // After redirects.
  };

  absl::StatusOr<Answer> FollowRedirects(HttpRequest request);
  absl::StatusOr<Answer> SendWithRetries(const HttpRequest& request);
  // `path` is below the repository. The reply is a success.
  absl::StatusOr<std::unique_ptr<HttpReply>> Get(const std::string& path, int64_t offset);
  absl::Status Authenticate(const std::string& challenge) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Endpoint& endpoint_;
  const Reference& reference_;
  const DockerSettings& settings_;
  const Progress& progress_;
  Certificates certificates_;
  std::atomic<bool> has_answered_ = false;
  absl::Mutex mutex_;
  std::optional<Credentials> credentials_ ABSL_GUARDED_BY(mutex_);
  std::string authorization_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::oci
