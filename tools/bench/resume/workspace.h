// The scratch folder and the job that the parts of `baton bench resume` share.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/files.h"

namespace baton {

class Workspace {
 public:
  fs::path Path(const std::string& name) const { return scratch_.path() / name; }

  // An endless asynchronous job in which an episode calls a slow tool a long-tailed number of times. The first call
  // takes some seconds, to teach the quickstart's model to do so.
  absl::StatusOr<fs::path> SlowToolJob();

 private:
  ScratchFolder scratch_;
  bool model_taught_ = false;
};

}  // namespace baton
