// The HTTP server on the sandbox's loopback to which a harness sends its model requests.
#pragma once

#include <poll.h>

#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/unique_fd.h"
#include "sandbox/guest/harness/request_reader.h"

namespace baton::guest {

// It hands out one request at a time, and closes each connection after its response. It never blocks. While nobody
// calls Serve, clients wait in the kernel's queues, and that is all that holds their requests.
class Endpoint {
 public:
  // On any free port. False, with errno set, on failure.
  bool Listen();
  int port() const { return port_; }

  // Adds what Serve waits for.
  void AddWatches(std::vector<pollfd>& watched) const;

  // Moves every connection on, until a request is whole. Call Respond before asking for another.
  std::optional<HttpRequest> Serve();

  // To the last request, if there is one that has had no response.
  void Respond(int64_t status, std::string_view content_type, std::string_view body);

  // Whether the client of the last Respond is known to have hung up without reading all of it.
  bool ResponseWasLost();

  void Close();

 private:
  struct Connection {
    enum class State { kReading, kHeld, kWriting, kClosing };

    UniqueFd socket;
    State state = State::kReading;
    RequestReader reader;
    std::string response;
    size_t bytes_sent = 0;
    bool has_last_response = false;
  };

  void Accept();
  void Read(Connection& connection);
  void Write(Connection& connection);
  void AwaitHangUp(Connection& connection);
  void Drop(Connection& connection, bool is_orderly);
  void Send(Connection& connection, int64_t status, std::string_view content_type, std::string_view body);
  void Refuse(Connection& connection, int status, const std::string& message);

  UniqueFd listener_;
  int port_ = 0;
  std::list<Connection> connections_;  // Oldest first. One without a socket is about to be removed.
  bool response_lost_ = false;
};

}  // namespace baton::guest
