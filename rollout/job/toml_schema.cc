#include "rollout/job/toml_schema.h"

#include <algorithm>
#include <charconv>
#include <sstream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "base/toml.h"
#include "proto/job.pb.h"

namespace baton {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using Table = google::protobuf::Message;

constexpr double kDefaultMax = 1e9;

std::string Dotted(std::string_view table, std::string_view key) {
  return table.empty() ? std::string(key) : absl::StrCat(table, ".", key);
}

void ListKeys(const Descriptor& table, const std::string& name, std::vector<std::string>& keys) {
  for (int i = 0; i < table.field_count(); ++i) {
    keys.push_back(Dotted(name, table.field(i)->name()));
    if (const Descriptor* inner = table.field(i)->message_type()) ListKeys(*inner, std::string(keys.back()), keys);
  }
}

// A key that is spelled right but stands in the wrong table is nearer than any misspelling.
std::string NearestKey(const Descriptor& root, const Descriptor& table, const std::string& name, std::string_view key) {
  std::vector<std::string> everywhere;
  ListKeys(root, "", everywhere);
  const std::string ending = absl::StrCat(".", key);
  std::erase_if(everywhere, [&](const std::string& other) { return other != key && !other.ends_with(ending); });
  if (!everywhere.empty()) return everywhere.back();
  std::vector<std::string> siblings(table.field_count());
  for (int i = 0; i < table.field_count(); ++i) siblings[i] = table.field(i)->name();
  return Dotted(name, NearestWord(key, siblings));
}

absl::Status SetNumber(const toml::node& node, const FieldDescriptor& field, Table& table) {
  const bool whole = field.cpp_type() != FieldDescriptor::CPPTYPE_DOUBLE;
  if (whole ? !node.is_integer() : !node.is_number()) return BadInput("must be a ", whole ? "whole " : "", "number");
  const double value = node.is_integer() ? static_cast<double>(**node.as_integer()) : **node.as_floating_point();
  const double min = field.options().GetExtension(proto::min);
  const double max = field.options().HasExtension(proto::max) ? field.options().GetExtension(proto::max) : kDefaultMax;
  if (!(value >= min)) return BadInput("must be at least ", min, ", not ", value);
  if (value > max) return BadInput("must be at most ", max, ", not ", value);
  if (!whole) {
    table.GetReflection()->SetDouble(&table, &field, value);
  } else if (field.cpp_type() == FieldDescriptor::CPPTYPE_INT32) {
    table.GetReflection()->SetInt32(&table, &field, static_cast<int32_t>(value));
  } else {
    table.GetReflection()->SetInt64(&table, &field, **node.as_integer());
  }
  return absl::OkStatus();
}

bool IsUrl(std::string_view text) {
  const size_t scheme_end = text.find("://");
  return scheme_end != text.npos && std::ranges::all_of(text.substr(0, scheme_end), absl::ascii_isalnum);
}

absl::Status SetString(std::string value, const FieldDescriptor& field, const fs::path& folder, Table& table) {
  if (value.find('\0') != std::string::npos) return BadInput("must not hold a NUL character");
  if (field.options().HasExtension(proto::one_of)) {
    const std::vector<std::string> choices = absl::StrSplit(field.options().GetExtension(proto::one_of), ' ');
    if (std::ranges::find(choices, value) == choices.end()) {
      return BadInput("must be \"", absl::StrJoin(choices, "\" or \""), "\", not \"", value, "\"");
    }
  }
  if (field.options().GetExtension(proto::is_path) && !value.empty() && !IsUrl(value)) {
    value = ResolveUserPath(value, folder);
  }
  table.GetReflection()->SetString(&table, &field, std::move(value));
  return absl::OkStatus();
}

absl::Status SetValue(const toml::node& node, const FieldDescriptor& field, const fs::path& folder, Table& table) {
  const auto& reflection = *table.GetReflection();
  if (field.is_repeated()) {
    const toml::array* list = node.as_array();
    if (list == nullptr || !(list->empty() || list->is_homogeneous<std::string>())) {
      return BadInput("must be a list of strings");
    }
    reflection.ClearField(&table, &field);
    for (const toml::node& item : *list) reflection.AddString(&table, &field, **item.as_string());
  } else if (field.cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
    if (!node.is_boolean()) return BadInput("must be true or false");
    reflection.SetBool(&table, &field, **node.as_boolean());
  } else if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    if (!node.is_string()) return BadInput("must be a string");
    return SetString(**node.as_string(), field, folder, table);
  } else {
    return SetNumber(node, field, table);
  }
  return absl::OkStatus();
}

