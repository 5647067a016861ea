// Checkpoints that stand alone, erasure-coded over some locations.

#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/checkpoint/copy_locations.h"
#include "storage/base/mutex.h"

namespace embank {

// Each location holds one piece of every row file, and every manifest and index whole. Indexes are
// written last and removed first, so a copy is complete if any location has its index. Pieces are
// found by name, so the order of the locations does not matter for reading.
//
// An error that is about a copy's files or locations has a verdict; see copy_verdict.h.
//
// It lists the locations once, so it serves for one change. Not thread-safe. The locations have no
// lock, so a Delete of another process can take the pieces of a Write, which looks for them again
// just before it finishes.
class CopySet {
 public:
  // Is told how many bytes of row files are done, and how many there are.
  using Progress = std::function<void(uint64_t done, uint64_t total)>;
  // Passes the bytes of one of a shard's files to `visit`, in order, until that fails.
  using Visitor = absl::FunctionRef<absl::Status(absl::string_view bytes)>;
  using Source = absl::FunctionRef<absl::Status(int shard, const std::string& file, Visitor visit)>;
  using Sink = absl::FunctionRef<absl::Status(int shard, const std::string& file, uint64_t offset,
                                              absl::string_view bytes)>;
  // How many bytes of a file of that size the sink has already.
  using Received = absl::FunctionRef<absl::StatusOr<uint64_t>(int shard, const std::string& file,
                                                              uint64_t size)>;

  CopySet(const std::vector<CopyLocation>& locations, Progress progress)
      : locations_(locations), progress_(std::move(progress)) {}

  // The locations and files that it has met so far and could not use.
  std::vector<CopyProblem> problems() const { return locations_.problems(); }

  // Oldest first. What cannot be read is passed over, as long as some copy is found.
  absl::StatusOr<std::vector<stored::CopyIndex>> List();
  // The same, but it fails if a copy could be missing from the list.
  absl::StatusOr<std::vector<stored::CopyIndex>> ListAll();
  absl::StatusOr<stored::CopyIndex> Find(const std::string& name);
  // The folders that hold nothing although another location has a copy.
  std::vector<std::string> EmptyFolders() const;

  // Copies a checkpoint, and returns the bytes of row files that it had to fetch. A new copy takes
  // the pieces that other copies have checked as they are. All others are read, as are all of a
  // copy that is there already, so repeating a copy resumes or repairs it. AlreadyExists: another
  // checkpoint or layout has that name. DataLoss: a file from `source` is damaged.
  absl::StatusOr<uint64_t> Write(const stored::CheckpointRecord& checkpoint, int parity,
                                 Source source);

  // Passes the manifests and row files to `sink`, as Source gave them, decoding around the pieces
  // that it cannot use. Both functions are called for several shards at once, each on one thread.
  absl::Status Read(const stored::CopyIndex& index, Received received, Sink sink);

  // Reads every byte in every location, and checks what a restore checks. OK: the copy can be
  // restored, and is intact if there are no problems().
  absl::Status Verify(const stored::CopyIndex& index);

  // Deletes these copies, and every piece that no other needs. It removes nothing unless it can
  // list every location and read what the other copies need. A copy that is itself too damaged to
  // say what it needs can always be deleted, but then the pieces may stay.
  absl::Status Delete(const std::set<std::string>& names);

 private:
  // The paths of the pieces that a copy uses, each with the checksum of its row file.
  using Pieces = std::set<std::pair<std::string, uint32_t>>;

  // What Write has done so far.
  struct Written {
    uint64_t fetched_bytes = 0;
    std::vector<std::vector<std::string>> pieces;  // For each row file, its path in each location.
  };

  absl::StatusOr<std::vector<stored::CopyIndex>> ReadIndexes(absl::Status& first_failure);
  absl::StatusOr<Pieces> PiecesOf(const stored::CopyIndex& index);
  absl::StatusOr<Pieces> PiecesOf(const std::string& name);
  // The pieces that a copy with this index need not read.
  absl::StatusOr<Pieces> TrustedPieces(const stored::CopyIndex& index);
  absl::Status WriteShard(stored::CopyIndex& index, int shard, const Pieces& trusted, Source source,
                          Written& done);
  // Aborted: a piece is gone that the copy has written or found.
  absl::Status CheckStillThere(const Written& written);
  // Whether a copy has been finished since the locations were listed.
  bool HasNewCopy() const;
  absl::Status PutEverywhere(const std::string& path, absl::string_view contents);
  absl::Status ReadShard(const stored::CopyIndex& index, int shard, Received received, Sink sink);
  absl::Status VerifyShard(const stored::CopyIndex& index, int shard);
  // Notes a DataLoss from one of the restore's checks as damage to that file.
  absl::Status NoteRefusal(const std::string& path, const absl::Status& check);
  absl::StatusOr<std::set<std::string>> ManifestPathsOf(const std::string& name);
  absl::Status RemoveEverywhere(const std::set<std::string>& paths);
  void Begin(const stored::CheckpointRecord& checkpoint);
  void Advance(uint64_t bytes) ABSL_LOCKS_EXCLUDED(mu_);

  CopyLocations locations_;
  const Progress progress_;
  Mutex mu_;
  uint64_t done_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t total_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace embank
