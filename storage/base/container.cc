#include "storage/base/container.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/strings/str_split.h"

namespace embank {
namespace {

// Reads the numbers at the start of a file. One that is missing, "max" or negative is zero.
std::pair<uint64_t, uint64_t> NumbersIn(const std::filesystem::path& path) {
  int64_t first = 0;
  int64_t second = 0;
  std::ifstream(path) >> first >> second;
  return {std::max<int64_t>(first, 0), std::max<int64_t>(second, 0)};
}

void Lower(std::optional<uint64_t>& limit, uint64_t to) {
  if (to > 0) limit = std::min(limit.value_or(to), to);
}

void ReadGroup(const std::filesystem::path& group, ContainerLimits& limits) {
  const auto lower_cores = [&](uint64_t quota, uint64_t period) {
    if (period > 0) Lower(limits.cores, (quota + period - 1) / period);
  };
  Lower(limits.memory_bytes, NumbersIn(group / "memory.max").first);
  Lower(limits.memory_bytes, NumbersIn(group / "memory.limit_in_bytes").first);
  std::apply(lower_cores, NumbersIn(group / "cpu.max"));
  lower_cores(NumbersIn(group / "cpu.cfs_quota_us").first,
              NumbersIn(group / "cpu.cfs_period_us").first);
}

}  // namespace

ContainerLimits ContainerLimits::Read(const std::string& root) {
  ContainerLimits limits;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // Version 1 mounts each list of controllers under its own name, and version 2 has none.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    std::filesystem::path group = root + "/sys/fs/cgroup/" + fields[1];
    ReadGroup(group, limits);
    for (const auto& part : std::filesystem::path(fields[2]).relative_path())
      ReadGroup(group /= part, limits);
  }
  return limits;
}

}  // namespace embank
