// An inference worker (proto/worker.proto) that has a Server do its sampling.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tools/adapter/server.h"

namespace baton {

struct AdapterOptions {
  std::string coordinator;  // As Dial takes it.
  std::string server_name;  // For errors.
  absl::Duration timeout;   // How long the server may abort every request, or leave it unanswered.
};

// Serves until the job ends, and then ends the process. It keeps nothing that the ledger lacks, so on any trouble with
// the server it just ends too: its requests go to other workers, and its successor loads the weights afresh.
[[noreturn]] void RunAdapter(const AdapterOptions& options, Server& server);

}  // namespace baton
