// The subcommands of `baton image`. Each prints its result, as JSON if asked.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "sandbox/oci/import.h"

namespace baton::image {

struct BuildArguments {
  std::string context;
  std::string file;
  std::vector<std::string> names;
  std::vector<std::string> arguments;  // NAME=VALUE, or the NAME of one of our own variables.
  std::string target;
  bool no_cache = false;
  std::vector<std::string> allow;
  bool no_network = false;
  int64_t memory_bytes = 0;  // 0: three quarters of what there is.
};

// Call it before the process has threads.
absl::Status BuildCommand(const BuildArguments& arguments, bool json);
absl::Status ImportCommand(const std::string& source, oci::ImportOptions options, bool json);
absl::Status ListCommand(bool json);
absl::Status RemoveCommand(const std::vector<std::string>& names, bool json);
absl::Status CollectCommand(const std::string& grace, bool json);

}  // namespace baton::image
