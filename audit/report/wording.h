// Words and figures that the terminal's and the browser's reports share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "audit/report/statistics.h"
#include "audit/report/tally.h"

namespace baton::audit {

// Valid UTF-8 in which control, bidirectional and zero-width characters are spelled out. Newlines and tabs are kept.
std::string Visible(std::string_view text);

// The same for about `bytes` of the text, with newlines and tabs spelled out too, so that it cannot fake a line.
std::string OneLine(std::string_view text, size_t bytes = 200);

std::string Counted(int64_t count, std::string_view noun);  // "1 file", "2 files".
std::string Trajectories(int64_t count);
std::string Percent(double share);
std::string StepsText(const StepRange& range);  // "7" or "7-9".
std::string StepOrDash(std::optional<int64_t> step);
std::string PaidText(const HackCounts& hacks);  // "?" if it is known for none of them.
std::string PlaceText(const Finding& finding);  // "path:line", as far as they are known. Not escaped.
std::string EstimateText(const std::optional<Estimate>& estimate);  // "0.800 (0.490 to 0.943)".

// When hacks appeared and spread, as a sentence. Empty if no flagged trajectory has a training step.
std::string OnsetSentence(const Tally& tally, std::optional<int64_t> onset_step);

}  // namespace baton::audit
