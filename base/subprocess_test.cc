#include "base/subprocess.h"

#include <csignal>

#include "base/files.h"
#include "base/testing.h"

namespace baton {
namespace {

TEST(Subprocess, CapturesOutputAndExitCode) {
  const ScratchFolder scratch;
  ASSERT_OK(WriteFileAtomically(scratch.path() / "file", "here "));
  ASSERT_OK_AND_ASSIGN(
      const CapturedOutput result,
      RunAndCapture({.argv = {"sh", "-c", "cat - file; echo \"$0\"; exit 3", "a $b"}, .folder = scratch.path()}));
  EXPECT_EQ(result.output, "here a $b\n");
  EXPECT_EQ(result.exit_code, 3);
}

TEST(Subprocess, FailingToStartIsAnError) {
  EXPECT_THAT(RunAndCapture({.argv = {"/no/such/program"}}),
              StatusIs(absl::StatusCode::kNotFound, ::testing::HasSubstr("/no/such/program")));
  EXPECT_THAT(RunAndCapture({.argv = {"true"}, .folder = "/no/such/folder"}),
              StatusIs(absl::StatusCode::kNotFound, ::testing::HasSubstr("/no/such/folder")));
}

TEST(Subprocess, BoundsOutput) {
  EXPECT_THAT(RunAndCapture({.argv = {"head", "-c", "1000000", "/dev/zero"}}, 10),
              StatusIs(absl::StatusCode::kOutOfRange));
}

TEST(Subprocess, WaitTimesOutThenReportsTheSignal) {
  ASSERT_OK_AND_ASSIGN(Subprocess child, Subprocess::Spawn({.argv = {"sleep", "100"}}));
  EXPECT_EQ(child.Wait(absl::Milliseconds(1)), std::nullopt);
  child.Signal(SIGTERM);
  EXPECT_EQ(child.Wait(), 128 + SIGTERM);
  EXPECT_EQ(child.Wait(absl::ZeroDuration()), 128 + SIGTERM);
}

TEST(Subprocess, EndsWithItsLastOwner) {
  pid_t pid = 0;
  {
    ASSERT_OK_AND_ASSIGN(Subprocess child, Subprocess::Spawn({.argv = {"sleep", "100"}}));
    pid = child.pid();
    EXPECT_EQ(::getsid(pid), pid);
    EXPECT_EQ(child.Wait(absl::ZeroDuration()), std::nullopt);
  }
  EXPECT_EQ(::getsid(pid), -1);
}

}  // namespace
}  // namespace baton
