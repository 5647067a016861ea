// What a restore requires of a checkpoint's record, manifests and row files, checked without a
// store. DataLoss: a restore would refuse it.

#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "embank/stored/catalog.pb.h"
#include "embank/stored/shard.pb.h"
#include "storage/drive/local_file.h"

namespace embank {

absl::Status CheckRecord(const stored::CheckpointRecord& record);

// Covers the manifest's tables and RocksDB's own files in it. `index` is its shard's, or one more
// than the last for the job files.
absl::Status CheckManifest(const stored::CheckpointRecord& record, int index,
                           const stored::SnapshotManifest& manifest);

// Checks one row file as its bytes pass. They wait in a file without a name in TMPDIR, or in memory
// if that folder takes no file. Errors other than DataLoss are about that file.
class RowFileCheck {
 public:
  static absl::StatusOr<RowFileCheck> Begin(const stored::SnapshotManifest::File& file);

  absl::Status Append(absl::string_view bytes);
  absl::Status Finish() const;

 private:
  RowFileCheck(const stored::SnapshotManifest::File& file, Descriptor scratch)
      : file_(file), scratch_(std::move(scratch)) {}

  const stored::SnapshotManifest::File& file_;
  Descriptor scratch_;
  uint64_t bytes_ = 0;
  uint32_t checksum_ = 0;
};

}  // namespace embank
