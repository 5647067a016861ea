#include "src/checkpoint/checkpoint_files.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "embank/stored/shard.pb.h"
#include "src/checkpoint/resharder.h"
#include "src/checkpoint/transfers.h"
#include "src/store/layout.h"
#include "src/table/limits.h"
#include "storage/drive/folder_drive.h"
#include "storage/drive/local_file.h"
#include "storage/base/status.h"

namespace embank {

namespace {

using Manifest = stored::SnapshotManifest;

// Rows are cached at the manifest's width and stepped at the record's, so the two must agree.
absl::Status CheckWidths(const stored::CheckpointRecord& checkpoint, const Manifest& manifest) {
  for (const stored::TableState& state : manifest.tables()) {
    const auto record =
        std::ranges::find(checkpoint.tables(), state.table(), &stored::TableRecord::number);
    if (record == checkpoint.tables().end()) continue;
    ASSIGN_OR_RETURN(const auto entry, TableEntry::Make(*record));
    ASSIGN_OR_RETURN(const auto table, Table::Parse(state.table(), state.definition()));
    if (table->floats_per_row() != entry->table->floats_per_row()) {
      return absl::DataLossError(TableLabel(table->name()) +
                                 " has another width in a manifest; use another copy");
    }
  }
  return absl::OkStatus();
}

}  // namespace

CheckpointFiles::CheckpointFiles(const Store& store, const stored::NamespaceRecord& space,
                                 const stored::CheckpointRecord& checkpoint)
    : checkpoint_(checkpoint), temporary_folder_(StagingFolder(store, NewUid())) {
  const stored::NamespaceRecord home = layout::HomeOf(space, checkpoint);
  for (uint32_t shard = 0; shard < home.shards(); ++shard) {
    snapshots_.emplace_back(store.storage().files(),
                            layout::AddressOf(home, shard, "").files_folder());
  }
}

CheckpointFiles::CheckpointFiles(const Store& store, uint64_t token,
                                 const stored::CheckpointRecord& checkpoint)
    : checkpoint_(checkpoint),
      temporary_folder_(StagingFolder(store, token)),
      staged_(NewFolderDrive(temporary_folder_)) {
  for (int shard = 0; shard < checkpoint.manifests_size(); ++shard)
    snapshots_.emplace_back(*staged_, absl::StrCat(shard));
}

CheckpointFiles::~CheckpointFiles() { RemoveLocal(temporary_folder_).IgnoreError(); }

absl::StatusOr<Manifest> CheckpointFiles::CheckOut(int shard, const std::string& folder) const {
  const auto check_out = [&]() -> absl::StatusOr<Manifest> {
    if (staged_ &&
        ListLocalFolder(temporary_folder_).value_or(std::vector<std::string>()).empty()) {
      return absl::FailedPreconditionError(
          "the files that were sent are gone, as after a restart of the server; restore again");
    }
    RETURN_IF_ERROR(
        CheckPathName("manifest", checkpoint_.manifests(shard), kMaxCheckpointNameBytes));
    ASSIGN_OR_RETURN(Manifest manifest, snapshots_[shard].Read(checkpoint_.manifests(shard)));
    RETURN_IF_ERROR(CheckWidths(checkpoint_, manifest));
    if (!staged_) RETURN_IF_ERROR(snapshots_[shard].DropCaches(manifest));
    RETURN_IF_ERROR(snapshots_[shard].CheckOutVerified(manifest, folder));
    return manifest;
  };
  absl::StatusOr<Manifest> manifest = check_out();
  RETURN_IF_ERROR(Annotate(manifest.status(), absl::StrFormat("checkpoint '%s' cannot be used",
                                                              checkpoint_.info().name())));
  return manifest;
}

absl::Status CheckpointFiles::Verify(absl::FunctionRef<void()> advance) const {
  for (int shard = 0; shard < checkpoint_.manifests_size(); ++shard) {
    RETURN_IF_ERROR(CheckOut(shard, scratch_folder()).status());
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
      const Shard::Origin origin{snapshots_[shard], saved};
      RETURN_IF_ERROR(Shard::Seed(context, addresses[shard], std::move(manifest), *db,
                                  staged_ ? nullptr : &origin));
      advance();
    }
    return absl::OkStatus();
  }

  std::set<uint32_t> tables;
  for (const stored::TableRecord& table : checkpoint_.tables()) tables.insert(table.number());
  ASSIGN_OR_RETURN(Resharder resharder, Resharder::Begin(context, addresses, std::move(tables)));
  for (int shard = 0; shard < shards; ++shard) {
    ASSIGN_OR_RETURN(const Manifest saved, CheckOut(shard, scratch_folder()));
    ASSIGN_OR_RETURN(const auto db, LocalDb::Open(scratch_folder(), context.blocks));
    RETURN_IF_ERROR(resharder.Add(saved, *db));
    advance();
  }
  return resharder.Finish();
}

}  // namespace embank
