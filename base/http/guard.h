// Who may call a server.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "base/http/message.h"

namespace baton::http {

// In a time that depends on their lengths alone.
bool SecretsAreEqual(std::string_view a, std::string_view b);

// What follows `scheme`, such as "bearer ", in the Authorization header. Empty if it has another.
std::string Authorization(const Request& request, std::string_view scheme);

// Whether nobody else's DNS can have led a browser here by this Host header.
bool IsOurHost(const std::string& header, const std::string& listening_on);

// For a server without keys, which a web page could otherwise reach through its visitor's browser. PermissionDenied if
// a page sent the request, or if its Host is a name that someone else's DNS may have pointed here.
absl::Status RefuseWebPages(const Request& request, const std::string& listening_on);

}  // namespace baton::http
