// A store's drives, opened: its catalog and its files.

#pragma once

#include <memory>
#include <vector>

#include "storage/catalog.h"
#include "storage/drive_roll.h"
#include "storage/drive_set.h"
#include "storage/erasure_set.h"

namespace embank {

// A number that differs after each start of this machine.
absl::StatusOr<uint32_t> ThisBoot();

struct StorageOptions {
  RollOptions roll;
  // These two are as for DriveSet.
  absl::Duration patience = absl::Seconds(5);
  uint32_t boot = 0;
};

class Storage {
 public:
  // Errors are those of DriveRoll::Open, and of writing the catalog.
  static absl::StatusOr<std::unique_ptr<Storage>> Open(std::vector<std::shared_ptr<Drive>> drives,
                                                       const StorageOptions& options);

  DriveSet& drives() { return drives_; }
  DriveRoll& roll() { return *roll_; }
  Catalog& catalog() { return *catalog_; }
  // Unused with a lone drive, which keeps its files whole so that it can link them.
  ErasureSet& pieces() { return pieces_; }
  FileStore& files() {
    if (drives_.lone() != nullptr) return *drives_.lone();
    return pieces_;
  }

 private:
  Storage(std::vector<std::shared_ptr<Drive>> drives, const StorageOptions& options)
      : drives_(std::move(drives), options.patience, options.boot) {}

  DriveSet drives_;
  ErasureSet pieces_{drives_};
  std::unique_ptr<DriveRoll> roll_;
  std::unique_ptr<Catalog> catalog_;
};

}  // namespace embank
