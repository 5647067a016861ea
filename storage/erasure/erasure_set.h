// Files that survive the loss of any m drives of a set.

#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "storage/base/mutex.h"
#include "storage/erasure/drive_set.h"
#include "storage/erasure/file_group.h"

namespace embank {

// A file is one piece at its own path on each drive that was chosen when it was written. It always
// has m pieces of parity, so it has fewer of data while drives are left out. Pieces describe
// themselves, and it does not matter which drive has which. Their checksums include the file's
// name, which is unique even without its folder.
//
// A drive that was away may come back with pieces of what was removed or written again, so a path
// must never be given other contents. DataLoss: a file has too few pieces left.
//
// A file is striped anew when the parity changes, or when a cluster has lost drives for good. Each
// such *version* has a name of its own that sorts after the earlier ones, and these are removed
// only once it is whole. So two servers that repair one file at once cannot destroy it between
// them. Unavailable: drives have not answered that may have the missing pieces.
class ErasureSet final : public FileStore {
 public:
  explicit ErasureSet(DriveSet& drives) : drives_(drives) {}

  std::string Describe(const std::string& path) const override { return drives_.Describe(path); }
  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override;
  absl::Status Put(const std::string& path, absl::string_view contents) override;
  absl::Status Sync(const std::string& path) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override;
  absl::Status Remove(const std::string& path) override;
  // As of the last probe.
  absl::StatusOr<uint64_t> FreeBytes() override;
  absl::Status Upload(const FinishedFile& local, const std::string& path) override;
  absl::Status Reupload(const FinishedFile& local, const std::string& path) override;
  // Fails unless the file has all its pieces and is not among the suspects.
  absl::Status Link(const std::string& from, const std::string& to) override;

  // Stores a new version, and removes the earlier ones and any other file at `path`.
  absl::Status Restripe(const FileReader& from, const std::string& path, Pace pace);
  // Whether a name on a drive is that of a version.
  static bool IsVersion(const std::string& stored_name);

  // How many more of a file's pieces may be lost, going by their headers and sizes. Only drives in
  // use count, so it may be negative.
  absl::StatusOr<int> SparePieces(const std::string& path);

  // Reads every byte of a file from the disks, and makes it a suspect if any piece is bad.
  absl::Status Scrub(const std::string& path, Pace pace);

  // Rebuilds a file's bad pieces, as far as drives are free to take them, or stripes it
  // anew, and returns its spare pieces. It reads every byte of a suspect, or with `thorough` of
  // any file. A piece is replaced atomically. Cancelled: `pace` said so.
  absl::StatusOr<int> Repair(const std::string& path, bool thorough, Pace pace);

  // The *suspects* are the files in which reads have met damage since they were last repaired, with
  // all the pieces that they are known to lack.
  std::map<std::string, std::set<int>> suspects() const ABSL_LOCKS_EXCLUDED(mu_);
  void MarkSound(const std::string& path) ABSL_LOCKS_EXCLUDED(mu_);

  uint64_t rebuilt_pieces() const { return rebuilt_pieces_; }

 private:
  struct Located;

  absl::StatusOr<Located> Locate(const std::string& path);
  // The version with the most pieces to spare, among those on the drives that answer.
  absl::StatusOr<Located> LocateBest(const std::string& path);
  // `stored` is the path of one of its versions.
  absl::StatusOr<Located> LocateVersion(const std::string& path, const std::string& stored);
  // The paths of the later versions, the newest first.
  absl::StatusOr<std::vector<std::string>> VersionsOf(const std::string& path);
  absl::Status RemoveVersionsBefore(const std::string& path, const std::string& stored);
  ErasureReader ReaderOf(const Located& file);
  // Adds the pieces with a wrong byte to those that `file` lacks.
  absl::Status FindCorruptPieces(Located& file, Pace pace);
  absl::Status Store(const FileReader& from, const std::string& stored, Pace pace);
  absl::Status WritePieces(const FileReader& from, const ErasureObject& object,
                           std::vector<FileGroup::Part> parts, FileGroup::Kind kind, Pace pace);
  // Makes the file a suspect if a drive is free to take a piece that it lacks.
  void SuspectIfRepairable(const Located& file);
  void Suspect(const std::string& path, const std::set<int>& pieces) ABSL_LOCKS_EXCLUDED(mu_);

  DriveSet& drives_;
  std::atomic<uint64_t> rebuilt_pieces_ = 0;
  mutable Mutex mu_;
  std::map<std::string, std::set<int>> suspects_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
