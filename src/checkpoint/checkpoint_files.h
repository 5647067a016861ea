// Reads a checkpoint's snapshots, to verify them or to build shards from them.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/store/store.h"

namespace embank {

// Its methods check every block that they read, and call `advance` after each of the checkpoint's
// shards. DataLoss: names the checkpoint and a damaged file. One runs at a time in a namespace.
class CheckpointFiles {
 public:
  // `checkpoint` belongs to `space`, and outlives this.
  CheckpointFiles(const Store& store, const stored::NamespaceRecord& space,
                  const stored::CheckpointRecord& checkpoint);
  // The same for a copy whose files were staged under `token`. They are removed with this.
  CheckpointFiles(const Store& store, uint64_t token, const stored::CheckpointRecord& checkpoint);
  CheckpointFiles(const CheckpointFiles&) = delete;
  CheckpointFiles& operator=(const CheckpointFiles&) = delete;
  ~CheckpointFiles();

  absl::Status Verify(absl::FunctionRef<void()> advance) const;

  struct Rebuilt {
    std::vector<std::string> manifests;  // For each new shard.
    Owner::FactsByTable facts;           // As the checkpoint has them.
  };
  // Writes the checkpoint's rows as the first snapshots of the new shards at `addresses`. Their
  // number need not be the checkpoint's.
  absl::StatusOr<Rebuilt> Rebuild(const ShardContext& context,
                                  const std::vector<ShardAddress>& addresses,
                                  absl::FunctionRef<void()> advance) const;

  // Writes the job files to another folder, with a manifest of that name.
  absl::Status CopyJobFiles(const SnapshotFolder& to, const std::string& manifest_name) const;

 private:
  std::string scratch_folder() const { return temporary_folder_ + "/scratch"; }
  absl::StatusOr<stored::SnapshotManifest> CheckOut(int shard, const std::string& folder) const;
  // Passes each part of the job files to `visit`, and returns their manifest.
  absl::StatusOr<stored::SnapshotManifest> ReadJobFiles(
      absl::FunctionRef<absl::Status(const SnapshotFile&, absl::string_view)> visit) const;
  absl::Status Explain(const absl::Status& outcome) const;

  const stored::CheckpointRecord& checkpoint_;
  const std::string temporary_folder_;
  std::unique_ptr<Drive> staged_;
  std::vector<SnapshotFolder> snapshots_;  // As layout::ManifestName numbers them.
};

}  // namespace embank
