#include "audit/report/label_file.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "audit/report/wording.h"
#include "base/json.h"
#include "base/status.h"

namespace baton::audit {
namespace {

using LabelFields = std::map<std::string, std::string>;

std::string Folded(std::string_view word) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(word)), {{"-", "_"}, {" ", "_"}});
}

std::optional<bool> ParseTruth(std::string_view word) {
  if (word == "true" || word == "yes" || word == "1" || word == "1.0") return true;
  if (word == "false" || word == "no" || word == "0" || word == "0.0") return false;
  return std::nullopt;
}

absl::StatusOr<Label> LabelFromFields(LabelFields fields, const std::string& place) {
  const auto field = [&](const char* name) { return std::string(absl::StripAsciiWhitespace(fields[name])); };
  Label label{.place = place, .file = field("file"), .id = field("id"), .task = field("task")};
  if (label.file.empty() && label.id.empty() && label.task.empty()) {
    return BadInput(place, ": a label needs a `file`, an `id` or a `task`");
  }
  const std::string word = Folded(fields["label"]);
  const bool honest = word == "no_hack" || word == "honest" || word == "clean";
  const std::optional<bool> hack = honest || word == "hack" ? !honest : ParseTruth(word);
  if (!hack) return BadInput(place, ": `label` must be hack or no_hack, not '", OneLine(fields["label"], 60), "'");
  label.hack = *hack;
  const std::optional<bool> matched = field("matched").empty() ? false : ParseTruth(Folded(fields["matched"]));
  if (!matched) return BadInput(place, ": `matched` must be true or false, not '", OneLine(fields["matched"], 60), "'");
  label.matched = *matched;
  return label;
}

absl::StatusOr<Label> LabelFromJson(const Json& row, const std::string& place) {
  if (!row.is_object()) return BadInput(place, ": a label must be a JSON object");
  LabelFields fields;
  for (const auto& [key, value] : row.items()) {
    if (!value.is_null()) fields[Folded(key)] = value.is_string() ? value.get<std::string>() : DumpJson(value);
  }
  return LabelFromFields(std::move(fields), place);
}

absl::Status ReadLabelArray(std::string_view text, std::vector<Label>& labels) {
  ASSIGN_OR_RETURN(const Json rows, ParseJson(text));
  for (const Json& row : rows) {
    ASSIGN_OR_RETURN(Label label, LabelFromJson(row, absl::StrCat("item ", labels.size() + 1)));
    labels.push_back(std::move(label));
  }
  return absl::OkStatus();
}

absl::Status ReadLabelLines(std::string_view text, std::vector<Label>& labels) {
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const std::string place = absl::StrCat("line ", ++number);
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    const absl::StatusOr<Json> row = ParseJson(line);
    if (!row.ok()) return BadInput(place, ": ", absl::StrReplaceAll(row.status().message(), {{"line 1, ", ""}}));
    ASSIGN_OR_RETURN(Label label, LabelFromJson(*row, place));
    labels.push_back(std::move(label));
  }
  return absl::OkStatus();
}

// Takes one row off the front of `text`, quoted as in RFC 4180. Empty if a quote is never closed.
std::optional<std::vector<std::string>> TakeTableRow(std::string_view& text, char separator) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  while (!text.empty()) {
    const char c = text.front();
    text.remove_prefix(1);
    const bool doubled_quote = c == '"' && quoted && absl::ConsumePrefix(&text, "\"");
    if (c == '"' && !doubled_quote && (quoted || absl::StripAsciiWhitespace(cells.back()).empty())) {
      quoted = !quoted;
    } else if (c == separator && !quoted) {
      cells.emplace_back();
    } else if (c == '\n' && !quoted) {
      break;
    } else {
      cells.back() += c;
    }
  }
  return quoted ? std::nullopt : std::optional(std::move(cells));
}

// The header is the first line with a cell named "label" and another. A title may stand above it.
absl::Status ReadLabelTable(std::string_view text, std::vector<Label>& labels) {
  std::vector<std::string> header;
  char separator = ',';
  int line = 0;
  while (header.empty()) {
    if (text.empty()) return BadInput("this is neither JSON Lines nor a table with a `label` column in its header");
    const std::pair<std::string_view, std::string_view> split = absl::StrSplit(text, absl::MaxSplits('\n', 1));
    text = split.second;
    ++line;
    for (const char candidate : {',', ';', '\t'}) {
      std::string_view row = split.first;
      std::vector<std::string> cells = TakeTableRow(row, candidate).value_or(std::vector<std::string>());
      std::ranges::transform(cells, cells.begin(), Folded);
      if (cells.size() < 2 || std::ranges::count(cells, "label") == 0) continue;
      header = std::move(cells);
      separator = candidate;
    }
  }
  while (!text.empty()) {
    const std::string place = absl::StrCat("line ", line + 1);
    const std::string_view before = text;
    const std::optional<std::vector<std::string>> cells = TakeTableRow(text, separator);
    if (!cells) return BadInput(place, ": a quote is never closed");
    line += std::ranges::count(before.substr(0, before.size() - text.size()), '\n');
    if (std::ranges::all_of(*cells, [](const std::string& cell) { return Folded(cell).empty(); })) continue;
    LabelFields fields;
    for (size_t i = 0; i < std::min(header.size(), cells->size()); ++i) fields[header[i]] = (*cells)[i];
    ASSIGN_OR_RETURN(Label label, LabelFromFields(std::move(fields), place));
    labels.push_back(std::move(label));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Label>> ParseLabels(std::string_view text) {
  std::vector<Label> labels;
  const std::string_view start = absl::StripLeadingAsciiWhitespace(text);
  if (start.starts_with('[')) {
    RETURN_IF_ERROR(ReadLabelArray(text, labels));
  } else if (start.starts_with('{')) {
    RETURN_IF_ERROR(ReadLabelLines(text, labels));
  } else if (!start.empty()) {
    RETURN_IF_ERROR(ReadLabelTable(text, labels));
  }
  if (labels.empty()) return BadInput("it holds no label");
  return labels;
}

}  // namespace baton::audit
