#include "base/status.h"

#include <cerrno>
#include <cstdio>

#include "base/text.h"

namespace baton {

absl::Status ErrnoError(std::string_view operation) {
  const absl::Status status = absl::ErrnoToStatus(errno, operation);
  // EINVAL from a system call is our fault, while InvalidArgument blames the user.
  return absl::IsInvalidArgument(status) ? absl::InternalError(status.message()) : status;
}

absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

int ReportAndExitCode(const absl::Status& status) {
  if (status.ok()) return 0;
  std::fprintf(stderr, "baton: %s\n", EscapeForTerminal(status.message()).c_str());
  return absl::IsInvalidArgument(status) ? kExitBadInput : kExitFailure;
}

}  // namespace baton
