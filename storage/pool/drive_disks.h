// Which disk each drive of a single server belongs on.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "storage/drive/drive.h"

namespace embank {

namespace stored {
class CatalogImage;
}  // namespace stored

// A disk that fails to mount leaves its mount point behind, as a folder of some other disk. To tell
// that from a replacement, the catalog records whether each drive had a file system to itself, and
// where that was mounted. Such a drive is *displaced* while it is on the root's file system
// instead, on one above its mount point, or on another drive's. Not thread-safe.
class DriveDisks {
 public:
  struct Entry {
    std::string path;
    size_t number = 0;                     // Among the store's drives.
    std::optional<Filesystem> filesystem;  // nullopt unless the drive is present.
  };

  DriveDisks() = default;

  // Brings the records in `catalog` up to date with the drives as they are found at a start. Those
  // of displaced drives stay as they are, unless the operator has chosen to `accept` whatever disks
  // the drives are on.
  DriveDisks(std::vector<Entry> drives, bool accept, stored::CatalogImage& catalog);

  // Notes where a drive is now.
  void Set(size_t index, std::optional<Filesystem> filesystem) {
    drives_[index].filesystem = std::move(filesystem);
  }

  // Whether a drive that is empty or missing may be made anew on that file system. NotFound: it
  // would be displaced, and either protect nothing or be able to fill a disk that is not its own.
  absl::Status CheckNew(size_t index, const Filesystem& filesystem) const;

  // Says how a drive is displaced and what to do about it; empty if it is not.
  std::string DisplacementOf(size_t index) const;

 private:
  struct Record {
    std::string mount_point;  // Empty if it is not known.
    bool had_own_disk = false;
  };

  // Another drive that is on that file system; null if there is none.
  const Entry* NeighbourOf(size_t index, const Filesystem& filesystem) const;
  // How the drive would be displaced there; empty if it would not.
  std::string Describe(size_t index, const Filesystem& filesystem) const;

  std::vector<Entry> drives_;
  std::vector<Record> records_;
};

}  // namespace embank
