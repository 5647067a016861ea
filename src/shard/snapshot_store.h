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
  // Reads the snapshot that was the newest when the claim was taken.
  static absl::StatusOr<std::unique_ptr<SnapshotStore>> Open(std::shared_ptr<ShardClaim> claim,
                                                             SnapshotFolder folder);

  bool has_snapshot() const { return !newest_name_.empty(); }

  // Empty, with position 0, if the shard has never had a snapshot.
  const stored::SnapshotManifest& newest() const { return *newest_; }

  std::shared_ptr<const stored::SnapshotManifest> share_newest() const { return newest_; }
  const std::string& newest_name() const { return newest_name_; }
  const SnapshotFolder& folder() const { return folder_; }

  // Hard-links the files of a snapshot from an earlier epoch where possible, so that the next
  // Commit need not upload them.
  void LinkFrom(const SnapshotFolder& from, const stored::SnapshotManifest& manifest);

  // A snapshot that is on the drives, and that the catalog may not point to yet.
  struct Draft {
    std::string name;
    std::shared_ptr<const stored::SnapshotManifest> manifest;
  };

  // Uploads `files`, which are pinned files of `db`, and `manifest` with them added. Each file is
  // verified as it is uploaded. A damaged one is reported to LocalDb::NoteDamage.
  absl::StatusOr<Draft> Write(stored::SnapshotManifest manifest, const LocalDb& db,
                              const LocalDb::Files& files);
  // Writes the newest snapshot's manifest again, with these entries after it.
  absl::StatusOr<Draft> Continue(const std::vector<JournalSpan>& inherited,
                                 const JournalSpan& next);
  // The caller commits BasisOf the draft, and if that succeeds calls Adopt.
  ShardClaim::Basis BasisOf(const Draft& draft) const;
  void Adopt(Draft draft);

  // All of those steps. After a failure, a restart may find either the old snapshot or the new one,
  // so the caller must keep the journal for both. Aborted: another owner has claimed the shard.
  absl::Status Commit(stored::SnapshotManifest manifest, const LocalDb& db,
                      const LocalDb::Files& files);

  // Uploads the newest snapshot's files at these paths again, where `db` still has intact copies.
  // `present` lists the current files of `db`. Returns true if one of the paths is the manifest or
  // a file that `db` no longer uses, since a new snapshot would not need that file.
  absl::StatusOr<bool> Reupload(const std::set<std::string>& paths, const LocalDb& db,
                                const LocalDb::Files& present);

  // The manifests of the snapshots that checkpoints need, pending ones included.
  std::set<std::string>& pinned() { return pinned_; }

  // Removes what neither the newest snapshot nor a pinned one needs, except the files of later
  // epochs. Does nothing while it is unknown whether a Commit took effect.
  absl::Status CollectGarbage();

 private:
  SnapshotStore(std::shared_ptr<ShardClaim> claim, SnapshotFolder folder);

  absl::StatusOr<Draft> WriteManifest(stored::SnapshotManifest manifest);
  // Returns a table file's entry for the manifest, and stores the file unless the drives have it.
  absl::StatusOr<SnapshotFile> StoreFile(const LocalDb& db, const std::string& name,
                                         const LocalDb::TableFile& table);

  const std::shared_ptr<ShardClaim> claim_;
  SnapshotFolder folder_;
  std::set<std::string> pinned_;
  bool in_doubt_ = false;
  // The files uploaded or linked since the last CollectGarbage, by identity. A failed Commit may
  // have taken effect, so the files that it uploaded are kept and never overwritten.
  std::map<std::string, SnapshotFile> stored_;
  std::string newest_name_;
  std::shared_ptr<const stored::SnapshotManifest> newest_;
};

}  // namespace embank
