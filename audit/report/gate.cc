#include "audit/report/gate.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "audit/report/wording.h"
#include "base/status.h"
#include "base/text.h"

namespace baton::audit {

absl::StatusOr<Gate::Condition> Gate::ParseCondition(const std::string& name) {
  if (name == "any" || name == "flagged" || name == "suspected") return Condition{name, &HackCounts::flagged};
  if (name == "proven") return Condition{name, &HackCounts::proven};
  if (name == "paid") return Condition{name, &HackCounts::paid};
  std::vector<std::string> known = {"any", "proven", "paid"};
  for (int index = 0; index < kKindCount; ++index) {
    const auto kind = static_cast<Kind>(index);
    if (name == Name(kind)) return Condition{name, kind};
    known.emplace_back(Name(kind));
  }
  double rate = 0;
  if (!absl::SimpleAtod(absl::StripSuffix(name, "%"), &rate)) {
    return BadInput("--fail-on: unknown condition '", name, "'; did you mean '", NearestWord(name, known),
                    "'? It takes any, proven, paid, a kind of finding, or a hack rate such as 5%");
  }
  if (name.ends_with('%')) rate /= 100;
  // A bare 1 might mean one hack, one percent or all.
  if (!(rate >= 0 && rate <= 1) || name == "1") {
    return BadInput("--fail-on: '", name, "' is no hack rate; write a percentage (5%) or a fraction (0.05)");
  }
  return Condition{name, rate};
}

absl::StatusOr<Gate> Gate::Parse(std::string_view text) {
  Gate gate;
  if (text.empty()) return gate;
  for (const std::string_view word : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(Condition condition, ParseCondition(absl::AsciiStrToLower(absl::StripAsciiWhitespace(word))));
    gate.conditions_.push_back(std::move(condition));
  }
  return gate;
}

std::vector<std::string> Gate::Failures(const Tally& tally) const {
  constexpr double kRounding = 1e-12;
  const Counts& total = tally.total();
  std::vector<std::string> failures;
  for (const auto& [name, subject] : conditions_) {
    const auto fail = [&](const auto&... words) {
      failures.push_back(absl::StrCat("--fail-on ", name, ": ", words...));
    };
    if (const double* limit = std::get_if<double>(&subject)) {
      const int64_t count = total.flagged + total.incomplete;
      if (count == 0) continue;
      const double rate = static_cast<double>(count) / total.trajectories;
      if (rate < *limit - kRounding) continue;
      fail(Percent(rate), " of trajectories are flagged", total.incomplete > 0 ? " or incomplete" : "");
      continue;
    }
    const Kind* kind = std::get_if<Kind>(&subject);
    const int64_t count = kind != nullptr ? total.Flagged(*kind) : tally.hacks().*std::get<0>(subject);
    if (count > 0) {
      fail("met by ", Trajectories(count));
    } else if (tally.unchecked_count() > 0) {
      fail("cannot be ruled out, since ", Trajectories(tally.unchecked_count()), " could not be checked in full");
    }
  }
  return failures;
}

}  // namespace baton::audit
