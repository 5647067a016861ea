// The files of trimmed segments that a journal will write over. A sync that changes neither the
// length nor the blocks of a file is faster, and freeing blocks stalls a disk that discards them.

#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <string>

#include "absl/time/time.h"
#include "storage/base/bytes.h"

namespace embank {

// A spare keeps the name of its segment, which no recovery reads. What is forgotten here is removed
// by the journal's next trim. Not thread-safe.
class SpareSegments {
 public:
  // A journal that recycles its segments ends each at this size.
  static constexpr uint64_t kSegmentBytes = 32 * kMiB;
  // A drive with less free space keeps no spares.
  static constexpr uint64_t kLeastFreeBytes = 8 * kGiB;

  void Add(uint64_t segment, std::string file);
  // The name of a file, or an empty one if there is no spare.
  std::string Take();

  // Forgets those that have waited for long, or all if the drive is short of space.
  void ForgetUnwanted(uint64_t free_bytes);
  // Forgets all, and from now on refuses the segments numbered up to `segment`.
  void ForgetUpTo(uint64_t segment);

  bool empty() const { return spares_.empty(); }
  std::set<uint64_t> segments() const;

 private:
  struct Spare {
    uint64_t segment = 0;
    std::string file;
    absl::Time since;
  };

  std::deque<Spare> spares_;  // The newest is last and is taken first, so that a surplus grows old.
  uint64_t last_refused_ = 0;
};

}  // namespace embank
