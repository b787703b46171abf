// The docker-compose.yaml of a task whose only service is the agent's.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::harbor {

struct MainService {
  std::string image;  // Empty: the Dockerfile's.
  std::string workdir;
  std::map<std::string, std::string> environment;
  bool is_offline = false;
};

// Reads YAML's block style. Whatever else the file asks for is InvalidArgument, with `file`, the line and the key.
absl::StatusOr<MainService> ParseCompose(std::string_view text, std::string_view file);

}  // namespace baton::harbor
