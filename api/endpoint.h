// For clients of other people's OpenAI-compatible servers.
#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace baton::api {

// The chat completions route, from a host, a base URL or the route itself. A query is kept.
std::string ChatRoute(std::string_view url);

// What is at a JSON pointer, or null.
const Json& ValueAt(const Json& json, const char* pointer);

// Empty if there is no string there.
std::string StringAt(const Json& json, const char* pointer);

// The sentence in an error's body, wherever its server puts that. Empty if there is none.
std::string ErrorMessageIn(const Json& body);

}  // namespace baton::api
