// Status assertions for tests.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "absl/status/status_matchers.h"
#include "base/status.h"

#define EXPECT_OK(expression) EXPECT_THAT(expression, ::absl_testing::IsOk())
#define ASSERT_OK(expression) ASSERT_THAT(expression, ::absl_testing::IsOk())

#define BATON_ASSERT_OK_AND_ASSIGN(result, target, ...) \
  auto result = (__VA_ARGS__);                          \
  ASSERT_TRUE(result.ok()) << result.status();          \
  target = *std::move(result)
#define ASSERT_OK_AND_ASSIGN(target, ...) \
  BATON_ASSERT_OK_AND_ASSIGN(BATON_JOIN(baton_result_, __COUNTER__), target, __VA_ARGS__)

namespace baton {

using ::absl_testing::IsOkAndHolds;

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Abseil's own StatusIs needs a library that the pinned package leaves out.
MATCHER_P2(StatusIs, code, message,
           "has code " + ::testing::PrintToString(code) + " and a message that " +
               ::testing::DescribeMatcher<std::string>(message)) {
  const absl::Status& status = StatusOf(arg);
  *result_listener << "whose status is " << status;
  return ::testing::Value(status.code(), code) && ::testing::Value(std::string(status.message()), message);
}

inline auto StatusIs(absl::StatusCode code) { return StatusIs(code, ::testing::_); }

inline auto IsBadInput(const std::string& cause) {
  return StatusIs(absl::StatusCode::kInvalidArgument, ::testing::HasSubstr(cause));
}

}  // namespace baton
