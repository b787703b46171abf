#pragma once

#include <cmath>
#include <map>
#include <string>

#include "base/json.h"
#include "google/protobuf/map.h"

namespace baton {

// Adds `metrics` to `object` in the order of their names. Counts are written as integers.
inline void AddMetrics(const google::protobuf::Map<std::string, double>& metrics, const std::string& prefix,
                       Json& object) {
  for (const auto& [name, value] : std::map<std::string, double>(metrics.begin(), metrics.end())) {
    const bool whole = value == std::trunc(value) && std::abs(value) < 1e15;
    object[prefix + name] = whole ? Json(static_cast<int64_t>(value)) : Json(value);
  }
}

}  // namespace baton
