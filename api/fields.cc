#include "api/fields.h"

#include <cmath>
#include <limits>

#include "absl/strings/strip.h"
#include "base/status.h"

namespace baton::api {

Field Field::operator[](std::string_view key) const {
  static const Json* const absent = new Json();
  const auto found = value_->find(key);
  return {found == value_->end() ? *absent : *found, absl::StrCat(path_, path_.empty() ? "" : ".", key)};
}

absl::Status Field::Error(std::string_view complaint) const { return BadInput(path_, " ", complaint); }

absl::Status Field::RequireObject() const {
  if (value_->is_object()) return absl::OkStatus();
  return Error(present() ? "must be an object" : "is required");
}

absl::StatusOr<std::string> Field::RequiredString() const {
  if (!present()) return Error("is required");
  return String();
}

absl::StatusOr<std::string> Field::String() const {
  if (!present()) return std::string();
  if (!value_->is_string()) return Error("must be a string");
  return value_->get<std::string>();
}

absl::StatusOr<bool> Field::Bool() const {
  if (!present()) return false;
  if (!value_->is_boolean()) return Error("must be true or false");
  return value_->get<bool>();
}

absl::StatusOr<std::optional<int64_t>> Field::Integer(int64_t least, int64_t most) const {
  if (!present()) return std::nullopt;
  constexpr double kLargestExact = 0x1p53;
  std::optional<int64_t> integer;
  if (value_->is_number_float()) {
    const double number = value_->get<double>();
    if (std::abs(number) <= kLargestExact && number == std::floor(number)) integer = static_cast<int64_t>(number);
  } else if (value_->is_number_unsigned() ? value_->get<uint64_t>() <= uint64_t{std::numeric_limits<int64_t>::max()}
                                          : value_->is_number_integer()) {
    integer = value_->get<int64_t>();
  }
  if (integer && least <= *integer && *integer <= most) return integer;
  return Error(absl::StrCat("must be an integer from ", least, " to ", most));
}

absl::StatusOr<std::optional<double>> Field::Number(double least, double most) const {
  if (!present()) return std::nullopt;
  if (value_->is_number() && least <= value_->get<double>() && value_->get<double>() <= most) {
    return value_->get<double>();
  }
  return Error(absl::StrCat("must be a number from ", least, " to ", most));
}

absl::StatusOr<std::vector<Field>> Field::List(size_t most) const {
  std::vector<Field> items;
  if (!present()) return items;
  if (!value_->is_array()) return Error("must be a list");
  if (value_->size() > most) return Error(absl::StrCat("may have at most ", most, " items"));
  for (const Json& item : *value_) items.push_back({item, absl::StrCat(path_, "[", items.size(), "]")});
  return items;
}

absl::StatusOr<Json> ParseBody(std::string_view body) {
  ASSIGN_OR_RETURN(Json json, WithContext(ParseJson(absl::StripPrefix(body, "\xEF\xBB\xBF")), "the request's body"));
  if (!json.is_object()) return BadInput("the request's body must be a JSON object");
  return json;
}

}  // namespace baton::api
