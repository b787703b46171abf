// Who may read a run through the viewer. Loopback alone would admit every user of the machine, and every web page.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/http/message.h"

namespace baton::viewer {

absl::StatusOr<std::string> NewKey();

// Admits a request that bears `key` and, if it `trusts_our_user`, one from a process of that user that no other site's
// page can have caused. Otherwise Unauthenticated.
absl::Status CheckAccess(const http::Request& request, const std::string& key, bool trusts_our_user);

}  // namespace baton::viewer
