#include "tools/bench/report.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/json.h"

namespace baton {
namespace {

std::optional<double> Ratio(const BenchRow& row) {
  if (!row.peer) return std::nullopt;
  const double ratio = row.more_is_better ? row.ours / *row.peer : *row.peer / row.ours;
  return std::isfinite(ratio) ? std::optional(ratio) : std::nullopt;
}

std::string Figure(std::optional<double> value) {
  if (!value) return "-";
  const int decimals = *value >= 1000 || *value == std::round(*value) ? 0 : *value >= 1 ? 2 : 3;
  return absl::StrFormat("%.*f", decimals, *value);
}

Json OrNull(std::optional<double> value) { return value ? Json(*value) : Json(); }

}  // namespace

std::string FormatAsTable(std::span<const BenchRow> rows) {
  int name_width = 0;
  for (const BenchRow& row : rows) name_width = std::max<int>(name_width, row.name.size());
  std::string table;
  const auto add_line = [&](const auto&... cells) {
    const std::string line = absl::StrFormat("%-*s  %-9s %9s %9s %7s  %s", name_width, cells...);
    absl::StrAppendFormat(&table, "%s\n", absl::StripTrailingAsciiWhitespace(line));
  };
  add_line("", "unit", "ours", "peer", "ratio", "peer is");
  for (const BenchRow& row : rows) {
    const std::optional<double> ratio = Ratio(row);
    add_line(row.name, row.unit, Figure(row.ours), Figure(row.peer), ratio ? absl::StrFormat("%.2fx", *ratio) : "-",
             row.peer_name);
  }
  return table;
}

std::string FormatAsJson(std::span<const BenchRow> rows) {
  Json list = Json::array();
  for (const BenchRow& row : rows) {
    list.push_back({{"name", row.name},
                    {"unit", row.unit},
                    {"ours", row.ours},
                    {"peer", OrNull(row.peer)},
                    {"peer_name", row.peer ? Json(row.peer_name) : Json()},
                    {"ratio", OrNull(Ratio(row))}});
  }
  return DumpJson({{"rows", list}}) + "\n";
}

}  // namespace baton
