// Redistributes the rows of some shards over another number of shards.

#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "embank/stored/shard.pb.h"
#include "src/shard/shard.h"

namespace embank {

// Each old shard is read once, in order, and becomes one file in each new shard.
class Resharder {
 public:
  // Only the rows of `tables` are kept.
  static absl::StatusOr<Resharder> Begin(const ShardContext& context,
                                         const std::vector<ShardAddress>& addresses,
                                         std::set<uint32_t> tables);

  // Takes one old shard: a snapshot, checked out as `db`.
  absl::Status Add(const stored::SnapshotManifest& manifest, const LocalDb& db);

  // Writes the first snapshot of each new shard.
  // Returns the names of the new shards' manifests.
  absl::StatusOr<std::vector<std::string>> Finish();

 private:
  struct Target {
    ShardAddress address;
    std::unique_ptr<LocalDb> db;
    std::map<uint32_t, stored::TableState> tables;
  };

  Resharder(const ShardContext& context, std::set<uint32_t> tables)
      : context_(context), tables_(std::move(tables)) {}

  // Opens a batch in each target that has none in `batches` yet, and then fills them all.
  absl::Status WithBatches(std::vector<LocalDb::Batch*>& batches,
                           absl::FunctionRef<absl::Status()> fill);
  absl::Status PartitionRows(const stored::TableState& table, const LocalDb& db,
                             const std::vector<LocalDb::Batch*>& batches);

  ShardContext context_;
  std::set<uint32_t> tables_;
  std::vector<Target> targets_;
};

}  // namespace embank
