// A diagnosis as `baton diagnose` prints it.
#pragma once

#include <string>

#include "base/json.h"
#include "rollout/diagnosis/diagnosis.h"

namespace baton {

Json DiagnosisJson(const RunSummary& summary, const Diagnosis& diagnosis);

// Safe for a terminal.
std::string DiagnosisText(const RunSummary& summary, const Diagnosis& diagnosis);

}  // namespace baton
