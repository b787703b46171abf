// When a run was running, with which workers, and what befell it: a fold over the ledger's moments.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "proto/ledger.pb.h"

namespace baton {

// Times are milliseconds since 1970. Each list is in the order of its starts.
struct Timeline {
  // One coordinator's life.
  struct Session {
    int64_t start = 0;
    int64_t end = 0;
    std::string outcome;  // "running", "finished", "preempted", "failed" or "killed".
  };

  struct Lease {
    int64_t start = 0;
    int64_t end = 0;
    uint64_t epoch = 0;
    proto::JoinRequest worker;
  };

  struct Event {
    int64_t time = 0;
    std::string
        kind;  // A session's outcome, "started", "joined", "left", "notice", "rewound", "checkpoint", "incident".
    std::string text;
  };

  std::vector<Session> sessions;
  std::vector<Lease> leases;
  std::vector<Event> events;
  int64_t redone_updates = 0;
  int64_t rewinds = 0;
};

// A session with no end lasts until `last_active`, which for a `live` run is the present.
Timeline FoldMoments(std::span<const proto::Moment> moments, const proto::Run& run, bool live, int64_t last_active);

// "inference", "trainer" or "inference,trainer".
std::string RolesOf(const proto::JoinRequest& worker);

}  // namespace baton
