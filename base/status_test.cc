#include "base/status.h"

#include <cerrno>
#include <memory>

#include "base/testing.h"

namespace baton {
namespace {

absl::StatusOr<int> Unwrap(const absl::Status& first, absl::StatusOr<std::unique_ptr<int>> second) {
  RETURN_IF_ERROR(first);
  ASSIGN_OR_RETURN(const std::unique_ptr<int> value, std::move(second));
  return *value;
}

TEST(Status, MacrosReturnTheFirstError) {
  EXPECT_THAT(Unwrap(absl::OkStatus(), std::make_unique<int>(7)), IsOkAndHolds(7));
  EXPECT_THAT(Unwrap(BadInput("first ", 1), BadInput("second")), IsBadInput("first 1"));
  EXPECT_THAT(Unwrap(absl::OkStatus(), BadInput("second")), IsBadInput("second"));
}

TEST(Status, ContextKeepsTheCode) {
  EXPECT_EQ(WithContext(absl::NotFoundError("gone"), "file"), absl::NotFoundError("file: gone"));
  EXPECT_THAT(WithContext(absl::StatusOr<int>(1), "file"), IsOkAndHolds(1));
}

TEST(Status, SystemErrorsNeverBlameTheUser) {
  errno = EINVAL;
  EXPECT_THAT(ErrnoError("cannot x"), StatusIs(absl::StatusCode::kInternal, "cannot x: Invalid argument"));
}

TEST(Status, ReportsAndChoosesTheExitCode) {
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(ReportAndExitCode(absl::OkStatus()), 0);
  EXPECT_EQ(ReportAndExitCode(BadInput("\x1b[2J")), 2);
  EXPECT_EQ(ReportAndExitCode(absl::InternalError("ours")), 1);
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "baton: \\x1b[2J\nbaton: ours\n");
}

}  // namespace
}  // namespace baton
