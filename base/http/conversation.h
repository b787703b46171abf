// HTTP/1.1 on one connection.
#pragma once

#include <atomic>
#include <memory>
#include <stop_token>

#include "base/http/message.h"
#include "base/http/wire.h"
#include "base/unique_fd.h"

namespace baton::http {

struct Connection {
  UniqueFd socket;  // Non-blocking. Shutting it down ends every wait for it.
  std::stop_token stopping;
  std::stop_source abandoned;
  std::atomic<bool> is_answering = false;  // Otherwise closing it loses no request that has arrived whole.
};

// Answers requests until the connection ends. Call it from a thread for each connection.
using Converse = std::function<void(Connection&)>;

Converse NewConverse(Handler handler, WireMaker new_wire);

}  // namespace baton::http
