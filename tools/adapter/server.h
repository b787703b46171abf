// Another program that samples for a job.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <stop_token>

#include "absl/status/status.h"
#include "proto/worker.pb.h"
#include "tools/adapter/link.h"

namespace baton {

// Generate runs on many threads at once, but never beside another method.
class Server {
 public:
  using Emit = std::function<void(proto::GenerateChunk)>;

  virtual ~Server() = default;

  // Whether it is up.
  virtual absl::Status Probe() = 0;

  // Call it once, before what follows. BadInput if the server was started in a way that does not suit the job.
  virtual absl::Status Prepare(const proto::WorkerSpec& spec) = 0;

  // OK only once the server has confirmed that it holds the model or the LoRA adapter in `folder`, and can reuse
  // nothing that it computed before. Otherwise its weights may be a mixture.
  virtual absl::Status Load(const std::filesystem::path& folder) = 0;

  // Emits what the server samples, without id, version or finish. Whatever it returns, all that was emitted came from
  // the weights last loaded.
  //   OK or Aborted: the server has stopped; the coordinator asks again if it wants more.
  //   Cancelled: by `stop`.
  //   Internal: the server cannot serve this request.
  //   BadInput: nor any other of this job.
  //   Any other error: the server is gone, or has lost the weights.
  virtual absl::Status Generate(const proto::GenerateRequest& request, const std::stop_token& stop,
                                const Emit& emit) = 0;
};

std::unique_ptr<Server> NewVllm(Link link);
std::unique_ptr<Server> NewSglang(Link link);
std::unique_ptr<Server> NewChatEndpoint(Link link);

}  // namespace baton
