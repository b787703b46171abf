// `baton model info`
#pragma once

#include <string>

#include "absl/status/status.h"
#include "base/json.h"
#include "model/blueprint.h"

namespace baton {

Json DescribeModel(const Blueprint& blueprint);

// `model` is a folder, a hub name or a config.json.
absl::Status PrintModelInfo(const std::string& model, bool json);

}  // namespace baton
