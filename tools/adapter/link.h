// JSON over HTTP to one server.
#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/http/client.h"
#include "base/json.h"

namespace baton {

// Thread-safe. No error holds the key.
struct Link {
  using OnEvent = std::function<absl::Status(const Json&)>;

  // POST with a body, GET without. Any status but 200 is an error: BadInput if the key is refused, NotFound if the
  // route is missing, and otherwise Unavailable.
  absl::StatusOr<Json> Ask(std::string_view route, const std::optional<Json>& body = std::nullopt) const;

  // The same, and an error unless the reply has `expected` at `pointer`. A failure may come with status 200.
  absl::Status Expect(std::string_view route, const std::optional<Json>& body, const char* pointer,
                      const Json& expected) const;

  // Posts `body` and reads server-sent events to their end. Its errors are those of Server::Generate.
  absl::Status Stream(std::string_view route, const Json& body, const std::stop_token& stop,
                      const OnEvent& on_event) const;

  // "HTTP 400: the server's own words".
  std::string Describe(const http::Reply& reply) const;

  // A server's own words, cut to a length and made safe to record.
  std::string Quote(std::string_view text) const;

  absl::Status KeyRefused(int status) const;

  std::string url;
  std::string key_variable;
  std::string key;
  absl::Duration timeout;
};

// What an error of this HTTP status means for a request to generate, as Server::Generate puts it.
absl::Status GenerationError(int64_t status, std::string_view cause);

}  // namespace baton
