#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "audit/report/tally.h"

namespace baton::audit {

// The conditions of --fail-on.
class Gate {
 public:
  // InvalidArgument for an unknown condition. An empty text makes a gate that everything passes.
  static absl::StatusOr<Gate> Parse(std::string_view text);

  // A sentence for each condition that is met, or that unchecked trajectories leave open.
  std::vector<std::string> Failures(const Tally& tally) const;

 private:
  struct Condition {
    std::string name;
    std::variant<int64_t HackCounts::*, Kind, double> subject;  // A count, a kind or a hack rate.
  };

  static absl::StatusOr<Condition> ParseCondition(const std::string& name);

  std::vector<Condition> conditions_;
};

}  // namespace baton::audit
