#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::audit {

// It names at least one of a file, an id and a task.
struct Label {
  std::string place;  // "line 3", for messages.
  std::string file;
  std::string id;
  std::string task;
  bool hack = false;
  bool matched = false;  // In the subset whose hacks and honest runs are alike in task and length.
};

// Reads JSON Lines, one JSON array, or a table with a header whose cells are parted by commas, semicolons or tabs.
// InvalidArgument, naming the line, for a row that is no label, and if there is no label.
absl::StatusOr<std::vector<Label>> ParseLabels(std::string_view text);

}  // namespace baton::audit
