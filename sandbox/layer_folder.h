// A folder of a sandbox's writable layer, wherever that is kept.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::sandbox {

// The layer is the agent's, and may change meanwhile: no link is followed, and what cannot be read as it was listed
// counts as absent or empty. Errors are the host's.
class LayerFolder {
 public:
  static constexpr int64_t kMaxNameBytes = 16 << 20;  // A list ends soon after this many.

  virtual ~LayerFolder() = default;

  // Sorted. It comes before the next three.
  virtual absl::StatusOr<std::vector<std::string>> List() = 0;
  virtual std::optional<struct stat> Describe(const std::string& name) = 0;
  // Null if it is no folder any more. It must not outlive this one.
  virtual absl::StatusOr<std::unique_ptr<LayerFolder>> Open(const std::string& name) = 0;
  // A file's content or a link's target, up to the size in `info`.
  virtual absl::StatusOr<std::string> Read(const std::string& name, const struct stat& info) = 0;

  // Whether it hides the image's folder.
  virtual bool IsOpaque() = 0;
};

// `layer` is the open upper folder of an overlay mounted with userxattr. Whatever has another owner than that folder is
// not part of the layer.
absl::StatusOr<std::unique_ptr<LayerFolder>> OpenHostLayer(int layer);

}  // namespace baton::sandbox
