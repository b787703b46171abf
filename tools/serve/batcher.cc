#include "tools/serve/batcher.h"

#include <utility>

#include "base/status.h"

namespace baton {

Batcher::Ticket::~Ticket() {
  for (size_t index = 0; index < count_; ++index) Cancel(index);
}

std::vector<proto::GenerateChunk> Batcher::Ticket::Next(const std::stop_token& stop) {
  std::unique_lock lock(batcher_.mutex_);
  arrived_.wait(lock, stop, [&] { return !chunks_.empty(); });
  if (stop.stop_requested()) return {};
  return std::exchange(chunks_, {});
}

void Batcher::Ticket::Cancel(size_t index) {
  const std::scoped_lock lock(batcher_.mutex_);
  if (batcher_.owners_.erase(first_id_ + index) > 0) batcher_.to_cancel_.push_back(first_id_ + index);
}

absl::StatusOr<std::unique_ptr<Batcher::Ticket>> Batcher::Submit(std::vector<proto::GenerateRequest> requests) {
  const std::scoped_lock lock(mutex_);
  if (owners_.size() + requests.size() > kMaxSequences) {
    return absl::ResourceExhaustedError(absl::StrCat("the server has ", owners_.size(), " sequences in hand already"));
  }
  auto ticket = std::make_unique<Ticket>(*this, next_id_, requests.size());
  for (proto::GenerateRequest& request : requests) {
    request.set_id(next_id_++);
    owners_[request.id()] = ticket.get();
    to_add_.push_back(std::move(request));
  }
  has_work_.notify_one();
  return ticket;
}

absl::Status Batcher::Run(Engine& engine) {
  while (true) {
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, [&] { return !engine.idle() || !to_add_.empty(); });
    const std::vector<proto::GenerateRequest> added = std::exchange(to_add_, {});
    const std::vector<uint64_t> cancelled = std::exchange(to_cancel_, {});
    lock.unlock();
    for (const proto::GenerateRequest& request : added) engine.Add(request);
    for (const uint64_t id : cancelled) engine.Cancel(id);
    ASSIGN_OR_RETURN(proto::InferenceReport report, engine.Step());

    lock.lock();
    for (proto::GenerateChunk& chunk : *report.mutable_chunks()) {
      const auto owner = owners_.find(chunk.request_id());
      if (owner == owners_.end()) continue;
      Ticket& ticket = *owner->second;
      if (chunk.finish() != proto::GenerateChunk::NOT_FINISHED) owners_.erase(owner);
      chunk.set_request_id(chunk.request_id() - ticket.first_id_);
      ticket.chunks_.push_back(std::move(chunk));
      ticket.arrived_.notify_one();
    }
  }
}

size_t Batcher::sequences() const {
  const std::scoped_lock lock(mutex_);
  return owners_.size();
}

}  // namespace baton
