// Why a run is not learning, or is slow. docs/viewer.md gives each cause and its rule.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rollout/diagnosis/history.h"
#include "rollout/diagnosis/trend.h"

namespace baton {

struct Cause {
  std::string name;  // Users' scripts depend on these.
  std::string summary;
  std::string evidence;
  std::string advice;
  std::vector<std::string> keys;  // Of the job, the likeliest first.
};

// A share of the time for which the job has run.
struct TimePart {
  std::string name;
  double seconds = 0;
};

struct Diagnosis {
  Trend trend = Trend::kUnknown;
  std::string headline;
  std::vector<Cause> findings;  // One that may explain another comes before it.
  std::vector<TimePart> time;   // The largest first.
  // Every run has one, so it is no finding. Empty until a step or an evaluation has ended.
  std::optional<Cause> bottleneck;
};

Diagnosis Diagnose(const RunHistory& history);

}  // namespace baton
