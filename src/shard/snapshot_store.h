// One shard's snapshots on the drives.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "src/shard/shard_claim.h"
#include "src/shard/snapshot.h"
#include "storage/rocksdb/local_db.h"

namespace embank {

// A snapshot exists from the moment the catalog points to it. Not thread-safe.
class SnapshotStore {
 public:
  // Reads the snapshot that the claim found.
  static absl::StatusOr<std::unique_ptr<SnapshotStore>> Open(std::shared_ptr<ShardClaim> claim,
                                                             SnapshotFolder folder);
  ~SnapshotStore();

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
  // `enrolment` is as for ShardClaim::Point. Aborted: another owner has claimed the shard.
  absl::Status Commit(stored::SnapshotManifest manifest, LocalDb& db, uint64_t enrolment);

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

  SnapshotStore(std::shared_ptr<ShardClaim> claim, SnapshotFolder folder);

  absl::Status StoreFiles(const std::string& local_folder, const LocalDb::Files& files,
                          stored::SnapshotManifest& manifest);

  const std::shared_ptr<ShardClaim> claim_;
  SnapshotFolder folder_;
  std::set<std::string> pinned_;
  bool in_doubt_ = false;
  // By identity. A failed Commit may have taken effect, so what it stored is kept and never written
  // again.
  std::map<std::string, Stored> stored_;
  std::string newest_name_;
  std::unique_ptr<stored::SnapshotManifest> newest_;
};

}  // namespace embank
