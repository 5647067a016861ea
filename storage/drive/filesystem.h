// Which file system of this machine a folder is on.

#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "storage/drive/drive.h"

namespace embank {

// For a folder that does not exist, it is that of the nearest one above it.
absl::StatusOr<Filesystem> FilesystemOf(const std::string& folder);

// Whether a folder that was on a file system mounted at `former`, and is now on one mounted at
// `present`, looks as if its disk had failed to mount: `present` is the root, or else above
// `former`. An empty `former` stands for any place but the root.
bool LooksUnmounted(const std::string& former, const std::string& present);

}  // namespace embank
