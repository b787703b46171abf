#include "rollout/diagnosis/timeline.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "rollout/job/job.h"

namespace baton {
namespace {

class TimelineFold {
 public:
  explicit TimelineFold(const proto::Run& run) : run_(run) {}

  void Add(const proto::Moment& moment) {
    if (moment.kind() == proto::Moment::STARTED) Cut(moment.last_active_unix_millis());
    // A run may move to a machine whose clock is behind.
    now_ = std::max(now_, moment.unix_millis());
    switch (moment.kind()) {
      case proto::Moment::STARTED:
        Note("started", timeline_.sessions.empty() ? "The job started" : "The job resumed");
        timeline_.sessions.push_back({.start = now_});
        is_open_ = true;
        return;
      case proto::Moment::ENDED:
        return OnEnded(moment);
      case proto::Moment::WORKER_JOINED:
        held_[moment.epoch()] = timeline_.leases.size();
        timeline_.leases.push_back({.start = now_, .end = now_, .epoch = moment.epoch(), .worker = moment.worker()});
        return Note("joined", absl::StrCat(Named(moment.worker()), " joined as ", RolesOf(moment.worker())));
      case proto::Moment::WORKER_LEFT:
        return OnLeft(moment.epoch());
      case proto::Moment::NOTICE:
        return Note("notice", moment.note());
      case proto::Moment::REWOUND:
        ++timeline_.rewinds;
        timeline_.redone_updates += moment.updates_to_redo();
        return Note("rewound",
                    absl::StrCat("The trainer went back to ", Place(moment.updates()), ", and redoes ",
                                 moment.updates_to_redo(), moment.updates_to_redo() == 1 ? " step" : " steps"));
      case proto::Moment::CHECKPOINT:
        return Note("checkpoint", "A checkpoint of " + Place(moment.updates()));
      default:
        return Note("incident", moment.note());
    }
  }

  Timeline Finish(bool live, int64_t last_active) && {
    if (live) {
      now_ = std::max(now_, last_active);
      Close("running");
    }
    Cut(last_active);
    return std::move(timeline_);
  }

 private:
  static std::string Named(const proto::JoinRequest& worker) {
    return absl::StrCat("Worker ", worker.pid(), " on ", worker.host());
  }

  std::string Place(int64_t updates) const {
    if (updates == 0) return "the first weights";
    if (updates <= WarmStartSteps(run_)) return absl::StrCat("warm-start step ", updates);
    return absl::StrCat("step ", StepAt(run_, updates));
  }

  void Note(std::string kind, std::string text) {
    timeline_.events.push_back({now_, std::move(kind), std::move(text)});
  }

  void OnEnded(const proto::Moment& moment) {
    const std::string outcome = absl::AsciiStrToLower(proto::Progress::State_Name(moment.state()));
    Close(outcome);
    Note(outcome, absl::StrCat("The job ", moment.state() == proto::Progress::PREEMPTED ? "was " : "", outcome,
                               moment.note().empty() ? "" : ": ", moment.note()));
  }

  void OnLeft(uint64_t epoch) {
    const auto lease = held_.extract(epoch);
    if (lease.empty()) return;
    timeline_.leases[lease.mapped()].end = now_;
    Note("left", Named(timeline_.leases[lease.mapped()].worker) + " left");
  }

  void Cut(int64_t last_active) {
    if (!is_open_) return;
    now_ = std::max(now_, last_active);
    Close("killed");
    Note("killed", "The coordinator was killed, or its machine stopped, after this");
  }

  void Close(const std::string& outcome) {
    for (const auto& [epoch, index] : std::exchange(held_, {})) timeline_.leases[index].end = now_;
    if (!std::exchange(is_open_, false)) return;
    timeline_.sessions.back().end = now_;
    timeline_.sessions.back().outcome = outcome;
  }

  const proto::Run& run_;
  Timeline timeline_;
  std::map<uint64_t, size_t> held_;  // From an epoch to its index in the leases.
  int64_t now_ = 0;
  bool is_open_ = false;
};

}  // namespace

Timeline FoldMoments(std::span<const proto::Moment> moments, const proto::Run& run, bool live, int64_t last_active) {
  TimelineFold fold(run);
  for (const proto::Moment& moment : moments) fold.Add(moment);
  return std::move(fold).Finish(live, last_active);
}

std::string RolesOf(const proto::JoinRequest& worker) {
  return !worker.trainer() ? "inference" : worker.inference() ? "inference,trainer" : "trainer";
}

}  // namespace baton
