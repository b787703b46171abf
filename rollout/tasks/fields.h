// Reading a record's fields. Null counts as absent, errors name the field, and no text holds a NUL.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace baton {

inline constexpr size_t kMaxIdBytes = 256;

const Json* FindField(const Json& record, std::string_view name);
absl::Status WrongType(std::string_view name, std::string_view wanted, const Json& value);
absl::StatusOr<std::string> TextValue(const Json& value, std::string_view name);
absl::StatusOr<std::string> OptionalText(const Json& record, std::string_view name);
absl::StatusOr<std::string> RequiredText(const Json& record, std::string_view name);           // And not blank.
absl::StatusOr<std::vector<std::string>> TextList(const Json& record, std::string_view name);  // Or a lone string.
absl::StatusOr<std::string> RequiredId(const Json& record, std::string_view name);  // A string or a whole number.
absl::Status RequireField(const Json& record, std::string_view name);

// Refuses a field that is one typing slip away from a known one that the record does not set.
absl::Status CheckSpelling(const Json& record, const std::vector<std::string>& known);

}  // namespace baton
