// Finds damage in a shard's local files, and decides whether the drives can repair it.
//
// A working copy is a snapshot's files plus the changes made since. Reopening the shard discards
// those changes and replays them from the journal. The working copy can therefore be rebuilt if
// each of the snapshot's files is intact either locally or on the drives.

#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "src/shard/snapshot.h"
#include "storage/rocksdb/local_db.h"

namespace embank {

// Reads every table file of `db`, and reports any damage to LocalDb::NoteDamage. `newest` is the
// shard's newest snapshot. This may run concurrently with any other use of the database.
void ScrubTableFiles(const LocalDb& db, const stored::SnapshotManifest& newest, Pace pace);

struct Diagnosis {
  // The local files to remove, so that the next opening fetches them.
  std::vector<std::string> replaceable;
  // The files that are intact neither locally nor on the drives, by stored name.
  std::map<std::string, absl::Status> lost;

  absl::Status RemoveReplaceable() const;
};

// Checks the local copy of each file of the snapshot `name`, and the stored file if the local copy
// is damaged. An error means that a file could not be read just now, so nothing is decided.
absl::StatusOr<Diagnosis> DiagnoseWorkingCopy(const SnapshotFolder& folder, const std::string& name,
                                              const stored::SnapshotManifest& manifest,
                                              const std::string& local_folder);

}  // namespace embank
