// The part of Store that removes the bytes of evicted rows from its files.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/shard/journal_span.h"
#include "src/store/layout.h"
#include "src/store/store.h"
#include "storage/base/clock.h"
#include "storage/base/executor.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

constexpr absl::Duration kLongestWaitForRemoval = absl::Seconds(20);
constexpr absl::Duration kRemovalPoll = absl::Milliseconds(50);

// Waits for background work, which has removed `what` once `is_removed` says so.
absl::Status AwaitRemoval(const std::string& what,
                          absl::FunctionRef<absl::StatusOr<bool>()> is_removed) {
  for (const absl::Time deadline = Now() + kLongestWaitForRemoval;; Sleep(kRemovalPoll)) {
    const absl::StatusOr<bool> removed = is_removed();
    if (removed.value_or(false)) return absl::OkStatus();
    if (Now() < deadline) continue;
    return absl::UnavailableError(
        absl::StrFormat("%s may still have the rows%s; see `embank status`, and purge again", what,
                        removed.ok() ? "" : absl::StrCat(" (", removed.status().message(), ")")));
  }
}

absl::Status CheckAllDrivesInUse(Storage& storage) {
  std::vector<std::string> away = storage.monitor().omitted_drives();
  for (const DriveReport& drive : storage.drives().reports()) {
    if (!drive.in_use() && !drive.retired) away.push_back(drive.path);
  }
  if (away.empty()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrFormat("the rows are evicted, but drive %s is left out and may keep their bytes; "
                      "purge again when it is back or replaced",
                      away.front()));
}

// Whether the local copy of a shard has no rows but those of its newest snapshot.
absl::StatusOr<bool> HasOnlyNewestFiles(Storage& storage, const ShardAddress& address) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListLocalFolder(address.work_folder));
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(".sst"); });
  if (names.empty()) return true;
  ASSIGN_OR_RETURN(const Catalog::Entry entry, storage.catalog().Get(address.catalog_key));
  ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::ShardRecord>(entry));
  ASSIGN_OR_RETURN(const auto newest,
                   SnapshotFolder(storage.files(), address.files_folder()).Read(record.snapshot()));
  return std::ranges::all_of(names, [&](const std::string& name) {
    const auto identity = LocalDb::IdentityOf(absl::StrCat(address.work_folder, "/", name));
    return std::ranges::count(newest.files(), identity.value_or(""), &SnapshotFile::identity) > 0;
  });
}

// Takes those of a shard's stored files out of `names` that are gone, or that its newest snapshot
// or a checkpoint needs.
absl::Status KeepUnneeded(Storage& storage, const Namespace& space, uint32_t index,
                          std::vector<std::string>& names) {
  const ShardAddress address = layout::AddressOf(space.record(), index, "");
  ASSIGN_OR_RETURN(const Catalog::Entry entry, storage.catalog().Get(address.catalog_key));
  ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::ShardRecord>(entry));
  ASSIGN_OR_RETURN(const auto checkpoints, space.checkpoints());
  std::set<std::string> manifests = layout::ManifestsIn(checkpoints, space.generation(), index);
  if (!record.snapshot().empty()) manifests.insert(record.snapshot());
  for (const std::string& name : manifests) {
    ASSIGN_OR_RETURN(const auto manifest,
                     SnapshotFolder(storage.files(), address.files_folder()).Read(name));
    for (const SnapshotFile& file : manifest.files()) std::erase(names, file.stored_name());
  }
  ASSIGN_OR_RETURN(const auto present, storage.files().List(address.files_folder()));
  std::erase_if(names, [&](const std::string& name) {
    return !name.ends_with(".sst") || std::ranges::count(present, name) == 0;
  });
  return absl::OkStatus();
}

// A shard's owner may hear of a deleted checkpoint late.
absl::Status AwaitUnneededFiles(Storage& storage, const Namespace& space, uint32_t index) {
  const ShardAddress address = layout::AddressOf(space.record(), index, "");
  ASSIGN_OR_RETURN(std::vector<std::string> names, storage.files().List(address.files_folder()));
  return AwaitRemoval("an old file of shard " + address.name, [&]() -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(KeepUnneeded(storage, space, index, names));
    return names.empty();
  });
}

}  // namespace

absl::Status Store::RemoveOldCopies(const Namespace& space, Owner::Shards shards) const {
  if (const std::shared_ptr<ServerJournal> journal = journals_.current()) {
    journal->StopRecyclingOlder();
    // The journal is shared, so every shard of every namespace keeps it.
    const uint64_t end = journal->end();
    RETURN_IF_ERROR(journal->Sync());
    for (const auto& shard : this->shards()) RETURN_IF_ERROR(InDoubt(*shard, shard->Snapshot()));
    RETURN_IF_ERROR(AwaitRemoval("a journal", [&] { return !journal->KeepsRecordsUpTo(end); }));
    RETURN_IF_ERROR(journal->Trim());
  }
  for (const uint32_t index : shards) {
    const ShardAddress address = layout::AddressOf(space.record(), index, options_.work_folder);
    RETURN_IF_ERROR(AwaitRemoval("a standby of shard " + address.name, [&] {
      return space.local().at(index) ? true : HasOnlyNewestFiles(storage_, address);
    }));
  }
  return absl::OkStatus();
}

absl::Status Store::EraseEvicted(const Namespace& space, Owner::Shards shards) {
  RETURN_IF_ERROR(CheckAllDrivesInUse(storage_));
  const DriveChanges before = storage_.drives().changes();
  ASSIGN_OR_RETURN(const Cluster::CatalogListing catalog, cluster_.ReadCatalog());
  space.ForgetDroppedTables();
  RETURN_IF_ERROR(space.VisitOwners(shards, std::mem_fn(&Owner::Compact)).status());
  RETURN_IF_ERROR(ParallelFor(2, [&](size_t part) {
    return part == 0 ? RemoveOldCopies(space, shards)
                     : cluster_.RemoveOldCopiesElsewhere(space.record(), shards);
  }));
  RETURN_IF_ERROR(AwaitRemoval("the journal of an earlier start", [&]() -> absl::StatusOr<bool> {
    journal_collector_.Hasten();
    ASSIGN_OR_RETURN(const auto folders, storage_.drives().List(kJournalsFolder));
    const std::shared_ptr<ServerJournal> own = journals_.current();
    return std::ranges::all_of(folders, [&](const std::string& folder) {
      const std::optional<uint64_t> id = JournalNamed(folder);
      return !id || (own && own->id() == *id) || cluster_.IsLive(*id);
    });
  }));
  for (const uint32_t index : shards) RETURN_IF_ERROR(AwaitUnneededFiles(storage_, space, index));
  ASSIGN_OR_RETURN(const Cluster::CatalogListing later, cluster_.ReadCatalog());
  if (storage_.drives().changes() == before && later.sessions == catalog.sessions)
    return CheckAllDrivesInUse(storage_);
  return absl::UnavailableError("a drive or a server has come or gone meanwhile; purge again");
}

}  // namespace embank