class Merger {
 public:
  // Errors are placed at `source`, with a line if `has_lines`.
  Merger(const Descriptor& root, std::string source, bool has_lines, fs::path folder)
      : root_(root), source_(std::move(source)), has_lines_(has_lines), folder_(std::move(folder)) {}

  absl::StatusOr<const FieldDescriptor*> Find(const Table& table, const std::string& name, std::string_view key,
                                              int line) const {
    if (const FieldDescriptor* field = table.GetDescriptor()->FindFieldByName(key)) return field;
    return Error(line, absl::StrCat("unknown key \"", Dotted(name, key), "\"; did you mean \"",
                                    NearestKey(root_, *table.GetDescriptor(), name, key), "\"?"));
  }

  absl::Status MergeTable(const toml::table& from, const std::string& name, Table& table) const {
    for (const auto& [key, node] : from) {
      ASSIGN_OR_RETURN(const FieldDescriptor* field, Find(table, name, key.str(), key.source().begin.line));
      RETURN_IF_ERROR(MergeField(node, *field, Dotted(name, key.str()), table));
    }
    return absl::OkStatus();
  }

  absl::Status MergeField(const toml::node& node, const FieldDescriptor& field, const std::string& name,
                          Table& table) const {
    const int line = node.source().begin.line;
    const auto& reflection = *table.GetReflection();
    if (field.message_type() == nullptr) {
      const absl::Status status = SetValue(node, field, folder_, table);
      return status.ok() ? status : Error(line, absl::StrCat(name, " ", status.message()));
    }
    if (!field.is_repeated()) {
      if (!node.is_table()) return Error(line, absl::StrCat(name, " must be a table, written [", name, "]"));
      return MergeTable(*node.as_table(), name, *reflection.MutableMessage(&table, &field));
    }
    if (!node.is_array() || !(node.as_array()->empty() || node.is_array_of_tables())) {
      return Error(line, absl::StrCat(name, " must be an array of tables, each written [[", name, "]]"));
    }
    reflection.ClearField(&table, &field);
    for (const toml::node& item : *node.as_array()) {
      RETURN_IF_ERROR(MergeTable(*item.as_table(), name, *reflection.AddMessage(&table, &field)));
    }
    return absl::OkStatus();
  }

  absl::Status Error(int line, std::string_view cause) const {
    return has_lines_ ? BadInput(source_, ": line ", line, ": ", cause) : BadInput(source_, ": ", cause);
  }

 private:
  const Descriptor& root_;
  std::string source_;
  bool has_lines_;
  fs::path folder_;
};

// The element of an array of tables that an override means, or a new one at its end.
absl::StatusOr<Table*> Element(Table& table, const FieldDescriptor& field, std::optional<int> index) {
  const int size = table.GetReflection()->FieldSize(table, &field);
  if (!index && size > 1) return BadInput("there are ", size, " tables; write ", field.name(), ".0 for the first");
  const int wanted = index.value_or(0);
  if (wanted < 0 || wanted > size) return BadInput(field.name(), " has ", size, " tables, numbered from 0");
  return wanted == size ? table.GetReflection()->AddMessage(&table, &field)
                        : table.GetReflection()->MutableRepeatedMessage(&table, &field, wanted);
}

std::string Quoted(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return out.str();
}

std::string FormatValue(const Table& table, const FieldDescriptor& field) {
  const auto& reflection = *table.GetReflection();
  if (field.is_repeated()) {
    std::vector<std::string> items(reflection.FieldSize(table, &field));
    for (size_t i = 0; i < items.size(); ++i) items[i] = Quoted(reflection.GetRepeatedString(table, &field, i));
    return absl::StrCat("[", absl::StrJoin(items, ", "), "]");
  }
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection.GetBool(table, &field) ? "true" : "false";
    case FieldDescriptor::CPPTYPE_INT32:
      return absl::StrCat(reflection.GetInt32(table, &field));
    case FieldDescriptor::CPPTYPE_INT64:
      return absl::StrCat(reflection.GetInt64(table, &field));
    case FieldDescriptor::CPPTYPE_DOUBLE: {
      char digits[32];
      return {digits, std::to_chars(digits, std::end(digits), reflection.GetDouble(table, &field)).ptr};
    }
    default:
      return Quoted(reflection.GetString(table, &field));
  }
}

