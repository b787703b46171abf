// Reading a record's fields. Null counts as absent, errors name the field, and no text holds a NUL.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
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
// At most 64 letters, digits, "_" and "-".
absl::StatusOr<std::string> RequiredName(const Json& record, std::string_view name);
absl::StatusOr<bool> OptionalFlag(const Json& record, std::string_view name, bool otherwise);
absl::Status RequireField(const Json& record, std::string_view name);

// Visits a list of at most `most` objects, if there is one. The visitor's errors get the entry's place.
absl::Status ForEachObject(const Json& record, std::string_view name, size_t most,
                           absl::FunctionRef<absl::Status(const Json& entry)> visit);

// Refuses a field that is one typing slip away from a known one that the record does not set.
absl::Status CheckSpelling(const Json& record, const std::vector<std::string>& known);

}  // namespace baton
