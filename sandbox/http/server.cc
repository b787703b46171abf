#include "sandbox/http/server.h"

namespace baton::sandbox {

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(HttpOptions) { return nullptr; }

}  // namespace baton::sandbox
