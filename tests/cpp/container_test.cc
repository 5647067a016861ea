#include "storage/base/container.h"

#include <gtest/gtest.h>

#include <fstream>
#include <map>

#include "tests/support/scratch_folder.h"

namespace embank {
namespace {

ContainerLimits LimitsWith(const std::map<std::string, std::string>& files) {
  const ScratchFolder root;
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = root / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }
  return ContainerLimits::Read(root / "");
}

TEST(ContainerLimitsTest, AreTheLowestOfTheGroupAndThoseAboveIt) {
  const ContainerLimits limits = LimitsWith({{"proc/self/cgroup", "0::/pod/server"},
                                             {"sys/fs/cgroup/pod/memory.max", "1000"},
                                             {"sys/fs/cgroup/pod/cpu.max", "max 100000"},
                                             {"sys/fs/cgroup/pod/server/memory.max", "max"},
                                             {"sys/fs/cgroup/pod/server/cpu.max", "250000 100000"},
                                             {"sys/fs/cgroup/other/memory.max", "1"}});
  EXPECT_EQ(limits.memory_bytes, 1000);
  EXPECT_EQ(limits.cores, 3);
}

TEST(ContainerLimitsTest, AreFoundInVersionOneWhereTheGroupIsMountedAsTheRoot) {
  const ContainerLimits limits =
      LimitsWith({{"proc/self/cgroup", "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a"},
                  {"sys/fs/cgroup/memory/memory.limit_in_bytes", "2000"},
                  {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                  {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(limits.memory_bytes, 2000);
  EXPECT_EQ(limits.cores, 1);
}

TEST(ContainerLimitsTest, AreAbsentWithoutAQuota) {
  const ContainerLimits limits = LimitsWith({{"proc/self/cgroup", "3:cpu:/"},
                                             {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1"},
                                             {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(limits.memory_bytes, std::nullopt);
  EXPECT_EQ(limits.cores, std::nullopt);
}

}  // namespace
}  // namespace embank
