// Checks and repairs one stored file at a time, whether it is kept whole or in pieces.

#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "src/shard/snapshot.h"
#include "storage/pool/storage.h"

namespace embank {

// `entry` is the file's in the Inventory. DataLoss: the file cannot be read whole. NotFound: it is
// missing, or has just been removed. Cancelled: `pace` said so. Thread-safe.
class FileChecker {
 public:
  // To check its blocks, a table is fetched into a folder of its own in the local `scratch_folder`.
  static std::unique_ptr<FileChecker> For(Storage& storage, std::string scratch_folder);
  virtual ~FileChecker() = default;

  // How many of the file's pieces may be lost, going by their headers and sizes alone.
  virtual absl::StatusOr<int> SparePieces(const std::string& path) const = 0;

  // Reads every byte from the disks, and leaves what it finds for Repair.
  virtual absl::Status Scrub(const std::string& path, const SnapshotFile& entry,
                             Pace pace) const = 0;

  // Rebuilds what the parity allows, and returns the file's spare pieces. It reads every byte if
  // `thorough`, or if the file is known to be damaged. It takes a file that turns out to be sound
  // out of the DamageRegistry.
  absl::StatusOr<int> Repair(const std::string& path, const SnapshotFile& entry, bool thorough,
                             Pace pace) const;

 protected:
  FileChecker(Storage& storage, std::string scratch_folder)
      : storage_(storage), scratch_folder_(std::move(scratch_folder)) {}

  Storage& storage() const { return storage_; }

  // Checks what checksums of the whole file or of its pieces cannot tell: that it was sound when
  // they were taken.
  absl::Status VerifyContents(const std::string& path, const SnapshotFile& entry) const;

 private:
  // The part of Repair that depends on how the file is stored. `read_all` reads every byte.
  virtual absl::StatusOr<int> RepairStored(const std::string& path, const SnapshotFile& entry,
                                           bool read_all, Pace pace) const = 0;

  Storage& storage_;
  const std::string scratch_folder_;
};

}  // namespace embank
