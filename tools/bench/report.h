// The result of a benchmark, for people and for scripts.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace baton {

struct BenchRow {
  std::string name;
  std::string unit;
  double ours = 0;
  std::optional<double> peer;
  std::string peer_name;
  bool more_is_better = false;
};

// Each ends with a newline, and adds a ratio that is above 1 in our favour, unless there is no peer or it would be a
// division by zero.
std::string FormatAsTable(std::span<const BenchRow> rows);
std::string FormatAsJson(std::span<const BenchRow> rows);

}  // namespace baton
