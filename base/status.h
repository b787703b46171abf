// Propagating absl::Status, and what a status means for a process's exit code.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expression)                                       \
  do {                                                                    \
    if (::absl::Status baton_status = (expression); !baton_status.ok()) { \
      return baton_status;                                                \
    }                                                                     \
  } while (false)

#define BATON_JOIN_TOKENS(a, b) a##b
#define BATON_JOIN(a, b) BATON_JOIN_TOKENS(a, b)
#define BATON_ASSIGN_OR_RETURN(result, target, ...)    \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)

// ASSIGN_OR_RETURN(std::string text, ReadFile(path));
#define ASSIGN_OR_RETURN(target, ...) \
  BATON_ASSIGN_OR_RETURN(BATON_JOIN(baton_result_, __COUNTER__), target, __VA_ARGS__)

namespace baton {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitPreempted = 75;

// The error for anything a user gave us that cannot be used. Name the file, the place and the cause.
template <typename... Pieces>
absl::Status BadInput(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// The current errno as a status: "cannot open /x: No such file or directory".
absl::Status ErrnoError(std::string_view operation);

// Prefixes an error's message with "context: ", keeping its code. OK stays OK.
absl::Status WithContext(const absl::Status& status, std::string_view context);

template <typename T>
absl::StatusOr<T> WithContext(absl::StatusOr<T> result, std::string_view context) {
  if (result.ok()) return result;
  return WithContext(result.status(), context);
}

// Prints an error to standard error and returns the exit code for `status`: 0 for OK, kExitBadInput for
// InvalidArgument, otherwise kExitFailure.
int ReportAndExitCode(const absl::Status& status);

}  // namespace baton
