#pragma once

#include <string>
#include <string_view>

#include "audit/report/overview.h"

namespace baton::audit {

// About a screenful. `html_file` is the page that was written, if any.
std::string TerminalReport(const Overview& overview, std::string_view html_file);

}  // namespace baton::audit
