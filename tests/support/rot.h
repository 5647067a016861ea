// Damage to local files.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace embank {

// The files below `folder` whose names contain `part`, sorted. Some may be removed meanwhile.
std::vector<std::string> FilesBelow(const std::string& folder, const std::string& part);

// Changes one bit of a file in place. Does nothing if there is no such file or byte.
void FlipBit(const std::string& path, uint64_t offset);

// Does to one of the files below `folder` what `seed` picks: flips a bit, zeroes a sector, cuts the
// file short or removes it.
void RotAnyFile(const std::string& folder, uint64_t seed);

}  // namespace embank
