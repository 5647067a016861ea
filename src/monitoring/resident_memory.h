#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <fstream>

#include "storage/base/clock.h"

namespace embank {

// This process's resident set, as of a millisecond ago at most. Thread-safe.
inline uint64_t ResidentBytes() {
  static std::atomic<int64_t> read_at = -1;
  static std::atomic<uint64_t> bytes = 0;
  if (const int64_t now = absl::ToInt64Milliseconds(Uptime()); now != read_at) {
    uint64_t total_pages = 0;
    uint64_t resident_pages = 0;
    std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
    bytes = resident_pages * sysconf(_SC_PAGESIZE);
    read_at = now;
  }
  return bytes;
}

}  // namespace embank
