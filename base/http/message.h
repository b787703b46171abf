// An HTTP request and its response, as routes see them.
#pragma once

#include <functional>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace baton::http {

// Takes the next piece of a body. An error ends the transfer, and is what the transfer returns.
using Sink = std::function<absl::Status(std::string_view piece)>;

struct Request {
  using Values = std::multimap<std::string, std::string>;

  std::string Header(const std::string& lower_case_name) const { return First(headers, lower_case_name); }
  std::string Query(const std::string& name) const { return First(query, name); }

  std::string method;
  std::string path;
  Values headers;
  Values query;
  // Call it at most once, before returning the response. Until then nothing of the body has been read.
  std::function<absl::Status(const Sink&)> read_body;
  int socket = -1;            // Only for asking who the client is.
  std::stop_token stopping;   // The server is.
  std::stop_token abandoned;  // The server is stopping, or the client has closed its side of the connection.

 private:
  static std::string First(const Values& values, const std::string& name) {
    const auto found = values.lower_bound(name);
    return found != values.end() && found->first == name ? found->second : "";
  }
};

struct Response {
  int status = 200;
  std::string content_type;
  std::string body;
  std::map<std::string, std::string> headers;
  // Instead of `body`. Each piece is sent at once. An error breaks the connection, so that the client cannot take a
  // part for the whole.
  std::function<absl::Status(const Sink&)> stream;
};

// Called from many threads at once. It may block.
using Handler = std::function<Response(const Request&)>;

}  // namespace baton::http
