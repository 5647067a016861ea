// The Catalog of a single server: one file on its drive, replaced whole by each commit.

#pragma once

#include <memory>

#include "storage/catalog.h"
#include "storage/drive.h"

namespace embank {

// The file's path on the drive. A store exists exactly when this file does.
inline constexpr char kCatalogPath[] = "catalog";

// Reads the catalog; a drive without one yields an empty catalog. Writes nothing. The caller
// keeps other processes away from `drive`, which must outlive the result.
absl::StatusOr<std::unique_ptr<Catalog>> OpenDriveCatalog(Drive& drive);

}  // namespace embank
