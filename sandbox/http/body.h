// Reading a request's body. Each function undoes gzip. Errors are the sink's own, or:
//   InvalidArgument: it is malformed. OutOfRange: it is too large, as sent or when unpacked.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "sandbox/http/message.h"

namespace baton::sandbox::http {

// In lower case, without parameters.
std::string MediaType(const Request& request);

absl::Status StreamBody(const Request& request, int64_t max_bytes, const Sink& sink);

// An empty body is an empty object.
absl::StatusOr<Json> ReadJsonObject(const Request& request, int64_t max_bytes);
absl::StatusOr<Json> ParseJsonObject(std::string_view text);

struct FormPart {
  std::string name;
  std::string file_name;
};

// For multipart/form-data. `content` gets what belongs to the part that `begin` was last given.
absl::Status StreamForm(const Request& request, int64_t max_bytes,
                        const std::function<absl::Status(const FormPart&)>& begin, const Sink& content);

}  // namespace baton::sandbox::http
