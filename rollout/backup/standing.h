// How far a run's backup has come, as the run's folder tells it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/json.h"
#include "proto/job.pb.h"
#include "rollout/record/run_folder.h"

namespace baton::backup {

struct Standing {
  std::string location;
  std::string name;         // Empty until a round has begun.
  int64_t unix_millis = 0;  // It holds every commit that was made before then. 0 if it holds nothing.
  bool is_current = false;  // It holds the ledger's last commit.
  std::string error;        // Of the last round, if that failed.
};

// Nothing for a job without a backup. It does not ask the store.
std::optional<Standing> ReadStanding(const RunFolder& folder, const proto::Job& job);

Json ToJson(const Standing& standing);

// Whole lines. For a run that is not `live` and whose backup is behind, they give the remedy.
std::string ToText(const Standing& standing, const RunFolder& folder, bool live);

}  // namespace baton::backup
