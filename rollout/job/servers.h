// Jobs whose sampling is done by another program: vLLM, SGLang, or a chat endpoint.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/job.pb.h"
#include "proto/ledger.pb.h"
#include "proto/worker.pb.h"

namespace baton {

// Such a job has no model of its own, and its rollouts have no tokens.
bool UsesEndpoint(const proto::Job& job);

// Either kind.
bool UsesServers(const proto::Job& job);

std::vector<std::string> ServerUrls(const proto::Job& job);

// `name` is what an error calls it.
absl::Status CheckServerUrl(const std::string& url, const std::string& name);

// Refuses what the job's servers cannot do, and keys that have no effect without any.
absl::Status CheckServers(const proto::Job& job, proto::Run::Kind kind);

proto::ServerSpec ServerSpecFor(const proto::Job& job);

// Starts the worker for the server at `url`. The program is named without its folder.
std::vector<std::string> AdapterCommand(const proto::Job& job, const std::string& url, const std::string& coordinator);

}  // namespace baton
