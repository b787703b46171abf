// Who may read a run through the viewer. Loopback alone would admit every user of the machine, and every web page.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/http/message.h"

namespace baton::viewer {

absl::StatusOr<std::string> NewKey();

// Admits a request that bears `key`, or one from a process of our own user that no other site's page can have caused.
// Otherwise Unauthenticated.
absl::Status CheckAccess(const http::Request& request, const std::string& key);

}  // namespace baton::viewer
