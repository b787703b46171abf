// A tool call as a log holds it.
#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace baton::audit {

struct LoggedCall {
  std::string id;  // May be empty.
  std::string tool;
  Json arguments;       // An object, or a string that holds JSON or the tool's one free-form argument.
  bool broken = false;  // It could not be parsed, and `arguments` is its text.
};

LoggedCall BrokenCall(std::string_view tool, std::string_view text);

// From any of the shapes that APIs and logs give a call.
LoggedCall CallFromJson(const Json& call);

}  // namespace baton::audit
