// What lies under a sandbox's writable layer.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/image.pb.h"
#include "proto/sandbox.pb.h"
#include "sandbox/platform.h"

namespace baton::sandbox {

inline constexpr std::string_view kBaseImage = "baton/base";
inline constexpr int kMaxLayers = 128;

// `name` is as in proto::SandboxSpec, and `base_image` the folder of kBaseImage. InvalidArgument if there is none.
absl::StatusOr<proto::Image> FindImage(image::Store& store, const std::filesystem::path& base_image,
                                       const std::string& name);

// The spec's image and layers as one image. InvalidArgument if one of them does not exist.
absl::StatusOr<proto::Image> FindRoot(const Platform& platform, const proto::SandboxSpec& spec);

// Stores `image` with a sandbox's writable layer on top, and returns its id. See proto::SnapshotRequest for `name`.
absl::StatusOr<std::string> StoreSnapshot(image::Store& store, proto::Image image, const std::string& name,
                                          absl::FunctionRef<absl::StatusOr<std::string>()> store_writable_layer);

// An image's layers, kept available. Failures are Internal. Not thread-safe.
class Root {
 public:
  Root() = default;
  static absl::StatusOr<Root> Acquire(const Platform& platform, const proto::Image& image);

  const std::vector<std::filesystem::path>& folders() const { return folders_; }
  // For each of those, the layer as the image names it.
  const std::vector<std::string>& names() const { return names_; }

  // An error if a read of a layer may have failed since the last call.
  absl::Status CheckReads();
  absl::Status CheckReadsSince(absl::Time since) const;  // Thread-safe.

  // When that was, for a later node.
  absl::Time checked() const { return checked_; }
  void DistrustSince(absl::Time checked);

 private:
  std::vector<std::filesystem::path> folders_;
  std::vector<std::string> names_;
  std::vector<std::shared_ptr<const image::Layer>> layers_;
  absl::Time checked_;
};

}  // namespace baton::sandbox
