// The HTTP side of `baton serve`.
#pragma once

#include <string>
#include <vector>

#include "base/http/message.h"
#include "tools/serve/batcher.h"
#include "tools/serve/order.h"

namespace baton {

struct Admission {
  std::string host;               // On which the server listens.
  std::vector<std::string> keys;  // Empty: none is needed.
};

// `model` and `batcher` must outlive the handler.
http::Handler ServingRoutes(const ServedModel& model, Batcher& batcher, Admission admission);

}  // namespace baton
