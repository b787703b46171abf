#pragma once

#include <string>

#include "audit/report/overview.h"

namespace baton::audit {

// One file that loads nothing, and reads the same without its script.
std::string HtmlPage(const Overview& overview);

}  // namespace baton::audit
