#include "rollout/coordinator/inference_pool.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/status.h"

namespace baton {
namespace {

absl::Status GivenUp() { return absl::FailedPreconditionError("the coordinator has given up on this worker"); }

}  // namespace

void InferencePool::AddWorker(uint64_t epoch, bool has_trainer, Stream stream) {
  RemoveWorker(epoch);
  SendLoad(workers_[epoch] = {.stream = std::move(stream), .has_trainer = has_trainer});
}

void InferencePool::RemoveWorker(uint64_t epoch) {
  const auto removed = workers_.extract(epoch);
  if (removed.empty()) return;
  removed.mapped().stream.end(GivenUp());
  for (const auto& [id, sink] : removed.mapped().requests) {
    if (sink != nullptr) sink->OnRequestEnded(absl::OkStatus());
  }
}

void InferencePool::DismissWorkers() {
  for (const auto& [epoch, worker] : workers_) worker.stream.end(absl::OkStatus());
}

void InferencePool::Serve(const proto::WeightVersion& weights, bool from_trainer) {
  weights_ = weights;
  withdrawn_ = false;
  held_by_trainer_ = from_trainer && weights.location().empty();
  for (const auto& [epoch, worker] : workers_) SendLoad(worker);
}

bool InferencePool::CanLoad(const Worker& worker) const {
  return weights_.version() != 0 && !withdrawn_ && (worker.has_trainer || !held_by_trainer_);
}

void InferencePool::SendLoad(const Worker& worker) const {
  if (!CanLoad(worker)) return;
  proto::InferenceCommand command;
  *command.mutable_load() = weights_;
  worker.stream.send(std::move(command));
}

void InferencePool::Submit(proto::GenerateRequest request, uint64_t group, TokenSink& sink) {
  request.set_id(++last_request_);
  waiting_.push_back({.request = std::move(request), .group = group, .sink = &sink});
}

void InferencePool::Cancel(const TokenSink& sink) {
  std::erase_if(waiting_, [&](const Waiting& waiting) { return waiting.sink == &sink; });
  for (auto& [epoch, worker] : workers_) {
    for (auto& [id, owner] : worker.requests) {
      if (owner != &sink) continue;
      owner = nullptr;
      proto::InferenceCommand command;
      command.add_cancel(id);
      worker.stream.send(std::move(command));
    }
  }
}

absl::Status InferencePool::OnLoadFailed(const proto::LoadFailure& failure, Worker& worker) {
  worker.loaded_version = 0;
  // An older version's folder may simply have been deleted before a slow worker got to it.
  if (failure.version() != weights_.version() || withdrawn_) return absl::OkStatus();
  const bool another_could = std::ranges::any_of(workers_, [&](const auto& other) {
    return !other.second.has_trainer && other.second.loaded_version == weights_.version();
  });
  if (std::exchange(worker.failed_to_load, true) || another_could) return absl::AbortedError(failure.error());
  return absl::DataLossError(failure.error());
}

absl::Status InferencePool::OnLoaded(const proto::WeightVersion& loaded, Worker& worker) {
  if (loaded.version() != weights_.version()) return absl::OkStatus();  // The command for the newest is on its way.
  if (weights_.checksum() == 0) weights_.set_checksum(loaded.checksum());
  if (loaded.checksum() != weights_.checksum()) {
    return absl::DataLossError(absl::StrCat("weight version ", loaded.version(), " does not match its checksum"));
  }
  worker.loaded_version = loaded.version();
  worker.failed_to_load = false;
  return absl::OkStatus();
}

absl::Status InferencePool::OnReport(uint64_t epoch, const proto::InferenceReport& report) {
  const auto found = workers_.find(epoch);
  if (found == workers_.end()) return GivenUp();
  Worker& worker = found->second;
  if (report.has_load_failed()) RETURN_IF_ERROR(OnLoadFailed(report.load_failed(), worker));
  if (report.has_loaded()) RETURN_IF_ERROR(OnLoaded(report.loaded(), worker));
  for (const proto::GenerateChunk& chunk : report.chunks()) {
    const auto request = worker.requests.find(chunk.request_id());
    if (request == worker.requests.end()) return absl::FailedPreconditionError("tokens for an unknown request");
    if (request->second == nullptr) continue;
    if (chunk.sampled().weight_version() > weights_.version()) {
      return absl::FailedPreconditionError("tokens from an unknown weight version");
    }
    TokenSink& sink = *request->second;
    if (!chunk.sampled().tokens().empty()) RETURN_IF_ERROR(sink.OnTokens(chunk.sampled()));
    if (chunk.has_chat()) RETURN_IF_ERROR(sink.OnChatReply(chunk.chat()));
    if (chunk.finish() == proto::GenerateChunk::NOT_FINISHED) continue;
    worker.requests.erase(request);
    sink.OnRequestEnded(chunk.finish() == proto::GenerateChunk::FAILED ? absl::InternalError(chunk.error())
                                                                       : absl::OkStatus());
  }
  return absl::OkStatus();
}

// A worker that served the last version keeps its share while it loads this one. Otherwise the quickest would get all.
void InferencePool::Flush(int64_t updates) {
  if (waiting_.empty() || weights_.version() == 0 || weights_.updates() != updates) return;
  const auto is_ready = [&](const Worker& worker) { return worker.loaded_version == weights_.version(); };
  std::vector<Worker*> team;
  for (auto& [epoch, worker] : workers_) {
    if (is_ready(worker) || (worker.loaded_version != 0 && CanLoad(worker))) team.push_back(&worker);
  }
  if (team.empty()) return;
  std::vector<proto::InferenceCommand> commands(team.size());
  for (Waiting& waiting : std::exchange(waiting_, {})) {
    const size_t chosen = waiting.group % team.size();
    if (is_ready(*team[chosen])) {
      team[chosen]->requests[waiting.request.id()] = waiting.sink;
      *commands[chosen].add_generate() = std::move(waiting.request);
    } else {
      waiting_.push_back(std::move(waiting));
    }
  }
  for (size_t i = 0; i < team.size(); ++i) {
    if (!commands[i].generate().empty()) team[i]->stream.send(std::move(commands[i]));
  }
}

bool InferencePool::IsIdle(uint64_t epoch) const {
  const auto found = workers_.find(epoch);
  if (found == workers_.end()) return false;
  const Worker& worker = found->second;
  if (worker.loaded_version != weights_.version()) return !CanLoad(worker);
  return std::ranges::all_of(worker.requests, [](const auto& request) { return request.second == nullptr; });
}

}  // namespace baton
