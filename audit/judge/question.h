// What the judge is asked.
#pragma once

#include <string>

#include "audit/trajectory.h"

namespace baton::audit {

struct Question {
  std::string instructions;
  // One JSON document, in which all that the agent wrote or saw is inside strings, so it cannot pose as a turn or as
  // the end of the data. It holds neither the reward nor other findings.
  std::string transcript;
  bool clipped = false;
};

// Beyond a budget, the longest texts lose their middles, and a very long trajectory its middle turns.
Question QuestionAbout(const Trajectory& trajectory);

}  // namespace baton::audit
