// Numbers, bytes and errors between ranks. These are collective calls too, on the CPU.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "model/ranks/collectives.h"

namespace baton {

std::vector<double> SumOverRanks(Collectives& ranks, std::vector<double> values);

// Returns the `value` of the rank `from`.
int64_t ShareNumber(Collectives& ranks, int64_t value, int from = 0);

// Returns the `message` of the rank `from`. The others give none.
std::string Announce(Collectives& ranks, std::string message = {}, int from = 0);

// Waits for all ranks, and returns the error of the first that has one. Null `ranks` are this process alone.
absl::Status Agree(Collectives* ranks, const absl::Status& own);

// For ranks other than 0: repeats each of `answers`, on a thread of its own, and returns the first error or exception.
// The other threads run on, so the process must then end without destroying what they use.
absl::Status RepeatUntilFailure(const std::vector<std::function<absl::Status()>>& answers);

}  // namespace baton
