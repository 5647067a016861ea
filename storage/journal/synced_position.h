// A lower bound of how far a journal is synced, kept in a file beside its segments. A segment that
// has lost its end has also lost the frames that say so, and would pass for one that a crash has
// interrupted.

#pragma once

#include <cstdint>
#include <string>

#include "storage/erasure/drive_set.h"

namespace embank {

// Overwrites the file on these drives, and does not sync it: an older bound, or none, is still
// true.
absl::Status WriteSyncedPosition(DriveSet& drives, const DriveRefs& refs, const std::string& folder,
                                 uint64_t position);

// The highest bound that is intact on any of these drives, or zero.
uint64_t ReadSyncedPosition(DriveSet& drives, const DriveRefs& refs, const std::string& folder);

}  // namespace embank
