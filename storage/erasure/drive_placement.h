// Which drives the pieces of an object go to.

#pragma once

#include <cstdint>
#include <span>

#include "absl/strings/string_view.h"
#include "storage/erasure/drive_state.h"

namespace embank {

struct PlacementCandidate {
  DriveRef ref;
  uint64_t id = 0;
  absl::string_view zone;  // Empty if it has none.
  bool in_use = false;
};

// Orders the drives that are in use and not `taken`, best first, for the pieces of the object with
// that `key`. `drives` has all drives, by index, and `taken` are those that have a piece already.
//
// Each zone gets one piece before any gets two. Apart from that the order comes from a hash of the
// key and each drive's id (rendezvous hashing), so adding or losing a drive does not reorder the
// others, and every server finds the same order.
DriveRefs RankDrives(absl::string_view key, std::span<const PlacementCandidate> drives,
                     std::span<const DriveRef> taken);

}  // namespace embank
