// Works out what losing one disk or one zone would cost, when several drives share it.

#pragma once

#include <string>
#include <vector>

#include "storage/erasure/drive_state.h"
#include "storage/erasure/erasure_file.h"

namespace embank {

// Returns how many disks may be lost in the worst case, given that `drive_losses` drives may be.
// `disks` holds the DriveReport::disk of each drive.
int DiskLossesSurvived(const std::vector<int>& disks, int drive_losses);

// Returns a warning for each disk that several drives in use share, and for each zone that may hold
// more pieces of one stripe than the parity. Returns none if there is no parity.
std::vector<std::string> NameCrowdedDomains(const std::vector<DriveReport>& drives,
                                            const ErasureLayout& layout);

}  // namespace embank
