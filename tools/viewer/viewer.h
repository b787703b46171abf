// The server behind `baton ui`. It only reads the run. docs/viewer.md describes its routes.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "rollout/record/run_folder.h"

namespace baton::viewer {

// Serves on loopback until it is destroyed.
class Viewer {
 public:
  // Without a `port`, it takes the first free one from 8600 on. 0 is any.
  static absl::StatusOr<std::unique_ptr<Viewer>> Start(const RunFolder& folder, std::optional<int> port);

  virtual ~Viewer() = default;
  virtual int port() const = 0;

  // Admits other users.
  virtual const std::string& key() const = 0;
};

}  // namespace baton::viewer
