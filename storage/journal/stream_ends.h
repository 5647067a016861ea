// Where the closed streams of a journal end. The journal goes on without them, and later segments
// may be trimmed, so their readers have to stop there. Each end is the name of an empty file beside
// the segments.

#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "storage/erasure/drive_set.h"

namespace embank {

absl::Status WriteStreamEnd(DriveSet& drives, const std::string& folder, uint32_t stream,
                            uint64_t last);

// By stream, from the drives that answer.
std::map<uint32_t, uint64_t> ReadStreamEnds(DriveSet& drives, const std::string& folder);

absl::Status RemoveStreamEnd(DriveSet& drives, const std::string& folder, uint32_t stream);

}  // namespace embank
