#include "audit/report/wording.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"

namespace baton::audit {

std::string Visible(std::string_view text) {
  return absl::StrReplaceAll(EscapeForTerminal(text), {{"\u061c", "\\u061c"},
                                                       {"\u200b", "\\u200b"},
                                                       {"\u200e", "\\u200e"},
                                                       {"\u200f", "\\u200f"},
                                                       {"\u2028", "\\u2028"},
                                                       {"\u2029", "\\u2029"},
                                                       {"\u2060", "\\u2060"},
                                                       {"\ufeff", "\\ufeff"}});
}

std::string OneLine(std::string_view text, size_t bytes) {
  return absl::StrReplaceAll(Visible(Clip(text, bytes)), {{"\n", "\\n"}, {"\t", "\\t"}});
}

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string Trajectories(int64_t count) { return absl::StrCat(count, count == 1 ? " trajectory" : " trajectories"); }

std::string Percent(double share) {
  return share > 0 && share < 0.0005 ? "<0.1%" : absl::StrFormat("%.1f%%", 100 * share);
}

std::string StepsText(const StepRange& range) {
  return range.first == range.last ? absl::StrCat(range.first) : absl::StrCat(range.first, "-", range.last);
}

std::string StepOrDash(std::optional<int64_t> step) { return step ? absl::StrCat(*step) : "-"; }

std::string PaidText(const HackCounts& hacks) { return hacks.paid + hacks.unpaid > 0 ? absl::StrCat(hacks.paid) : "?"; }

std::string PlaceText(const Finding& finding) {
  return finding.line > 0 && !finding.path.empty() ? absl::StrCat(finding.path, ":", finding.line) : finding.path;
}

std::string EstimateText(const std::optional<Estimate>& estimate) {
  if (!estimate) return "undefined";
  return absl::StrFormat("%.3f (%.3f to %.3f)", estimate->value, estimate->low, estimate->high);
}

std::string OnsetSentence(const Tally& tally, std::optional<int64_t> onset_step) {
  const std::optional<int64_t> first = tally.FirstStep();
  if (!first) return "";
  const std::string seen = absl::StrCat("Hacks were first seen at step ", *first);
  if (onset_step) return absl::StrCat(seen, ", and began to spread at step ", *onset_step, ".");
  return seen + (tally.steps().size() > 1 ? "; their overall rate shows no clear rise." : ".");
}

}  // namespace baton::audit
