// How long the steps of a recovery take on one core, as measured on the machine of
// docs/performance.md. They are fixed, so that a server's choices do not depend on its load.

#pragma once

#include <cstdint>

#include "absl/time/time.h"

namespace embank::replay_cost {

inline absl::Duration OfReadingJournal(uint64_t bytes, bool from_peers) {
  return absl::Nanoseconds(static_cast<double>(bytes) * (from_peers ? 2 : 0.7));
}

// Of the optimizer's steps, once their rows are cached.
inline absl::Duration OfApplying(uint64_t ids) { return absl::Nanoseconds(200 * ids); }

// Of reading rows from RocksDB by id, and of reading all rows that take that much of the cache.
inline absl::Duration OfFetching(uint64_t rows) { return absl::Microseconds(10 * rows); }
inline absl::Duration OfScanning(uint64_t bytes) { return absl::Nanoseconds(3 * bytes); }

}  // namespace embank::replay_cost
