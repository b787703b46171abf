#include "storage/object_store.h"

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "storage/folder_objects.h"
#include "storage/s3_objects.h"

namespace baton {

absl::StatusOr<std::unique_ptr<ObjectStore>> ObjectStore::Open(const std::string& location) {
  if (location.starts_with("s3://")) return OpenS3Objects(location);
  if (location.empty() || location.find("://") != std::string::npos)
    return BadInput("the store \"", location, "\" is neither a folder nor s3://BUCKET/PREFIX");
  return OpenFolderObjects(location);
}

absl::StatusOr<absl::Duration> StorePatience() {
  const char* text = std::getenv("BATON_STORE_PATIENCE_SECONDS");
  double seconds = 15;
  if (text != nullptr && *text != '\0' && !(absl::SimpleAtod(text, &seconds) && seconds >= 0 && seconds <= 3600))
    return BadInput("BATON_STORE_PATIENCE_SECONDS is \"", text, "\", not a number from 0 to 3600");
  return absl::Seconds(seconds);
}

}  // namespace baton
