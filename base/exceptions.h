// The border with libraries that throw, such as LibTorch.
#pragma once

#include <exception>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace baton {

// Returns what `work` returns, a Status or a StatusOr, or an Internal error if it throws.
template <typename Work>
auto CatchExceptions(std::string_view operation, const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception& error) {
    const std::string_view what = error.what();
    // LibTorch appends a stack trace.
    return absl::InternalError(
        absl::StrCat(operation, " failed: ", what.substr(0, what.find("\nException raised from"))));
  }
}

}  // namespace baton
