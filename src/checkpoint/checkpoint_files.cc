#include "src/checkpoint/checkpoint_files.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "embank/stored/shard.pb.h"
#include "src/checkpoint/resharder.h"
#include "src/checkpoint/restore_checks.h"
#include "src/checkpoint/transfers.h"
#include "src/store/layout.h"
#include "src/table/limits.h"
#include "storage/base/status.h"
#include "storage/drive/folder_drive.h"
#include "storage/drive/local_file.h"

namespace embank {

namespace {

using Manifest = stored::SnapshotManifest;

// The files were verified a moment ago, so any damage is to the local copy, and worth a retry.
absl::StatusOr<std::unique_ptr<LocalDb>> OpenVerified(const Manifest& manifest,
                                                      const std::string& folder,
                                                      const ShardContext& context) {
  auto db = LocalDb::Open(folder, context.blocks, LocalNamesIn(manifest));
  if (absl::IsDataLoss(db.status())) return absl::UnavailableError(db.status().message());
  return db;
}

}  // namespace

CheckpointFiles::CheckpointFiles(const Store& store, const stored::NamespaceRecord& space,
                                 const stored::CheckpointRecord& checkpoint)
    : checkpoint_(checkpoint), temporary_folder_(StagingFolder(store, NewUid())) {
  for (int index = 0; index < layout::ManifestCount(checkpoint); ++index) {
    snapshots_.emplace_back(store.storage().files(),
                            layout::ManifestFolder(space, checkpoint, index),
                            &store.storage().damage());
  }
}

CheckpointFiles::CheckpointFiles(const Store& store, uint64_t token,
                                 const stored::CheckpointRecord& checkpoint)
    : checkpoint_(checkpoint),
      temporary_folder_(StagingFolder(store, token)),
      staged_(NewFolderDrive(temporary_folder_)) {
  for (int shard = 0; shard < layout::ManifestCount(checkpoint); ++shard)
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
    RETURN_IF_ERROR(snapshots_[shard].VerifyMetadata(checkpoint_.manifests(shard), manifest));
    RETURN_IF_ERROR(CheckManifest(checkpoint_, shard, manifest));
    if (!staged_) RETURN_IF_ERROR(snapshots_[shard].DropCaches(manifest));
    RETURN_IF_ERROR(snapshots_[shard].CheckOutVerified(manifest, folder));
    return manifest;
  };
  absl::StatusOr<Manifest> manifest = check_out();
  RETURN_IF_ERROR(Explain(manifest.status()));
  return manifest;
}

absl::Status CheckpointFiles::Explain(const absl::Status& outcome) const {
  if (outcome.ok()) return outcome;
  const char* remedy = staged_ ? "; use another copy"
                               : "; use another checkpoint or a copy of this one, and delete it";
  return {outcome.code(),
          absl::StrFormat("checkpoint '%s' cannot be used: %s%s", checkpoint_.info().name(),
                          outcome.message(), absl::IsDataLoss(outcome) ? remedy : "")};
}

absl::StatusOr<Manifest> CheckpointFiles::ReadJobFiles(
    absl::FunctionRef<absl::Status(const SnapshotFile&, absl::string_view)> visit) const {
  const SnapshotFolder& folder = snapshots_.back();
  ASSIGN_OR_RETURN(Manifest manifest, folder.Read(checkpoint_.job_folder()));
  RETURN_IF_ERROR(CheckManifest(checkpoint_, checkpoint_.manifests_size(), manifest));
  if (!staged_) RETURN_IF_ERROR(folder.DropCaches(manifest));
  for (const SnapshotFile& part : manifest.files()) {
    ASSIGN_OR_RETURN(const std::string contents, folder.Get(part));
    RETURN_IF_ERROR(visit(part, contents));
  }
  return manifest;
}

absl::Status CheckpointFiles::CopyJobFiles(const SnapshotFolder& to,
                                           const std::string& manifest_name) const {
  const absl::StatusOr<Manifest> manifest =
      ReadJobFiles([&](const SnapshotFile& part, absl::string_view bytes) {
        return to.Put(part.stored_name(), bytes);
      });
  RETURN_IF_ERROR(Explain(manifest.status()));
  return to.Write(manifest_name, *manifest);
}

absl::Status CheckpointFiles::Verify(absl::FunctionRef<void()> advance) const {
  for (int shard = 0; shard < checkpoint_.manifests_size(); ++shard) {
    RETURN_IF_ERROR(CheckOut(shard, scratch_folder()).status());
    advance();
  }
  if (checkpoint_.job_folder().empty()) return absl::OkStatus();
  return Explain(ReadJobFiles([](const SnapshotFile&, absl::string_view) {
                   return absl::OkStatus();
                 }).status());
}

absl::StatusOr<CheckpointFiles::Rebuilt> CheckpointFiles::Rebuild(
    const ShardContext& context, const std::vector<ShardAddress>& addresses,
    absl::FunctionRef<void()> advance) const {
  Rebuilt rebuilt;
  const auto count = [&](const Manifest& saved) {
    for (const stored::TableState& table : saved.tables())
      rebuilt.facts[table.table()].Add(TableFacts::Of(table));
    advance();
  };
  const int shards = checkpoint_.manifests_size();
  if (std::cmp_equal(addresses.size(), shards)) {
    // With the same number of shards every id stays in its shard, so the files are used unchanged.
    for (int shard = 0; shard < shards; ++shard) {
      ASSIGN_OR_RETURN(const Manifest saved, CheckOut(shard, addresses[shard].work_folder));
      ASSIGN_OR_RETURN(const auto db, OpenVerified(saved, addresses[shard].work_folder, context));
      Manifest manifest;
      *manifest.mutable_tables() = saved.tables();
      manifest.set_needs_reclaiming(saved.needs_reclaiming());
      const Shard::Origin origin{snapshots_[shard], saved};
      ASSIGN_OR_RETURN(rebuilt.manifests.emplace_back(),
                       Shard::CreateFromDb(context, addresses[shard], std::move(manifest), *db,
                                           staged_ ? nullptr : &origin));
      count(saved);
    }
    return rebuilt;
  }

  std::set<uint32_t> tables;
  for (const stored::TableRecord& table : checkpoint_.tables()) tables.insert(table.number());
  ASSIGN_OR_RETURN(Resharder resharder, Resharder::Begin(context, addresses, std::move(tables)));
  for (int shard = 0; shard < shards; ++shard) {
    ASSIGN_OR_RETURN(const Manifest saved, CheckOut(shard, scratch_folder()));
    ASSIGN_OR_RETURN(const auto db, OpenVerified(saved, scratch_folder(), context));
    RETURN_IF_ERROR(resharder.Add(saved, *db));
    count(saved);
  }
  ASSIGN_OR_RETURN(rebuilt.manifests, resharder.Finish());
  return rebuilt;
}

}  // namespace embank
