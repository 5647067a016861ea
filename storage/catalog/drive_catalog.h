// The Catalog of a single server: one file on each of its drives, replaced whole by each commit.

#pragma once

#include <memory>

#include "storage/catalog/catalog.h"
#include "storage/erasure/drive_set.h"

namespace embank {
namespace stored {
class CatalogImage;
}  // namespace stored

// The file's path on a drive.
inline constexpr char kCatalogPath[] = "catalog";

// One drive's copy. NotFound, DataLoss, or FailedPrecondition if it is from a newer release.
absl::StatusOr<stored::CatalogImage> ReadCatalogImage(Drive& drive);

// Goes on from `newest`, the copy with the highest revision among those of k drives or more. A
// commit reaches a write quorum, so that one has them all. ResolvePending also gives a copy to the
// drives that have come into use. `drives` outlives the result.
absl::StatusOr<std::unique_ptr<Catalog>> OpenDriveCatalog(DriveSet& drives,
                                                          stored::CatalogImage newest);

}  // namespace embank
