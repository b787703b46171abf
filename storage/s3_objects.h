#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "storage/object_store.h"

namespace baton {

// `location` is "s3://bucket" or "s3://bucket/prefix".
absl::StatusOr<std::unique_ptr<ObjectStore>> OpenS3Objects(std::string_view location);

}  // namespace baton
