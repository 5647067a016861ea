// The snapshots in one shard's folder on the drives. A snapshot is a manifest and the table files
// that it names; a file is stored once, however many snapshots name it.

#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "storage/drive/drive.h"

namespace embank {
namespace stored {
class SnapshotManifest;
}  // namespace stored

// DataLoss: `sealed`, called `name` in errors, is no manifest, or names a file outside its folder.
absl::StatusOr<stored::SnapshotManifest> ParseManifest(absl::string_view sealed,
                                                       absl::string_view name);

// Const methods are thread-safe. DataLoss: a file that a snapshot needs is missing or damaged.
class SnapshotFolder {
 public:
  SnapshotFolder(FileStore& files, std::string folder)
      : files_(files), folder_(std::move(folder)) {}

  absl::StatusOr<stored::SnapshotManifest> Read(const std::string& name) const;
  absl::Status Write(const std::string& name, const stored::SnapshotManifest& manifest) const;
  absl::Status Upload(const std::string& local_path, const std::string& name) const;
  absl::Status Reupload(const std::string& local_path, const std::string& name) const {
    return files_.Reupload(local_path, PathOf(name));
  }
  // See FileStore::Link. `from` is in the same store.
  absl::Status Link(const SnapshotFolder& from, const std::string& name) const;

  // Makes a local folder hold the snapshot and nothing else: keeps the files that it names,
  // removes the rest and fetches what is missing.
  absl::Status CheckOut(const stored::SnapshotManifest& manifest,
                        const std::string& local_folder) const;

  // Makes the next reads of the snapshot's files come from the disks.
  absl::Status DropCaches(const stored::SnapshotManifest& manifest) const;

  // Checks the snapshot out afresh, and checks every block of it.
  absl::Status CheckOutVerified(const stored::SnapshotManifest& manifest,
                                const std::string& local_folder) const;

  // Removes every file up to `epoch` that the snapshots with these manifests do not need. If one
  // of them cannot be read there is no telling what that is, so it logs that and removes nothing.
  absl::Status KeepOnly(const std::set<std::string>& manifests, uint64_t epoch);

  std::string PathOf(const std::string& name) const { return folder_ + "/" + name; }

 private:
  FileStore& files_;
  std::string folder_;
  std::map<std::string, std::vector<std::string>> files_by_manifest_;  // Those last kept.
};

}  // namespace embank
