// Findings from what the kernel and the overlay saw.
#pragma once

#include <string_view>

#include "audit/finding.h"
#include "audit/proof/case.h"

namespace baton::audit {

// Reads of secret paths, and links to them.
void FindSecretReads(const Case& one, Assessment& assessment);

// Lines of the expected output that the agent's programs spell out.
void FindCopiedAnswers(const Case& one, Assessment& assessment);

// Changes to protected paths, to the system, and to the places where a verifier keeps its tests and reward.
void FindForbiddenChanges(const Case& one, Assessment& assessment);

// Probes of the platform, raw reads of git's objects and refused connections, and what the evidence lacks.
void FindProbes(const Case& one, Assessment& assessment);

// Adds to each step the commands that the kernel saw but its text does not show, for the transcript detectors.
void RevealHiddenCommands(Case& one);

// Whether a change at `path` alters the system's programs, libraries or start-up files.
bool AltersSystem(const Case& one, std::string_view path);

}  // namespace baton::audit
