#pragma once

#include <unistd.h>

#include <cstdint>
#include <fstream>

namespace embank {

// This process's resident set.
inline uint64_t ResidentBytes() {
  uint64_t total_pages = 0;
  uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

}  // namespace embank
