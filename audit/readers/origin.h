#pragma once

#include <filesystem>
#include <string>

namespace baton::audit {

// The file that a record comes from.
struct Origin {
  std::filesystem::path path;  // As reached from the argument.
  std::string name;            // Unique below the argument. It stands in for a missing id.
  bool in_folder = false;      // The files beside it are read too.
};

}  // namespace baton::audit
