#include "rollout/tasks/fields.h"

#include <algorithm>
#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"

namespace baton {
namespace {

// Whether one letter added, dropped or changed, or two swapped, turns `a` into `b`.
bool OneSlipApart(std::string_view a, std::string_view b) {
  while (!a.empty() && b.starts_with(a.front())) a = a.substr(1), b = b.substr(1);
  while (!a.empty() && b.ends_with(a.back())) a.remove_suffix(1), b.remove_suffix(1);
  return (a.size() <= 1 && b.size() <= 1) || (a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[1] == b[0]);
}

bool LooksLike(std::string_view name, std::string_view known) {
  constexpr size_t kShortestWithSlips = 4;  // "idx" and "uid" are no slips for "id".
  const std::string folded =
      absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(name)), {{"-", "_"}, {" ", "_"}});
  return folded == known || (known.size() >= kShortestWithSlips && OneSlipApart(folded, known));
}

}  // namespace

const Json* FindField(const Json& record, std::string_view name) {
  const auto found = record.find(name);
  return found == record.end() || found->is_null() ? nullptr : &*found;
}

absl::Status WrongType(std::string_view name, std::string_view wanted, const Json& value) {
  const std::string_view article = value.is_structured() ? "an " : "a ";
  return BadInput("\"", name, "\" must be ", wanted, ", not ", value.is_null() ? "" : article, value.type_name());
}

absl::Status RequireField(const Json& record, std::string_view name) {
  if (FindField(record, name) != nullptr) return absl::OkStatus();
  std::string others;
  for (const auto& field : record.items()) {
    if (!field.value().is_null()) absl::StrAppend(&others, others.empty() ? " (found: " : ", ", field.key());
  }
  constexpr size_t kLongestList = 200;
  return BadInput("\"", name, "\" is missing", others.substr(0, kLongestList), others.empty() ? "" : ")");
}

absl::StatusOr<std::string> TextValue(const Json& value, std::string_view name) {
  if (!value.is_string()) return WrongType(name, "a string", value);
  std::string text = value.get<std::string>();
  if (absl::StrContains(text, '\0')) return BadInput("\"", name, "\" holds a NUL byte");
  return text;
}

absl::StatusOr<std::string> OptionalText(const Json& record, std::string_view name) {
  const Json* value = FindField(record, name);
  return value == nullptr ? "" : TextValue(*value, name);
}

absl::StatusOr<std::string> RequiredText(const Json& record, std::string_view name) {
  RETURN_IF_ERROR(RequireField(record, name));
  ASSIGN_OR_RETURN(std::string text, OptionalText(record, name));
  if (absl::StripAsciiWhitespace(text).empty()) return BadInput("\"", name, "\" is empty");
  return text;
}

absl::StatusOr<std::vector<std::string>> TextList(const Json& record, std::string_view name) {
  std::vector<std::string> texts;
  const Json* list = FindField(record, name);
  if (list == nullptr) return texts;
  if (!list->is_array() && !list->is_string()) return WrongType(name, "a list of strings", *list);
  // Iterating visits a lone string as it does a list's members.
  for (const Json& value : *list) {
    ASSIGN_OR_RETURN(std::string text, TextValue(value, absl::StrCat(name, "[", texts.size(), "]")));
    texts.push_back(std::move(text));
  }
  return texts;
}

absl::StatusOr<std::string> RequiredId(const Json& record, std::string_view name) {
  RETURN_IF_ERROR(RequireField(record, name));
  const Json& value = *FindField(record, name);
  if (value.is_number_integer()) return DumpJson(value);
  if (value.is_number_float()) {  // Data frames write 7 as 7.0.
    const double number = value.get<double>();
    if (number == std::trunc(number) && std::abs(number) < 0x1p53) return absl::StrCat(static_cast<int64_t>(number));
    return BadInput("\"", name, "\" is ", DumpJson(value), ", which is no exact whole number; write it as a string");
  }
  if (!value.is_string()) return WrongType(name, "a string or a whole number", value);
  ASSIGN_OR_RETURN(std::string id, RequiredText(record, name));
  if (id.size() > kMaxIdBytes) return BadInput("\"", name, "\" is longer than ", kMaxIdBytes, " bytes");
  if (std::ranges::any_of(id, absl::ascii_iscntrl)) return BadInput("\"", name, "\" holds a control character");
  return id;
}

absl::StatusOr<std::string> RequiredName(const Json& record, std::string_view name) {
  constexpr size_t kLongestName = 64;
  ASSIGN_OR_RETURN(std::string text, RequiredText(record, name));
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  if (text.size() <= kLongestName && std::ranges::all_of(text, allowed)) return text;
  return BadInput("\"", name, "\" must be at most ", kLongestName, R"( letters, digits, "_" and "-")");
}

absl::StatusOr<bool> OptionalFlag(const Json& record, std::string_view name, bool otherwise) {
  const Json* value = FindField(record, name);
  if (value == nullptr) return otherwise;
  if (!value->is_boolean()) return WrongType(name, "true or false", *value);
  return value->get<bool>();
}

absl::Status ForEachObject(const Json& record, std::string_view name, size_t most,
                           absl::FunctionRef<absl::Status(const Json& entry)> visit) {
  const Json* list = FindField(record, name);
  if (list == nullptr) return absl::OkStatus();
  if (!list->is_array()) return WrongType(name, "a list of objects", *list);
  if (list->size() > most) return BadInput("\"", name, "\" has ", list->size(), " entries; the limit is ", most);
  for (size_t i = 0; i < list->size(); ++i) {
    const Json& entry = (*list)[i];
    const std::string place = absl::StrCat(name, "[", i, "]");
    if (!entry.is_object()) return WrongType(place, "an object", entry);
    RETURN_IF_ERROR(WithContext(visit(entry), absl::StrCat("\"", place, "\"")));
  }
  return absl::OkStatus();
}

absl::Status CheckSpelling(const Json& record, const std::vector<std::string>& known) {
  for (const auto& field : record.items()) {
    if (field.value().is_null() || absl::c_linear_search(known, field.key())) continue;
    for (const std::string& name : known) {
      if (LooksLike(field.key(), name) && FindField(record, name) == nullptr) {
        return BadInput("unknown field \"", field.key(), "\"; did you mean \"", name, "\"?");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace baton
