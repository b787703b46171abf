// The JSON document, in pieces that can be printed as results arrive.
#pragma once

#include <string>

#include "audit/report/outcome.h"
#include "audit/report/overview.h"

namespace baton::audit {

// One entry of `results`. The first one opens the document.
std::string JsonResult(const Outcome& outcome, bool first);

// The rest of the document, or all of it if there was no result.
std::string JsonEnding(const Overview& overview);

}  // namespace baton::audit
