#include "src/shard/snapshot_store.h"

#include "absl/strings/str_format.h"
#include "embank/stored/shard.pb.h"
#include "storage/base/invariant.h"
#include "storage/base/random.h"
#include "storage/base/status.h"
#include "storage/drive/file_checksum.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

using Manifest = stored::SnapshotManifest;

// Computes the checksum of a file for which RocksDB has none. The blocks are verified after the
// checksum is computed, so whenever damage occurs, the result is never the checksum of damaged
// bytes.
absl::StatusOr<uint32_t> VerifiedChecksumOf(const std::string& local_path) {
  ASSIGN_OR_RETURN(const auto file, OpenLocalFile(local_path));
  ASSIGN_OR_RETURN(const uint32_t checksum, ChecksumOf(*file, Unpaced));
  RETURN_IF_ERROR(LocalDb::VerifyTable(local_path));
  return checksum;
}

// Passes on the result of reading one of the database's files, and reports a DataLoss to `db`.
absl::Status NoteIfDamaged(const LocalDb& db, const absl::Status& outcome) {
  return absl::IsDataLoss(outcome) ? db.NoteDamage(outcome.message()) : outcome;
}

}  // namespace

SnapshotStore::SnapshotStore(std::shared_ptr<ShardClaim> claim, SnapshotFolder folder)
    : claim_(std::move(claim)),
      folder_(std::move(folder)),
      newest_name_(claim_->found_snapshot()),
      newest_(std::make_shared<Manifest>()) {}

absl::StatusOr<std::unique_ptr<SnapshotStore>> SnapshotStore::Open(
    std::shared_ptr<ShardClaim> claim, SnapshotFolder folder) {
  std::unique_ptr<SnapshotStore> store(new SnapshotStore(std::move(claim), std::move(folder)));
  if (store->has_snapshot()) {
    ASSIGN_OR_RETURN(Manifest newest, store->folder_.Read(store->newest_name_));
    store->newest_ = std::make_shared<Manifest>(std::move(newest));
  }
  return store;
}

void SnapshotStore::LinkFrom(const SnapshotFolder& from, const Manifest& manifest) {
  for (const Manifest::File& file : manifest.files()) {
    if (folder_.Link(from, file.stored_name()).ok()) stored_[file.identity()] = file;
  }
}

absl::StatusOr<SnapshotStore::Draft> SnapshotStore::Write(Manifest manifest, const LocalDb& db,
                                                          const LocalDb::Files& files) {
  EMBANK_INVARIANT(manifest.position() >= newest_->position(), "a snapshot at position ",
                   manifest.position(), " follows one at ", newest_->position());
  for (const auto& [name, table] : files.tables) {
    ASSIGN_OR_RETURN(*manifest.add_files(), StoreFile(db, name, table));
  }
  manifest.mutable_metadata_files()->insert(files.metadata.begin(), files.metadata.end());
  return WriteManifest(std::move(manifest));
}

absl::StatusOr<SnapshotStore::Draft> SnapshotStore::Continue(
    const std::vector<JournalSpan>& inherited, const JournalSpan& next) {
  Manifest manifest = *newest_;
  manifest.clear_inherited();
  for (const JournalSpan& span : inherited) span.Save(*manifest.add_inherited());
  manifest.clear_next();
  next.Save(*manifest.mutable_next());
  return WriteManifest(std::move(manifest));
}

absl::StatusOr<SnapshotStore::Draft> SnapshotStore::WriteManifest(Manifest manifest) {
  // The name is random so that it is never reused, not even when a failed restore is repeated.
  const std::string name = absl::StrFormat("%06d-%016x.snapshot", claim_->epoch(), RandomBits());
  RETURN_IF_ERROR(folder_.Write(name, manifest));
  in_doubt_ = true;
  return Draft{name, std::make_shared<Manifest>(std::move(manifest))};
}

ShardClaim::Basis SnapshotStore::BasisOf(const Draft& draft) const {
  ShardClaim::Basis basis{claim_.get(), draft.name};
  for (const stored::JournalSpan& span : draft.manifest->inherited())
    basis.spans.push_back(JournalSpan::Of(span));
  if (draft.manifest->next().journal() != 0)
    basis.spans.push_back(JournalSpan::Of(draft.manifest->next()));
  return basis;
}

void SnapshotStore::Adopt(Draft draft) {
  in_doubt_ = false;
  newest_name_ = std::move(draft.name);
  newest_ = std::move(draft.manifest);
}

absl::Status SnapshotStore::Commit(Manifest manifest, const LocalDb& db,
                                   const LocalDb::Files& files) {
  ASSIGN_OR_RETURN(Draft draft, Write(std::move(manifest), db, files));
  RETURN_IF_ERROR(ShardClaim::Commit({{BasisOf(draft)}}));
  Adopt(std::move(draft));
  return absl::OkStatus();
}

absl::StatusOr<SnapshotFile> SnapshotStore::StoreFile(const LocalDb& db, const std::string& name,
                                                      const LocalDb::TableFile& table) {
  // The local name is enough to recognise a file of the newest snapshot. The database was either
  // opened from that snapshot or stored as it, and RocksDB reuses no name while it is open.
  const auto known = std::ranges::find(newest_->files(), name, &SnapshotFile::local_name);
  if (known != newest_->files().end() && table.bytes == known->bytes() &&
      table.checksum.value_or(known->checksum()) == known->checksum()) {
    return *known;
  }
  const std::string local_path = absl::StrCat(db.folder(), "/", name);
  if (!stored_.contains(table.identity)) {
    const absl::StatusOr<uint32_t> checksum =
        table.checksum ? *table.checksum : VerifiedChecksumOf(local_path);
    RETURN_IF_ERROR(NoteIfDamaged(db, checksum.status()));
    SnapshotFile file;
    file.set_stored_name(absl::StrFormat("%06d-%s.sst", claim_->epoch(), table.identity));
    file.set_identity(table.identity);
    file.set_bytes(table.bytes);
    file.set_checksum(*checksum);
    file.set_verified(true);
    RETURN_IF_ERROR(NoteIfDamaged(db, folder_.Upload({local_path, *checksum}, file.stored_name())));
    stored_[table.identity] = std::move(file);
  }
  SnapshotFile file = stored_[table.identity];
  file.set_local_name(name);
  return file;
}

absl::StatusOr<bool> SnapshotStore::Reupload(const std::set<std::string>& paths, const LocalDb& db,
                                             const LocalDb::Files& present) {
  bool is_replaceable = paths.contains(folder_.PathOf(newest_name_));

  for (const SnapshotFile& file : newest_->files()) {
    if (!paths.contains(folder_.PathOf(file.stored_name()))) continue;
    if (!present.tables.contains(file.local_name())) {
      is_replaceable = true;
      continue;
    }
    const FinishedFile local{absl::StrCat(db.folder(), "/", file.local_name()), file.checksum()};
    absl::Status stored = VerifyFinishedFile(local, Unpaced);
    if (stored.ok()) stored = LocalDb::VerifyTable(local.path);
    if (stored.ok()) stored = folder_.Reupload(local, file.stored_name());
    if (!absl::IsDataLoss(stored)) RETURN_IF_ERROR(stored);
    NoteIfDamaged(db, stored).IgnoreError();
  }
  return is_replaceable;
}

absl::Status SnapshotStore::CollectGarbage() {
  if (in_doubt_) return absl::OkStatus();
  stored_.clear();
  std::set<std::string> kept = pinned_;
  if (has_snapshot()) kept.insert(newest_name_);
  return folder_.KeepOnly(kept, claim_->epoch());
}

}  // namespace embank
