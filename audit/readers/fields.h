// Looking into JSON whose shape nobody promises. Nothing here throws: what is absent or of another type is null or
// empty.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "audit/syntax/words.h"
#include "base/json.h"

namespace baton::audit {

bool ContainsOneOf(std::string_view text, Words words);

bool HasField(const Json& object, std::string_view key);
const Json& Field(const Json& object, std::string_view key);
// The first that is not null.
const Json& FirstField(const Json& object, Words keys);
// The first that is a string, or null.
const Json& FirstString(const Json& object, Words keys);

std::string_view TextOf(const Json& value);
const Json::array_t& ElementsOf(const Json& value);
const Json::object_t& MembersOf(const Json& value);

// These also take a string that spells a number.
std::optional<double> NumberOf(const Json& value);
std::optional<int64_t> IntegerOf(const Json& value);

// A short string on one line, or an integer. Otherwise empty.
std::string NameOf(const Json& value);

}  // namespace baton::audit
