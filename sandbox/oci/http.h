// One HTTP request, whose reply is read as it comes. It follows no redirect.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/oci/docker_settings.h"
#include "sandbox/oci/progress.h"

namespace baton::oci {

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;
  std::string authorization;
  std::string form;  // Makes it a POST.
};

struct HttpRoute {
  std::string proxy;
  bool verifies_server = true;
  Certificates certificates;
};

// Errors: Aborted if the connection broke, Unavailable if none was made, Cancelled. Not thread-safe.
class HttpReply {
 public:
  // Returns once the headers have come. `progress` must outlive the reply.
  static absl::StatusOr<std::unique_ptr<HttpReply>> Send(const HttpRequest& request, const HttpRoute& route,
                                                         const Progress& progress);
  virtual ~HttpReply() = default;

  virtual long status() const = 0;
  // Several of one name are joined by commas.
  virtual std::string Header(const char* name) const = 0;
  // Absolute. Empty unless the reply is a redirect.
  virtual std::string Redirect() const = 0;
  virtual absl::StatusOr<size_t> Read(std::span<char> buffer) = 0;
};

std::string EscapeForQuery(std::string_view text);

}  // namespace baton::oci
