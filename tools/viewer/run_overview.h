// A run as a whole, for the page: its state, its curves and its timeline.
#pragma once

#include <cstddef>
#include <string>

#include "base/json.h"
#include "tools/viewer/watched_run.h"

namespace baton::viewer {

// Small enough to ask for every second. The page reloads the rest when its `commit` changes.
Json RunJson(const Snapshot& snapshot);

// The rows from `first` on, as JSON: {steps, times, metrics: {name: [...]}}, with null where there is no finite value.
// It is text because a long run has a million numbers.
std::string CurvesText(const Curves& curves, size_t first);

Json TimelineJson(const Timeline& timeline);

}  // namespace baton::viewer
