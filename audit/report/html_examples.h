#pragma once

#include "audit/report/html.h"
#include "audit/report/overview.h"

namespace baton::audit {

// Each finding of the examples beside what shows it. That of `overview.examples[N]` has the id "example-N".
Html ExamplesSection(const Overview& overview);

}  // namespace baton::audit
