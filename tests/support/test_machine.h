// The FaultyDrives of one machine.

#pragma once

#include <memory>
#include <vector>

#include "storage/pool/storage.h"
#include "tests/support/faulty_drive.h"

namespace embank {

// The drives are named d0, d1 and so on. A process that dies on one dies on all.
class TestMachine {
 public:
  explicit TestMachine(ErasureLayout layout = {}, uint64_t seed = 1);

  FaultyDrive& drive(size_t index) const { return *drives_[index]; }
  StorageOptions& options() { return options_; }

  absl::StatusOr<std::unique_ptr<Storage>> Open() const;
  // All drives in use, with neither labels nor a catalog.
  std::unique_ptr<DriveSet> BareDrives() const;

  // Restarts the machine. With Reboot, its drives have lost nothing.
  void LosePower();
  void Reboot() { ++options_.boot; }

  std::vector<FaultyDrive::Contents> contents() const;
  void Become(const std::vector<FaultyDrive::Contents>& contents) const;

 private:
  ErasureLayout layout_;
  StorageOptions options_;
  std::vector<std::shared_ptr<FaultyDrive>> drives_;
};

}  // namespace embank
