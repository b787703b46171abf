#include "sandbox/container/replace_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "base/files.h"
#include "base/status.h"

namespace baton::container {

absl::StatusOr<UniqueFd> ReplaceFile(const fs::path& path, std::string_view bytes) {
  const std::string partial = path.string() + ".new";
  UniqueFd fd(::open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600));
  if (fd.valid() && WriteAll(fd.get(), bytes).ok() && ::rename(partial.c_str(), path.c_str()) == 0) return fd;
  absl::Status status = ErrnoError("cannot write " + path.string());
  ::unlink(partial.c_str());
  return status;
}

}  // namespace baton::container
