// The limits that control groups, and so containers, put on this process.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace embank {

// Each is the lowest among the process's group and those above it, in either version of cgroups.
struct ContainerLimits {
  // `root` stands for "/".
  static ContainerLimits Read(const std::string& root = "");

  std::optional<uint64_t> memory_bytes;
  std::optional<uint64_t> cores;  // Rounded up.
};

}  // namespace embank
