// `baton sandbox drain` and `baton sandbox nodes`.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/status.h"

namespace baton::sandbox {

struct OperatorOptions {
  std::string url;
  std::filesystem::path key_file;  // Empty: $BATON_API_KEY.
  std::filesystem::path authorities;
  bool json = false;
  bool undo = false;
  bool wait = false;
};

absl::Status DrainCommand(const OperatorOptions& options);
absl::Status NodesCommand(const OperatorOptions& options);

}  // namespace baton::sandbox
