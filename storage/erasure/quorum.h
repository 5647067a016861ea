// How many drives have to take part in a read or a write.

#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "storage/erasure/drive_state.h"

namespace embank {

// The first failure among `outcomes`, or OK.
absl::Status AllOf(std::span<const absl::Status> outcomes);

// Fails if more than `parity` of `outcomes` are failures. The error is that of an unreachable drive
// if and only if the drives that have answered with errors are within the parity.
absl::Status CheckWithinParity(std::span<const absl::Status> outcomes, int parity);

class Quorum {
 public:
  // For stripes of k data pieces and m of parity. If the drives hold the catalog, a start has to
  // read k of them to be sure of finding the newest copy.
  Quorum(int k, int m, bool holds_catalog) : k_(k), m_(m), read_(holds_catalog ? k : 1) {}

  // A write needs m + 1 drives, so that it survives m losses, and enough for a start to read it.
  size_t write() const { return std::max(read_, m_ + 1); }

  // How many of the drives in use may be lost, if all that is stored has its full parity on them.
  int Margin(size_t in_use) const { return std::min(m_, static_cast<int>(in_use) - read_); }

  // Takes the outcomes of one call on all drives. Fails, with the first error, if too few have
  // succeeded for their answers to stand for the whole set.
  absl::Status CheckRead(std::span<const absl::Status> outcomes) const;

  // OK if enough of `drives` are in use for a write. The error names those that are left out, and
  // is ResourceExhausted if one of them is full, or else Unavailable.
  absl::Status CheckWritable(std::span<const DriveReport> drives) const;

 private:
  int k_;
  int m_;
  int read_;
};

}  // namespace embank
