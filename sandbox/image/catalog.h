// The objects of an image store, other than packs. docs/layers.md has the layout.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/image.pb.h"
#include "proto/layer.pb.h"
#include "storage/object_store.h"

namespace baton::image {

// A process that uses a layer renews its hold well within this time.
inline constexpr absl::Duration kHoldLifetime = absl::Hours(1);

// `name` is normal.
std::string NameKey(const std::string& name);
// Marked when an image or a layer is used.
std::string UseKey(const std::string& digest);
// Marked for as long as a layer is used.
std::string HoldKey(const std::string& digest, const std::string& holder);

absl::StatusOr<proto::ImageName> ReadName(ObjectStore& objects, const std::string& key);
// Of the folder "names", or "cached".
absl::StatusOr<std::vector<proto::ImageName>> ReadNames(ObjectStore& objects, const std::string& folder);
absl::StatusOr<proto::Image> ReadImage(ObjectStore& objects, const std::string& digest);
// For DecodeManifest.
absl::StatusOr<std::string> FetchManifest(ObjectStore& objects, const std::string& digest);
absl::StatusOr<proto::Layer> ReadManifest(ObjectStore& objects, const std::string& digest);

}  // namespace baton::image
