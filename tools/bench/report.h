// The result of a benchmark, for people and for scripts.
#pragma once

#include <span>
#include <string>

namespace baton {

// A cost, so less is better.
struct BenchRow {
  std::string name;
  std::string unit;
  double ours = 0;
  double peer = 0;
  std::string peer_name;
};

// Each adds the ratio of the peer's cost to ours, and ends with a newline.
std::string FormatAsTable(std::span<const BenchRow> rows);
std::string FormatAsJson(std::span<const BenchRow> rows);

}  // namespace baton
