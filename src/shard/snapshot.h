// The snapshots in one shard's folder on the drives. A snapshot is a manifest and the table files
// that it names; a file is stored once, however many snapshots name it.

#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "embank/stored/shard.pb.h"
#include "storage/drive/drive.h"

namespace embank {

class DamageRegistry;

using SnapshotFile = stored::SnapshotManifest::File;

// DataLoss: `sealed` is not a valid manifest, or names a file outside its folder. Errors refer to
// it as `name`.
absl::StatusOr<stored::SnapshotManifest> ParseManifest(absl::string_view sealed,
                                                       absl::string_view name);

// Of its table files.
uint64_t FileBytesIn(const stored::SnapshotManifest& manifest);

// The names that the snapshot's table files have in RocksDB's folder.
std::set<std::string> LocalNamesIn(const stored::SnapshotManifest& manifest);

// Const methods are thread-safe. DataLoss: a file that a snapshot needs is missing or damaged. The
// error names no remedy, since that depends on what the snapshot is for.
class SnapshotFolder {
 public:
  // If `damage` is given, each file that is found missing or damaged is recorded there.
  SnapshotFolder(FileStore& files, std::string folder, DamageRegistry* damage = nullptr)
      : files_(files), folder_(std::move(folder)), damage_(damage) {}

  absl::StatusOr<stored::SnapshotManifest> Read(const std::string& name) const;
  absl::Status Write(const std::string& name, const stored::SnapshotManifest& manifest) const;
  // Reads a small file whole, and compares its checksum.
  absl::StatusOr<std::string> Get(const SnapshotFile& file) const;
  absl::Status Put(const std::string& name, absl::string_view contents) const {
    return files_.Put(PathOf(name), contents);
  }
  // See FileStore::Upload and Reupload.
  absl::Status Upload(const FinishedFile& local, const std::string& name) const {
    return files_.Upload(local, PathOf(name));
  }
  absl::Status Reupload(const FinishedFile& local, const std::string& name) const {
    return files_.Reupload(local, PathOf(name));
  }
  // See FileStore::Link. `from` is in the same store.
  absl::Status Link(const SnapshotFolder& from, const std::string& name) const;

  // Makes a local folder hold the snapshot and nothing else: keeps the files that it names,
  // removes the rest and fetches what is missing. It does not read the files that it keeps.
  absl::Status CheckOut(const stored::SnapshotManifest& manifest,
                        const std::string& local_folder) const;

  // Returns whether the local copy of a file is intact. If it is damaged or missing, this verifies
  // the stored file too, and fails if that is also damaged. So false means that fetching the file
  // again would repair the copy.
  absl::StatusOr<bool> IsSoundCopy(const SnapshotFile& file, const std::string& local_path) const;

  // Fetches a file, bypassing the page cache, to a local path that does not exist yet, and checks
  // every block of it.
  absl::Status FetchVerified(const SnapshotFile& file, const std::string& local_path) const;

  // Checks RocksDB's metadata files, which are embedded in `manifest`. `name` is the manifest's
  // name.
  absl::Status VerifyMetadata(const std::string& name,
                              const stored::SnapshotManifest& manifest) const;

  // Makes the next reads of the snapshot's files come from the disks.
  absl::Status DropCaches(const stored::SnapshotManifest& manifest) const;

  // Checks the snapshot out afresh, and checks every block of it.
  absl::Status CheckOutVerified(const stored::SnapshotManifest& manifest,
                                const std::string& local_folder) const;

  // Removes every file of an epoch up to `epoch` that the snapshots with these manifests do not
  // need. If a manifest cannot be read, its files are unknown, so this logs a warning and removes
  // nothing.
  absl::Status KeepOnly(const std::set<std::string>& manifests, uint64_t epoch);

  std::string PathOf(const std::string& name) const { return folder_ + "/" + name; }

 private:
  // Passes on the result of reading a file, and records a DataLoss in `damage_`. NotFound becomes
  // DataLoss too, because the catalog says that the file exists.
  absl::Status NoteLoss(const std::string& name, const absl::Status& outcome) const;
  absl::Status NoteDamaged(const std::string& name) const;
  absl::Status Download(const std::string& name, const std::string& local_path) const;
  absl::Status VerifyCopy(const SnapshotFile& file, const std::string& local_path) const;

  FileStore& files_;
  std::string folder_;
  DamageRegistry* damage_;
  // Caches the file lists of the manifests that KeepOnly last kept.
  std::map<std::string, std::vector<std::string>> files_by_manifest_;
};

}  // namespace embank
