// The page's figures, as inline SVG.
#pragma once

#include "audit/report/html.h"
#include "audit/report/overview.h"

namespace baton::audit {

// A kind's name in its colour. The commonest kinds have one each.
Html KindTag(const Overview& overview, Kind kind);

// The hack rate over training steps, overall and by kind, and the mean reward. Empty with fewer than two steps.
Html StepCharts(const Overview& overview);

// One kind's rate over the steps, on a scale that all kinds share. There must be two steps.
Html Sparkline(const Overview& overview, Kind kind);

Html ShareBar(double share);

}  // namespace baton::audit
