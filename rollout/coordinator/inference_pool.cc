#include "rollout/coordinator/inference_pool.h"

#include <utility>
#include <vector>

#include "base/status.h"

namespace baton {
namespace {

absl::Status GivenUp() { return absl::FailedPreconditionError("the coordinator has given up on this worker"); }

}  // namespace

void InferencePool::AddWorker(uint64_t epoch, Stream stream) {
  RemoveWorker(epoch);
  SendLoad(workers_[epoch] = {.stream = std::move(stream)});
}

void InferencePool::RemoveWorker(uint64_t epoch) {
  const auto removed = workers_.extract(epoch);
  if (removed.empty()) return;
  removed.mapped().stream.end(GivenUp());
  for (const auto& [id, sink] : removed.mapped().requests) sink->OnRequestEnded(absl::OkStatus());
}

void InferencePool::DismissWorkers() {
  for (const auto& [epoch, worker] : workers_) worker.stream.end(absl::OkStatus());
}

void InferencePool::Serve(const proto::WeightVersion& weights) {
  weights_ = weights;
  for (const auto& [epoch, worker] : workers_) SendLoad(worker);
}

void InferencePool::SendLoad(const Worker& worker) const {
  if (weights_.version() == 0) return;
  proto::InferenceCommand command;
  *command.mutable_load() = weights_;
  worker.stream.send(std::move(command));
}

void InferencePool::Submit(proto::GenerateRequest request, uint64_t group, TokenSink& sink) {
  request.set_id(++last_request_);
  waiting_.push_back({.request = std::move(request), .group = group, .sink = &sink});
}

absl::Status InferencePool::OnLoaded(const proto::WeightVersion& loaded, Worker& worker) {
  if (loaded.version() != weights_.version()) return absl::OkStatus();  // The command for the newest is on its way.
  if (weights_.checksum() == 0) weights_.set_checksum(loaded.checksum());
  if (loaded.checksum() != weights_.checksum()) {
    return absl::DataLossError(absl::StrCat("weight version ", loaded.version(), " does not match its checksum"));
  }
  worker.loaded_version = loaded.version();
  return absl::OkStatus();
}

absl::Status InferencePool::OnReport(uint64_t epoch, const proto::InferenceReport& report) {
  const auto found = workers_.find(epoch);
  if (found == workers_.end()) return GivenUp();
  Worker& worker = found->second;
  if (report.has_loaded()) RETURN_IF_ERROR(OnLoaded(report.loaded(), worker));
  for (const proto::GenerateChunk& chunk : report.chunks()) {
    const auto request = worker.requests.find(chunk.request_id());
    if (request == worker.requests.end()) return absl::FailedPreconditionError("tokens for an unknown request");
    TokenSink& sink = *request->second;
    if (!chunk.sampled().tokens().empty()) RETURN_IF_ERROR(sink.OnTokens(chunk.sampled()));
    if (chunk.finish() == proto::GenerateChunk::NOT_FINISHED) continue;
    worker.requests.erase(request);
    sink.OnRequestEnded(chunk.finish() == proto::GenerateChunk::FAILED ? absl::InternalError(chunk.error())
                                                                       : absl::OkStatus());
  }
  return absl::OkStatus();
}

void InferencePool::Flush(int64_t updates) {
  if (waiting_.empty() || weights_.version() == 0 || weights_.updates() != updates) return;
  std::vector<Worker*> ready;
  for (auto& [epoch, worker] : workers_) {
    if (worker.loaded_version == weights_.version()) ready.push_back(&worker);
  }
  if (ready.empty()) return;
  std::vector<proto::InferenceCommand> commands(ready.size());
  for (Waiting& waiting : std::exchange(waiting_, {})) {
    const size_t chosen = waiting.group % ready.size();
    ready[chosen]->requests[waiting.request.id()] = waiting.sink;
    *commands[chosen].add_generate() = std::move(waiting.request);
  }
  for (size_t i = 0; i < ready.size(); ++i) {
    if (!commands[i].generate().empty()) ready[i]->stream.send(std::move(commands[i]));
  }
}

}  // namespace baton
