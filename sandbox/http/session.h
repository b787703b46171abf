// A request to the inside of one sandbox, which in E2B's cloud goes to a daemon there, envd.
#pragma once

#include <string>
#include <string_view>

#include "sandbox/http/backend.h"
#include "sandbox/http/e2b_sandbox.h"
#include "sandbox/http/message.h"

namespace baton::sandbox::http {

struct Session {
  const char* Home() const { return user == "root" ? kRootHome : kUserHome; }

  // Relative paths and "~" start at the home folder.
  std::string Absolute(std::string_view path) const {
    if (path.starts_with('/')) return std::string(path);
    if (path.empty() || path == "~") return Home();
    return absl::StrCat(Home(), "/", path.starts_with("~/") ? path.substr(2) : path);
  }

  // Two projects may have the same id.
  std::string UniqueName() const { return absl::StrCat(caller.credentials.project, "/", id); }

  proto::SandboxRef Sandbox() const {
    proto::SandboxRef sandbox;
    sandbox.set_id(id);
    return sandbox;
  }

  proto::FileRef File(std::string_view path) const {
    proto::FileRef file;
    *file.mutable_sandbox() = Sandbox();
    file.set_path(Absolute(path));
    return file;
  }

  Caller caller;
  std::string id;
  std::string user;  // Any name. It chooses the home folder and nothing else.
};

// To E2B's clients, "not found" is a file or a process, and a sandbox that has ended is "unavailable".
inline absl::Status AsEnvdError(const absl::Status& status) {
  if (!absl::IsNotFound(status)) return status;
  for (const std::string_view missing : {"no file", "no process", "no watcher"}) {
    if (status.message().starts_with(missing)) return status;
  }
  return absl::UnavailableError(absl::StrCat("the sandbox was not found: ", status.message()));
}

inline std::string_view BaseName(std::string_view path) {
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return path == "/" ? path : path.substr(path.rfind('/') + 1);
}

}  // namespace baton::sandbox::http
