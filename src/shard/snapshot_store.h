// One shard's snapshots on the drives, and its entry in the catalog.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "src/shard/snapshot.h"
#include "storage/catalog.h"
#include "storage/drive.h"
#include "storage/local_db.h"

namespace embank {

// A snapshot exists from the moment the catalog points to it.
// Not thread-safe.
class SnapshotStore {
 public:
  // Takes the shard over by raising its epoch, and reads its newest snapshot.
  static absl::StatusOr<std::unique_ptr<SnapshotStore>> Claim(Catalog& catalog, std::string key,
                                                              SnapshotFolder folder);
  // The same for a shard that starts afresh, whatever an earlier attempt has left. Its epoch is
  // above that attempt's, so that none of those files can pass for its own, and above
  // `least_epoch`.
  static absl::StatusOr<std::unique_ptr<SnapshotStore>> ClaimAfresh(Catalog& catalog,
                                                                    std::string key,
                                                                    SnapshotFolder folder,
                                                                    uint64_t least_epoch);
  ~SnapshotStore();

  uint64_t epoch() const { return epoch_; }

  bool has_snapshot() const { return !newest_name_.empty(); }

  // Empty, with position 0, if the shard has never had a snapshot.
  const stored::SnapshotManifest& newest() const { return *newest_; }

  const std::string& newest_name() const { return newest_name_; }
  const SnapshotFolder& folder() const { return folder_; }

  // Links the files of a snapshot from an earlier epoch, where that can be done, so that the next
  // Commit need not store them.
  void Adopt(const SnapshotFolder& from, const stored::SnapshotManifest& manifest);

  // Stores the files of `db`, adds them to `manifest` and makes that the newest snapshot. After a
  // failure, a restart finds either snapshot, so the journal must go on covering both.
  // Aborted: another owner has claimed the shard.
  absl::Status Commit(stored::SnapshotManifest manifest, LocalDb& db);

  // Stores the newest snapshot's files at these paths again, as far as `db` still has them.
  absl::Status Restock(const std::set<std::string>& paths, LocalDb& db);

  // The manifests of the snapshots that checkpoints need, pending ones included.
  std::set<std::string>& pinned() { return pinned_; }

  // Removes what neither the newest snapshot nor a pinned one needs, except the files of later
  // epochs. Does nothing while it is unknown whether a Commit took effect.
  absl::Status CollectGarbage();

 private:
  struct Stored {
    std::string name;
    uint32_t checksum = 0;
  };

  SnapshotStore(Catalog& catalog, std::string key, SnapshotFolder folder);

  // Takes the next epoch from the catalog's entry, and returns the manifest that this names.
  absl::StatusOr<std::string> ReadEntry();

  // Writes the catalog's entry, unless someone else has since.
  absl::Status Point(const std::string& manifest_name);
  absl::Status StoreFiles(const std::string& local_folder, const LocalDb::Files& files,
                          stored::SnapshotManifest& manifest);

  Catalog& catalog_;
  const std::string key_;
  SnapshotFolder folder_;
  std::set<std::string> pinned_;
  bool in_doubt_ = false;
  uint64_t revision_ = 0;
  uint64_t epoch_ = 0;
  // By identity. A failed Commit may have taken effect, so what it stored is kept
  // and never written again.
  std::map<std::string, Stored> stored_;
  std::string newest_name_;
  std::unique_ptr<stored::SnapshotManifest> newest_;
};

}  // namespace embank
