#include "src/shard/snapshot_store.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "embank/stored/catalog.pb.h"
#include "embank/stored/shard.pb.h"
#include "storage/envelope.h"
#include "storage/local_file.h"
#include "storage/status.h"

namespace embank {
namespace {

using Manifest = stored::SnapshotManifest;

constexpr absl::string_view kMagic = "EMBKSNAP";

// The catalog says that the file exists, so its absence is a loss and no mere miss.
absl::Status MissingIsLoss(const absl::Status& status) {
  if (!absl::IsNotFound(status)) return status;
  return absl::DataLossError(absl::StrCat("the newest snapshot lacks a file (", status.message(),
                                          "); restore the store from a backup"));
}

bool Holds(const std::string& local_path, const Manifest::File& file) {
  const auto opened = OpenLocalFile(local_path);
  return opened.ok() && (*opened)->size() == file.bytes() &&
         LocalDb::IdentityOf(local_path).value_or("") == file.identity();
}

}  // namespace

SnapshotStore::SnapshotStore(Catalog& catalog, std::string key, Drive& drive, std::string folder)
    : catalog_(catalog),
      key_(std::move(key)),
      drive_(drive),
      folder_(std::move(folder)),
      newest_(std::make_unique<Manifest>()) {}

SnapshotStore::~SnapshotStore() = default;

absl::StatusOr<std::unique_ptr<SnapshotStore>> SnapshotStore::Claim(Catalog& catalog,
                                                                    std::string key, Drive& drive,
                                                                    std::string folder) {
  ASSIGN_OR_RETURN(const Catalog::Entry entry, catalog.Get(key));
  ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::ShardRecord>(entry));
  std::unique_ptr<SnapshotStore> store(
      new SnapshotStore(catalog, std::move(key), drive, std::move(folder)));
  store->revision_ = entry.revision;
  store->epoch_ = record.epoch() + 1;
  RETURN_IF_ERROR(store->Point(record.snapshot()));
  if (!record.snapshot().empty()) {
    const std::string path = store->PathOf(record.snapshot());
    const absl::StatusOr<std::string> sealed = drive.Get(path);
    RETURN_IF_ERROR(MissingIsLoss(sealed.status()));
    ASSIGN_OR_RETURN(*store->newest_,
                     UnsealMessage<Manifest>(kMagic, *sealed, drive.Describe(path)));
  }
  return store;
}

absl::Status SnapshotStore::Point(const std::string& manifest_name) {
  stored::ShardRecord record;
  record.set_epoch(epoch_);
  record.set_snapshot(manifest_name);
  ASSIGN_OR_RETURN(revision_, catalog_.Commit({.expected_revisions = {{key_, revision_}},
                                               .puts = {{key_, record.SerializeAsString()}}}));
  newest_name_ = manifest_name;
  return absl::OkStatus();
}

absl::Status SnapshotStore::CheckOut(const std::string& local_folder) {
  const auto local = [&](const std::string& name) { return absl::StrCat(local_folder, "/", name); };
  RETURN_IF_ERROR(MakeLocalFolder(local_folder));
  absl::flat_hash_set<std::string> kept;
  for (const Manifest::File& file : newest_->files()) {
    if (Holds(local(file.local_name()), file)) kept.insert(file.local_name());
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> present, ListLocalFolder(local_folder));
  for (const std::string& name : present) {
    if (!kept.contains(name)) RETURN_IF_ERROR(RemoveLocal(local(name)));
  }
  for (const Manifest::File& file : newest_->files()) {
    if (kept.contains(file.local_name())) continue;
    const std::string path = PathOf(file.stored_name());
    RETURN_IF_ERROR(MissingIsLoss(drive_.Download(path, local(file.local_name()))));
    if (!Holds(local(file.local_name()), file)) {
      return absl::DataLossError(
          absl::StrCat(drive_.Describe(path), " is damaged; restore the store from a backup"));
    }
  }
  for (const auto& [name, contents] : newest_->metadata_files()) {
    ASSIGN_OR_RETURN(const auto file, CreateLocalFile(local(name)));
    RETURN_IF_ERROR(file->Append({{contents}}));
  }
  return absl::OkStatus();
}

absl::Status SnapshotStore::Commit(Manifest manifest, LocalDb& db) {
  RETURN_IF_ERROR(db.WithFiles(
      [&](const LocalDb::Files& files) { return StoreFiles(db.folder(), files, manifest); }));
  const std::string name = absl::StrFormat("%06d-%06d.snapshot", epoch_, attempts_);
  RETURN_IF_ERROR(drive_.Put(PathOf(name), Seal(kMagic, manifest.SerializeAsString())));
  ++attempts_;  // The catalog may point to this name even if it reports a failure.
  RETURN_IF_ERROR(Point(name));
  *newest_ = std::move(manifest);
  return absl::OkStatus();
}

absl::Status SnapshotStore::StoreFiles(const std::string& local_folder, const LocalDb::Files& files,
                                       Manifest& manifest) {
  for (const Manifest::File& file : newest_->files()) stored_[file.identity()] = file.stored_name();
  for (const auto& [name, bytes] : files.tables) {
    const std::string local_path = absl::StrCat(local_folder, "/", name);
    ASSIGN_OR_RETURN(const std::string identity, LocalDb::IdentityOf(local_path));
    if (!stored_.contains(identity)) {
      const std::string stored_name = absl::StrFormat("%06d-%s.sst", epoch_, identity);
      RETURN_IF_ERROR(drive_.Upload(local_path, PathOf(stored_name)));
      stored_[identity] = stored_name;
    }
    Manifest::File& file = *manifest.add_files();
    file.set_local_name(name);
    file.set_stored_name(stored_[identity]);
    file.set_identity(identity);
    file.set_bytes(bytes);
  }
  manifest.mutable_metadata_files()->insert(files.metadata.begin(), files.metadata.end());
  return absl::OkStatus();
}

absl::Status SnapshotStore::CollectGarbage() {
  stored_.clear();
  absl::flat_hash_set<std::string> needed = {newest_name_};
  for (const Manifest::File& file : newest_->files()) needed.insert(file.stored_name());
  ASSIGN_OR_RETURN(const std::vector<std::string> names, drive_.List(folder_));
  for (const std::string& name : names) {
    uint64_t epoch = 0;
    if (!needed.contains(name) && absl::SimpleAtoi(name.substr(0, name.find('-')), &epoch) &&
        epoch <= epoch_) {
      RETURN_IF_ERROR(drive_.Remove(PathOf(name)));
    }
  }
  return absl::OkStatus();
}

std::string SnapshotStore::PathOf(const std::string& name) const {
  return absl::StrCat(folder_, "/", name);
}

}  // namespace embank
