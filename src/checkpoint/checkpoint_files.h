// Reads a checkpoint's snapshots, to verify them or to build shards from them.

#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/cluster/store.h"

namespace embank {

// Both methods check every block, and call `advance` after each of the checkpoint's shards.
// DataLoss: names the checkpoint and a damaged file. One runs at a time in a namespace.
class CheckpointFiles {
 public:
  // `checkpoint` belongs to `space`, and outlives this.
  CheckpointFiles(const Store& store, const stored::NamespaceRecord& space,
                  const stored::CheckpointRecord& checkpoint);
  CheckpointFiles(const CheckpointFiles&) = delete;
  CheckpointFiles& operator=(const CheckpointFiles&) = delete;
  ~CheckpointFiles();

  absl::Status Verify(absl::FunctionRef<void()> advance) const;

  // Seeds the shards at `addresses`, however many they are, with the checkpoint's rows.
  absl::Status Rebuild(const ShardContext& context, const std::vector<ShardAddress>& addresses,
                       absl::FunctionRef<void()> advance) const;

 private:
  absl::StatusOr<stored::SnapshotManifest> CheckOut(int shard, const std::string& folder) const;

  Drive& drive_;
  const stored::NamespaceRecord home_;
  const stored::CheckpointRecord& checkpoint_;
  const std::string scratch_folder_;
};

}  // namespace embank
