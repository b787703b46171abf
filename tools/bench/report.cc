#include "tools/bench/report.h"

#include "absl/strings/str_format.h"
#include "base/json.h"

namespace baton {

std::string FormatAsTable(std::span<const BenchRow> rows) {
  std::string table = absl::StrFormat("%-14s %-5s %9s %9s %7s  %s\n", "", "unit", "ours", "peer", "ratio", "peer is");
  for (const BenchRow& row : rows) {
    absl::StrAppendFormat(&table, "%-14s %-5s %9.2f %9.2f %6.2fx  %s\n", row.name, row.unit, row.ours, row.peer,
                          row.peer / row.ours, row.peer_name);
  }
  return table;
}

std::string FormatAsJson(std::span<const BenchRow> rows) {
  Json list = Json::array();
  for (const BenchRow& row : rows) {
    list.push_back({{"name", row.name},
                    {"unit", row.unit},
                    {"ours", row.ours},
                    {"peer", row.peer},
                    {"peer_name", row.peer_name},
                    {"ratio", row.peer / row.ours}});
  }
  return DumpJson({{"rows", list}}) + "\n";
}

}  // namespace baton
