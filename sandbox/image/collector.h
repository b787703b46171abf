// Deleting what nothing needs, beside writers on other machines and without locks.
//
// A collector announces itself before it lists anything. A writer first writes, then waits until no collector is
// announced, and then looks whether all that it relies on is still there. A collector that came earlier has by then
// done its harm, which the writer sees; a later one sees what the writer wrote.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "sandbox/image/store.h"
#include "storage/object_store.h"

namespace baton::image {

absl::StatusOr<Collected> CollectUnused(ObjectStore& objects, absl::Duration grace);

// The writer's part. NotFound if one of the keys is gone.
absl::Status ConfirmUncollected(ObjectStore& objects, const std::vector<std::string>& keys);

}  // namespace baton::image
