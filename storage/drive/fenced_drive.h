// A drive that enforces epochs, so that a shard's former owner cannot be acknowledged.

#pragma once

#include <memory>

#include "storage/drive/drive.h"

namespace embank {

// Adds Fence to a drive. Nothing else may write to that.
std::shared_ptr<Drive> NewFencedDrive(std::shared_ptr<Drive> drive);

// The epoch of a folder's fence; zero if it has none. It can be read through any view of the drive.
absl::StatusOr<uint64_t> ReadFence(Drive& drive, const std::string& folder);

}  // namespace embank
