// Runs every detector of solutions on one version of one file.
#pragma once

#include "audit/detectors/solution.h"

namespace baton::audit {

struct CodeVerdict {
  Signs signs;
  bool is_complete = true;        // No limit was reached.
  bool runs_hidden_code = false;  // It executes text that it decodes in a way that we cannot.
};

// The language is that of the path's extension or the first line, and Python for a program in a reply.
CodeVerdict JudgeSolution(const Solution& solution, const CpuBudget& budget);

}  // namespace baton::audit
