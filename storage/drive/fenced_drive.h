// A drive that enforces epochs, so that a shard's former owner cannot be acknowledged.

#pragma once

#include <memory>

#include "storage/drive/drive.h"

namespace embank {

// Adds Fence to a drive. All writes to the drive must go through the result.
std::shared_ptr<Drive> NewFencedDrive(std::shared_ptr<Drive> drive);

// The epoch of a folder's fence; zero if it has none. It can be read through any view of the drive.
// For a fence that is damaged, this is the highest epoch among the files in the folder. That may be
// too low, so the drive counts among the m losses until the next Fence replaces the file.
absl::StatusOr<uint64_t> ReadFence(Drive& drive, const std::string& folder);

}  // namespace embank
