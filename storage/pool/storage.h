// A store's drives, opened: its catalog and its files.

#pragma once

#include <memory>
#include <vector>

#include "storage/catalog/catalog.h"
#include "storage/pool/local_drive_monitor.h"
#include "storage/erasure/drive_set.h"
#include "storage/erasure/erasure_set.h"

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
  // For the drives of one machine. Errors are those of DriveRoll::Open, and of writing the catalog.
  static absl::StatusOr<std::unique_ptr<Storage>> Open(
      const std::vector<std::shared_ptr<Drive>>& drives, const StorageOptions& options);

  // The roll and the catalog may refer to the drives.
  Storage(std::shared_ptr<DriveSet> drives, std::shared_ptr<Roll> roll,
          std::shared_ptr<Catalog> catalog)
      : drives_(std::move(drives)), roll_(std::move(roll)), catalog_(std::move(catalog)) {}

  DriveSet& drives() { return *drives_; }
  Roll& roll() { return *roll_; }
  Catalog& catalog() { return *catalog_; }
  // Unused with a lone drive, which keeps its files whole so that it can link them.
  ErasureSet& pieces() { return pieces_; }
  FileStore& files() {
    if (drives_->lone() != nullptr) return *drives_->lone();
    return pieces_;
  }

 private:
  const std::shared_ptr<DriveSet> drives_;
  ErasureSet pieces_{*drives_};
  const std::shared_ptr<Roll> roll_;
  const std::shared_ptr<Catalog> catalog_;
};

}  // namespace embank
