#include "src/checkpoint/checkpoint_files.h"

#include "absl/strings/str_format.h"
#include "embank/stored/shard.pb.h"
#include "src/checkpoint/resharder.h"
#include "src/cluster/layout.h"
#include "storage/local_file.h"
#include "storage/status.h"

namespace embank {

using Manifest = stored::SnapshotManifest;

CheckpointFiles::CheckpointFiles(const Store& store, const stored::NamespaceRecord& space,
                                 const stored::CheckpointRecord& checkpoint)
    : drive_(store.drive()),
      home_(layout::HomeOf(space, checkpoint)),
      checkpoint_(checkpoint),
      scratch_folder_(absl::StrCat(store.options().work_folder, "/", layout::Folder(space.uid()),
                                   "/scratch")) {}

CheckpointFiles::~CheckpointFiles() { RemoveLocal(scratch_folder_).IgnoreError(); }

absl::StatusOr<Manifest> CheckpointFiles::CheckOut(int shard, const std::string& folder) const {
  const SnapshotFolder snapshots(drive_, layout::AddressOf(home_, shard, "").files_folder());
  absl::StatusOr<Manifest> manifest = snapshots.Read(checkpoint_.manifests(shard));
  RETURN_IF_ERROR(
      Annotate(manifest.ok() ? snapshots.CheckOutVerified(*manifest, folder) : manifest.status(),
               absl::StrFormat("checkpoint '%s' cannot be used", checkpoint_.info().name())));
  return manifest;
}

absl::Status CheckpointFiles::Verify(absl::FunctionRef<void()> advance) const {
  for (int shard = 0; shard < checkpoint_.manifests_size(); ++shard) {
    RETURN_IF_ERROR(CheckOut(shard, scratch_folder_).status());
    advance();
  }
  return absl::OkStatus();
}

absl::Status CheckpointFiles::Rebuild(const ShardContext& context,
                                      const std::vector<ShardAddress>& addresses,
                                      absl::FunctionRef<void()> advance) const {
  const int shards = checkpoint_.manifests_size();
  if (std::cmp_equal(addresses.size(), shards)) {
    // Every id stays in its shard, so the files serve as they are.
    for (int shard = 0; shard < shards; ++shard) {
      ASSIGN_OR_RETURN(const Manifest saved, CheckOut(shard, addresses[shard].work_folder));
      ASSIGN_OR_RETURN(const auto db, LocalDb::Open(addresses[shard].work_folder, context.blocks));
      Manifest manifest;
      *manifest.mutable_tables() = saved.tables();
      manifest.set_needs_reclaiming(saved.needs_reclaiming());
      RETURN_IF_ERROR(Shard::Seed(context, addresses[shard], std::move(manifest), *db));
      advance();
    }
    return absl::OkStatus();
  }

  std::set<uint32_t> tables;
  for (const stored::TableRecord& table : checkpoint_.tables()) tables.insert(table.number());
  ASSIGN_OR_RETURN(Resharder resharder, Resharder::Begin(context, addresses, std::move(tables)));
  for (int shard = 0; shard < shards; ++shard) {
    ASSIGN_OR_RETURN(const Manifest saved, CheckOut(shard, scratch_folder_));
    ASSIGN_OR_RETURN(const auto db, LocalDb::Open(scratch_folder_, context.blocks));
    RETURN_IF_ERROR(resharder.Add(saved, *db));
    advance();
  }
  return resharder.Finish();
}

}  // namespace embank
