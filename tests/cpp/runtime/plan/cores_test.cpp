#include "runtime/plan/cores.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "harness/temporary_folder.h"

namespace firesteel::runtime {
namespace {

std::optional<int> quota_with(const std::map<std::string, std::string>& files) {
  const harness::TemporaryFolder root;
  for (const auto& [name, contents] : files) {
    const std::filesystem::path path = root.path() + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << contents << '\n';
  }
  return cpu_quota(root.path());
}

TEST(CpuQuota, IsTheTightestOfTheGroupsAboveInVersion2) {
  const auto quota = [](const char* outer, const char* inner) {
    return quota_with({{"/proc/self/cgroup", "0::/pod/job:1"},
                       {"/proc/self/mountinfo",
                        "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
                        "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"},
                       {"/sys/fs/cgroup/pod/cpu.max", outer},
                       {"/sys/fs/cgroup/pod/job:1/cpu.max", inner},
                       {"/sys/fs/cgroup/other/cpu.max", "100000 100000"}});
  };
  EXPECT_EQ(quota("max 100000", "max 100000"), std::nullopt);
  EXPECT_EQ(quota("max 100000", "250000 100000"), 3);
  EXPECT_EQ(quota("100000 50000", "400000 100000"), 2);
  EXPECT_EQ(quota("400000 100000", "1000 100000"), 1);
}

TEST(CpuQuota, IsFoundInAContainersOwnNamespace) {
  EXPECT_EQ(
      quota_with({{"/proc/self/cgroup", "0::/"},
                  {"/proc/self/mountinfo", R"(30 22 0:26 / /my\040groups ro - cgroup2 none rw)"},
                  {"/my groups/cpu.max", "400000 100000"}}),
      4);
}

TEST(CpuQuota, IsFoundUnderAPartialMountOfVersion1) {
  const auto quota = [](const std::string& group, const char* time) {
    return quota_with({{"/proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:" + group + "\n0::/"},
                       {"/proc/self/mountinfo",
                        "38 36 0:34 / /c/cpuset rw - cgroup cgroup rw,cpuset\n"
                        "37 36 0:33 /docker/ab /c/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                        "46 36 0:42 / /c/unified rw - cgroup2 cgroup2 rw"},
                       {"/c/cpu/cpu.cfs_quota_us", time},
                       {"/c/cpu/cpu.cfs_period_us", "100000"}});
  };
  EXPECT_EQ(quota("/docker/ab", "200000"), 2);
  EXPECT_EQ(quota("/docker/ab/inner", "200000"), 2);
  EXPECT_EQ(quota("/docker/ab", "-1"), std::nullopt);
  EXPECT_EQ(quota("/docker/abc", "200000"), std::nullopt);
}

TEST(CpuQuota, IsAbsentWithoutProc) { EXPECT_EQ(quota_with({}), std::nullopt); }

}  // namespace
}  // namespace firesteel::runtime
