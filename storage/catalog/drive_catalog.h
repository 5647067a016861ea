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

// A commit reaches a write quorum, so a start that reads k drives sees it. ResolvePending also
// gives a copy to the drives that have come into use.
class DriveCatalog : public Catalog {
 public:
  // Goes on from `newest`, the copy with the highest revision among those of k drives or more.
  // `drives` outlives the result.
  static absl::StatusOr<std::unique_ptr<DriveCatalog>> Open(DriveSet& drives,
                                                            stored::CatalogImage newest);

  // Gives the store and its DriveSet another parity. InvalidArgument: it has too few drives for
  // that. FailedPrecondition: one of them is not in use.
  virtual absl::Status SetParity(int parity) = 0;

  // Clears CatalogImage.has_whole_files.
  virtual absl::Status NoteFilesStriped() = 0;
};

}  // namespace embank
