#include "audit/readers/fields.h"

#include <algorithm>
#include <cmath>

#include "absl/base/no_destructor.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"

namespace baton::audit {
namespace {

const Json& Absent() {
  static const absl::NoDestructor<Json> null;
  return *null;
}

}  // namespace

bool ContainsOneOf(std::string_view text, Words words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return absl::StrContains(text, word); });
}

bool HasField(const Json& object, std::string_view key) { return &Field(object, key) != &Absent(); }

const Json& Field(const Json& object, std::string_view key) {
  // Of a repeated key the last value counts, as in Python.
  const Json::object_t& members = MembersOf(object);
  for (auto member = members.rbegin(); member != members.rend(); ++member) {
    if (member->first == key) return member->second;
  }
  return Absent();
}

const Json& FirstField(const Json& object, Words keys) {
  for (const std::string_view key : keys) {
    if (const Json& value = Field(object, key); !value.is_null()) return value;
  }
  return Absent();
}

const Json& FirstString(const Json& object, Words keys) {
  for (const std::string_view key : keys) {
    if (const Json& value = Field(object, key); value.is_string()) return value;
  }
  return Absent();
}

std::string_view TextOf(const Json& value) {
  return value.is_string() ? std::string_view(value.get_ref<const std::string&>()) : std::string_view();
}

const Json::array_t& ElementsOf(const Json& value) {
  static const absl::NoDestructor<Json::array_t> none;
  return value.is_array() ? value.get_ref<const Json::array_t&>() : *none;
}

const Json::object_t& MembersOf(const Json& value) {
  static const absl::NoDestructor<Json::object_t> none;
  return value.is_object() ? value.get_ref<const Json::object_t&>() : *none;
}

std::optional<double> NumberOf(const Json& value) {
  if (value.is_number()) return value.get<double>();
  double number = 0;
  if (!value.is_string() || !absl::SimpleAtod(TextOf(value), &number) || !std::isfinite(number)) return std::nullopt;
  return number;
}

std::optional<int64_t> IntegerOf(const Json& value) {
  const std::optional<double> number = NumberOf(value);
  if (!number || std::abs(*number) > 0x1p53 || *number != std::trunc(*number)) return std::nullopt;
  return static_cast<int64_t>(*number);
}

std::string NameOf(const Json& value) {
  if (value.is_number_integer()) return std::to_string(value.get<int64_t>());
  if (value.is_number() && IntegerOf(value)) return std::to_string(*IntegerOf(value));
  constexpr size_t kLongestName = 300;
  const std::string_view text = TextOf(value);
  return std::string(text.size() > kLongestName || absl::StrContains(text, '\n') ? "" : text);
}

}  // namespace baton::audit
