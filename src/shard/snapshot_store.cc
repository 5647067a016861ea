#include "src/shard/snapshot_store.h"

#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "embank/stored/shard.pb.h"
#include "storage/base/checksum.h"
#include "storage/drive/local_file.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using Manifest = stored::SnapshotManifest;

absl::StatusOr<uint32_t> ChecksumOf(const std::string& local_path) {
  ASSIGN_OR_RETURN(const auto file, OpenLocalFile(local_path));
  uint32_t checksum = 0;
  RETURN_IF_ERROR(ReadInParts(*file, [&](absl::string_view part) {
    checksum = Crc32c(part, checksum);
    return absl::OkStatus();
  }));
  return checksum;
}

}  // namespace

SnapshotStore::SnapshotStore(std::shared_ptr<ShardClaim> claim, SnapshotFolder folder)
    : claim_(std::move(claim)),
      folder_(std::move(folder)),
      newest_name_(claim_->found_snapshot()),
      newest_(std::make_unique<Manifest>()) {}

SnapshotStore::~SnapshotStore() = default;

absl::StatusOr<std::unique_ptr<SnapshotStore>> SnapshotStore::Open(
    std::shared_ptr<ShardClaim> claim, SnapshotFolder folder) {
  std::unique_ptr<SnapshotStore> store(new SnapshotStore(std::move(claim), std::move(folder)));
  if (store->has_snapshot()) {
    ASSIGN_OR_RETURN(*store->newest_, store->folder_.Read(store->newest_name_));
  }
  return store;
}

void SnapshotStore::Adopt(const SnapshotFolder& from, const Manifest& manifest) {
  for (const Manifest::File& file : manifest.files()) {
    if (folder_.Link(from, file.stored_name()).ok()) {
      stored_[file.identity()] = {file.stored_name(), file.checksum()};
    }
  }
}

absl::Status SnapshotStore::Commit(Manifest manifest, LocalDb& db, uint64_t enrolment) {
  RETURN_IF_ERROR(db.WithFiles(
      [&](const LocalDb::Files& files) { return StoreFiles(db.folder(), files, manifest); }));
  // No name comes twice, not even when a restore that failed is repeated.
  const std::string name = absl::StrFormat("%06d-%016x.snapshot", claim_->epoch(),
                                           absl::Uniform<uint64_t>(absl::BitGen()));
  RETURN_IF_ERROR(folder_.Write(name, manifest));
  in_doubt_ = true;
  RETURN_IF_ERROR(claim_->Point(name, enrolment));
  in_doubt_ = false;
  newest_name_ = name;
  *newest_ = std::move(manifest);
  return absl::OkStatus();
}

absl::Status SnapshotStore::StoreFiles(const std::string& local_folder, const LocalDb::Files& files,
                                       Manifest& manifest) {
  for (const Manifest::File& file : newest_->files()) {
    stored_[file.identity()] = {file.stored_name(), file.checksum()};
  }
  for (const auto& [name, bytes] : files.tables) {
    const std::string local_path = absl::StrCat(local_folder, "/", name);
    ASSIGN_OR_RETURN(const std::string identity, LocalDb::IdentityOf(local_path));
    if (!stored_.contains(identity)) {
      const std::string stored_name = absl::StrFormat("%06d-%s.sst", claim_->epoch(), identity);
      ASSIGN_OR_RETURN(const uint32_t checksum, ChecksumOf(local_path));
      RETURN_IF_ERROR(folder_.Upload(local_path, stored_name));
      stored_[identity] = {stored_name, checksum};
    }
    Manifest::File& file = *manifest.add_files();
    file.set_local_name(name);
    file.set_stored_name(stored_[identity].name);
    file.set_checksum(stored_[identity].checksum);
    file.set_identity(identity);
    file.set_bytes(bytes);
  }
  manifest.mutable_metadata_files()->insert(files.metadata.begin(), files.metadata.end());
  return absl::OkStatus();
}

absl::Status SnapshotStore::Restock(const std::set<std::string>& paths, LocalDb& db) {
  return db.WithFiles([&](const LocalDb::Files& present) {
    for (const Manifest::File& file : newest_->files()) {
      if (!paths.contains(folder_.PathOf(file.stored_name())) ||
          !present.tables.contains(file.local_name())) {
        continue;
      }
      const std::string local_path = absl::StrCat(db.folder(), "/", file.local_name());
      RETURN_IF_ERROR(LocalDb::VerifyTable(local_path));
      RETURN_IF_ERROR(folder_.Reupload(local_path, file.stored_name()));
    }
    return absl::OkStatus();
  });
}

absl::Status SnapshotStore::CollectGarbage() {
  if (in_doubt_) return absl::OkStatus();
  stored_.clear();
  std::set<std::string> kept = pinned_;
  if (has_snapshot()) kept.insert(newest_name_);
  return folder_.KeepOnly(kept, claim_->epoch());
}

}  // namespace embank
