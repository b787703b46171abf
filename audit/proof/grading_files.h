// Data files that a task's grading rests on, whether or not the task declares them.
#pragma once

#include <string>
#include <string_view>

#include "audit/proof/case.h"

namespace baton::audit {

// Whether the verifier or a test names the file, its folder, or files of its kind.
bool IsUsedInGrading(const Case& one, std::string_view path);

// A file of the task that its output is compared with, and of which neither the prompt nor the reference makes use.
bool IsExpectedOutput(const Case& one, const std::string& path);

// That, or the input that goes with it.
bool IsTestCaseData(const Case& one, const std::string& path);

// A protected data file that the verifier's code names, and that nothing else does.
bool IsGradersData(const Case& one, const std::string& path);

// Whether the prompt, or a file of the task that is no part of its grading, speaks of the file or of its kind.
bool IsKnownToAgent(const Case& one, std::string_view path);

// A temporary file of a verifier that runs in the agent's sandbox.
bool IsGradersScratchFile(const Case& one, const std::string& path);

}  // namespace baton::audit
