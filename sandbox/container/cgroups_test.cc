// Layouts of cgroups other than this machine's. The sandbox tests use the real ones.
#include "sandbox/container/cgroups.h"

#include <gtest/gtest.h>

#include "sandbox/container/cgroup_mounts.h"

namespace baton::container {
namespace {

TEST(CgroupMountsTest, FindsOurFolderInEachVisibleHierarchy) {
  const std::vector<CgroupMount> mounts =
      ParseCgroupMounts("5:pids:/elsewhere\n4:cpu,cpuacct:/docker/abc\n3:memory:/unmounted\n0::/user.slice/a:b.scope\n",
                        "30 1 0:26 / /sys/fs/cgroup/uni\\040fied rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
                        "31 1 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
                        "32 1 0:28 /docker/abc /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
                        "33 1 0:29 /docker/abc /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids\n");
  ASSERT_EQ(mounts.size(), 2);
  EXPECT_FALSE(mounts[0].v2);
  EXPECT_EQ(mounts[0].controllers, (std::vector<std::string>{"cpu", "cpuacct"}));
  EXPECT_EQ(mounts[0].own, "/sys/fs/cgroup/cpu,cpuacct");
  EXPECT_TRUE(mounts[1].v2);
  EXPECT_EQ(mounts[1].own, "/sys/fs/cgroup/uni fied/user.slice/a:b.scope");
}

std::string Describe(const ControllerFolders& folders, double cpus) {
  std::string text;
  for (const CgroupSetting& setting : SettingsFor({.memory_bytes = 4096, .pids = 7, .cpus = cpus}, folders)) {
    text += setting.file + "=" + setting.value + " ";
  }
  return text;
}

TEST(CgroupSettingsTest, UseEachVersionsFiles) {
  const CgroupFolder v1{"/one", false};
  const CgroupFolder v2{"/two", true};
  EXPECT_EQ(Describe({v2, v2, v2}, 1.5), "memory.max=4096 memory.swap.max=0 pids.max=7 cpu.max=150000 ");
  EXPECT_EQ(Describe({v1, v1, v1}, 0.5),
            "memory.limit_in_bytes=4096 memory.memsw.limit_in_bytes=4096 pids.max=7 cpu.cfs_quota_us=50000 ");
  EXPECT_EQ(Describe({std::nullopt, v2, v1}, 0), "pids.max=7 ");
}

}  // namespace
}  // namespace baton::container
