// A store's drives, opened: its catalog and its files.

#pragma once

#include <memory>
#include <vector>

#include "storage/catalog/catalog.h"
#include "storage/catalog/damage_registry.h"
#include "storage/catalog/drive_catalog.h"
#include "storage/erasure/drive_set.h"
#include "storage/erasure/erasure_set.h"
#include "storage/pool/local_drive_monitor.h"

namespace embank {

// A number that differs after each start of this machine.
absl::StatusOr<uint32_t> ThisBoot();

struct StorageOptions {
  AssemblyOptions assembly;
  // For these two see DriveSet's constructor.
  absl::Duration drive_timeout = absl::Seconds(5);
  uint32_t boot = 0;
};

class Storage {
 public:
  // For the drives of one machine. Errors are those of LocalDriveMonitor::Open, and of writing the
  // catalog.
  static absl::StatusOr<std::unique_ptr<Storage>> Open(
      const std::vector<std::shared_ptr<Drive>>& drives, const StorageOptions& options);

  // The monitor and the catalog may refer to the drives.
  Storage(std::shared_ptr<DriveSet> drives, std::shared_ptr<DriveMonitor> monitor,
          std::shared_ptr<Catalog> catalog)
      : drives_(std::move(drives)),
        drive_monitor_(std::move(monitor)),
        catalog_(std::move(catalog)) {}

  DriveSet& drives() { return *drives_; }
  DriveMonitor& monitor() { return *drive_monitor_; }
  Catalog& catalog() { return *catalog_; }
  // The same catalog if Open has made this object. Otherwise null.
  DriveCatalog* drive_catalog() { return drive_catalog_; }
  DamageRegistry& damage() { return damage_; }
  // Unused unless the drives' policy stripes data.
  ErasureSet& pieces() { return pieces_; }
  FileStore& files() { return files_; }

 private:
  const std::shared_ptr<DriveSet> drives_;
  ErasureSet pieces_{*drives_};
  FileStore& files_ = drives_->policy().stripes_data ? static_cast<FileStore&>(pieces_)
                                                     : *drives_->unstriped_drive();
  const std::shared_ptr<DriveMonitor> drive_monitor_;
  const std::shared_ptr<Catalog> catalog_;
  DriveCatalog* drive_catalog_ = nullptr;
  DamageRegistry damage_;
};

}  // namespace embank