void AppendTable(const Table& table, const std::string& name, std::string& text) {
  const auto& reflection = *table.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(table, &fields);
  std::ranges::stable_partition(fields, [](const FieldDescriptor* field) { return field->message_type() == nullptr; });
  for (const FieldDescriptor* field : fields) {
    const std::string inner = Dotted(name, field->name());
    if (field->message_type() == nullptr) {
      absl::StrAppend(&text, field->name(), " = ", FormatValue(table, *field), "\n");
    } else if (!field->is_repeated()) {
      absl::StrAppend(&text, "\n[", inner, "]\n");
      AppendTable(reflection.GetMessage(table, field), inner, text);
    } else {
      for (int i = 0; i < reflection.FieldSize(table, field); ++i) {
        absl::StrAppend(&text, "\n[[", inner, "]]\n");
        AppendTable(reflection.GetRepeatedMessage(table, field, i), inner, text);
      }
    }
  }
}

absl::StatusOr<toml::table> Parse(std::string_view text, const Merger& merger) {
  return ParseToml(text, [&](int line, std::string_view cause) { return merger.Error(line, cause); });
}

}  // namespace

absl::Status MergeToml(std::string_view text, const std::string& source, const fs::path& folder, Table& message) {
  const Merger merger(*message.GetDescriptor(), source, /*has_lines=*/true, folder);
  ASSIGN_OR_RETURN(const toml::table document, Parse(text, merger));
  return merger.MergeTable(document, "", message);
}

absl::Status ApplyOverride(std::string_view assignment, const fs::path& folder, Table& message) {
  const std::string source = absl::StrCat("--set ", assignment);
  const Merger merger(*message.GetDescriptor(), source, /*has_lines=*/false, folder);
  const size_t equals = assignment.find('=');
  if (equals == std::string_view::npos) return merger.Error(0, "write it as table.key=value");
  const std::vector<std::string> keys = absl::StrSplit(absl::StripAsciiWhitespace(assignment.substr(0, equals)), '.');
  const std::string value(absl::StripAsciiWhitespace(assignment.substr(equals + 1)));

  Table* table = &message;
  std::string name;
  for (size_t i = 0;; ++i) {
    ASSIGN_OR_RETURN(const FieldDescriptor* field, merger.Find(*table, name, keys[i], 0));
    name = Dotted(name, keys[i]);
    if (i + 1 == keys.size()) {
      const absl::StatusOr<toml::table> parsed = Parse("value = " + value, merger);
      const toml::node* node = parsed.ok() && parsed->size() == 1 ? parsed->get("value") : nullptr;
      const bool wants_string = field->cpp_type() == FieldDescriptor::CPPTYPE_STRING && !field->is_repeated();
      const toml::value<std::string> bare(value);
      return merger.MergeField(node == nullptr || (wants_string && !node->is_string()) ? bare : *node, *field, name,
                               *table);
    }
    if (field->message_type() == nullptr) return merger.Error(0, name + " is not a table");
    if (!field->is_repeated()) {
      table = table->GetReflection()->MutableMessage(table, field);
      continue;
    }
    std::optional<int> index;
    if (int number = 0; i + 2 < keys.size() && absl::SimpleAtoi(keys[i + 1], &number)) {
      index = number;
      ++i;
    }
    ASSIGN_OR_RETURN(table, WithContext(Element(*table, *field, index), source));
  }
}

void FillDefaults(Table& message) {
  const auto& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->is_repeated() || field->options().GetExtension(proto::may_be_unset)) continue;
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        FillDefaults(*reflection.MutableMessage(&message, field));
        break;
      case FieldDescriptor::CPPTYPE_BOOL:
        reflection.SetBool(&message, field, reflection.GetBool(message, field));
        break;
      case FieldDescriptor::CPPTYPE_INT32:
        reflection.SetInt32(&message, field, reflection.GetInt32(message, field));
        break;
      case FieldDescriptor::CPPTYPE_INT64:
        reflection.SetInt64(&message, field, reflection.GetInt64(message, field));
        break;
      case FieldDescriptor::CPPTYPE_DOUBLE:
        reflection.SetDouble(&message, field, reflection.GetDouble(message, field));
        break;
      default:
        if (field->has_default_value()) reflection.SetString(&message, field, reflection.GetString(message, field));
    }
  }
}

std::string FormatToml(const Table& message) {
  std::string text;
  AppendTable(message, "", text);
  return text;
}

}  // namespace baton
