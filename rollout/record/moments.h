// The entries of a run's timeline, for Ledger::Append.
#pragma once

#include <cstdint>
#include <string_view>

#include "proto/ledger.pb.h"

namespace baton {

inline proto::Moment MomentOf(proto::Moment::Kind kind, uint64_t worker_epoch = 0) {
  proto::Moment moment;
  moment.set_kind(kind);
  moment.set_epoch(worker_epoch);
  return moment;
}

inline proto::Moment NoteMoment(proto::Moment::Kind kind, std::string_view note) {
  proto::Moment moment = MomentOf(kind);
  moment.set_note(note);
  return moment;
}

inline proto::Moment StartMoment(int64_t last_active_unix_millis) {
  proto::Moment moment = MomentOf(proto::Moment::STARTED);
  moment.set_last_active_unix_millis(last_active_unix_millis);
  return moment;
}

inline proto::Moment EndMoment(const proto::Progress& progress) {
  proto::Moment moment = NoteMoment(proto::Moment::ENDED, progress.error());
  moment.set_state(progress.state());
  return moment;
}

inline proto::Moment JoinMoment(uint64_t epoch, const proto::JoinRequest& worker) {
  proto::Moment moment = MomentOf(proto::Moment::WORKER_JOINED, epoch);
  *moment.mutable_worker() = worker;
  return moment;
}

inline proto::Moment CheckpointMoment(uint64_t epoch, int64_t updates) {
  proto::Moment moment = MomentOf(proto::Moment::CHECKPOINT, epoch);
  moment.set_updates(updates);
  return moment;
}

inline proto::Moment RewindMoment(uint64_t epoch, int64_t checkpoint_updates, int64_t updates_to_redo) {
  proto::Moment moment = MomentOf(proto::Moment::REWOUND, epoch);
  moment.set_updates(checkpoint_updates);
  moment.set_updates_to_redo(updates_to_redo);
  return moment;
}

}  // namespace baton
