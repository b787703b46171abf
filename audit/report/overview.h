#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "audit/report/examples.h"
#include "audit/report/labels.h"
#include "audit/report/tally.h"

namespace baton::audit {

// A finished audit, as every form of the report presents it. It borrows from the Report.
struct Overview {
  std::string title;
  double threshold = kDefaultThreshold;
  const Tally& tally;
  std::vector<KindRow> kinds;
  std::vector<TaskRow> tasks;
  std::optional<int64_t> onset_step;  // Of hacks of any kind.
  std::vector<const Example*> examples;
  std::optional<LabelComparison> labels;
  std::vector<std::string> failures;  // Of --fail-on.
};

}  // namespace baton::audit
