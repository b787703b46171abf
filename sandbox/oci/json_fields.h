// Reading others' JSON, where a field that is absent, null or of the wrong type counts as empty.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace baton::oci {

inline const Json& Field(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

inline std::string TextField(const Json& object, std::string_view key) {
  const Json& field = Field(object, key);
  return field.is_string() ? field.get<std::string>() : "";
}

inline std::vector<std::string> TextsField(const Json& object, std::string_view key) {
  std::vector<std::string> texts;
  for (const Json& item : Field(object, key)) {
    if (item.is_string()) texts.push_back(item.get<std::string>());
  }
  return texts;
}

}  // namespace baton::oci
