#include "base/memory.h"

#include "base/files.h"
#include "base/testing.h"

namespace baton {
namespace {

TEST(FindMemoryLimit, TakesTheTightestOfTheMachineAndEveryEnclosingCgroup) {
  const ScratchFolder root;
  EXPECT_EQ(FindMemoryLimit(root.path()).source, "this machine's memory");

  ASSERT_OK(WriteFileAtomically(root.path() / "proc/self/cgroup", "4:memory:/docker/abc\n0::/outer/inner\n"));
  ASSERT_OK(WriteFileAtomically(root.path() / "sys/fs/cgroup/outer/inner/memory.max", "max\n"));
  ASSERT_OK(WriteFileAtomically(root.path() / "sys/fs/cgroup/outer/memory.max", "5000\n"));
  EXPECT_EQ(FindMemoryLimit(root.path()).bytes, 5000);

  ASSERT_OK(WriteFileAtomically(root.path() / "sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n"));
  EXPECT_EQ(FindMemoryLimit(root.path()).bytes, 4000);
  EXPECT_THAT(FindMemoryLimit(root.path()).source, testing::EndsWith("memory/memory.limit_in_bytes"));
}

TEST(ByteSizeText, UsesBinaryUnits) {
  EXPECT_EQ(ByteSizeText(1023), "1023 B");
  EXPECT_EQ(ByteSizeText(uint64_t{3} << 29), "1.5 GiB");
  EXPECT_EQ(ByteSizeText(UINT64_MAX), "16.0 EiB");
}

}  // namespace
}  // namespace baton
