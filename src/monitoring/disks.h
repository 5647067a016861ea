// How full the filesystems under this server's folders are.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace embank {

class ObservedServer;

struct Disk {
  std::string folder;
  uint64_t size_bytes = 0;
  uint64_t free_bytes = 0;
};

// The folder of the working copies, then this server's own drives, without those that cannot be
// examined. A drive that hangs holds up one call, and is then left out. The store is open.
std::vector<Disk> MeasureDisks(const ObservedServer& server);

}  // namespace embank
