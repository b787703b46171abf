#pragma once

#include <functional>
#include <string_view>

#include "absl/status/status.h"

namespace baton::oci {

// How long work keeps in touch with its user. Both are called from any thread.
struct Progress {
  absl::Status Check() const { return cancelled() ? absl::CancelledError("interrupted") : absl::OkStatus(); }

  // A line, without its end. It may hold what a registry or a file said.
  std::function<void(std::string_view line)> say = [](std::string_view) {};
  std::function<bool()> cancelled = [] { return false; };
};

}  // namespace baton::oci
