// Checkpoints that stand alone, erasure-coded over some locations.

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "embank/stored/catalog.pb.h"
#include "embank/stored/shard.pb.h"
#include "storage/drive/drive.h"
#include "storage/erasure/erasure_file.h"

namespace embank {

// Each location holds one piece of every row file, and every manifest and index whole. Indexes are
// written last and removed first, so a copy is complete if any location has its index. Pieces are
// found by name, so the order of the locations does not matter for reading.
//
// Not thread-safe, and Delete must not run while another process writes to the same locations.
class CopySet {
 public:
  // Row files' bytes that are dealt with, and in all.
  using Progress = std::function<void(uint64_t done, uint64_t total)>;
  // Passes the bytes of one of a shard's files to `visit`, in order, until that fails.
  using Visitor = absl::FunctionRef<absl::Status(absl::string_view bytes)>;
  using Source = absl::FunctionRef<absl::Status(int shard, const std::string& file, Visitor visit)>;
  using Sink = absl::FunctionRef<absl::Status(int shard, const std::string& file, uint64_t offset,
                                              absl::string_view bytes)>;

  struct Health {
    std::vector<std::string> damage;  // Empty if every location holds all that it should.
    bool restorable = true;
  };

  CopySet(std::vector<std::shared_ptr<Drive>> locations, Progress progress)
      : locations_(std::move(locations)), progress_(std::move(progress)) {}

  // Oldest first. A location that cannot be read is passed over, as long as another can be.
  absl::StatusOr<std::vector<stored::CopyIndex>> List();
  absl::StatusOr<stored::CopyIndex> Find(const std::string& name);

  // Copies a checkpoint, and returns the bytes of row files that it had to fetch. Pieces that other
  // copies use are taken as they are. Any others that are there already are checked, so repeating
  // a copy resumes or repairs it. AlreadyExists: another checkpoint or layout has that name.
  // DataLoss: a file from `source` is damaged.
  absl::StatusOr<uint64_t> Write(const stored::CheckpointRecord& checkpoint, int parity,
                                 Source source);

  // Passes the manifests and row files to `sink`, as Source gave them, decoding around damage.
  // It is called for several shards at once, each on one thread.
  absl::Status Read(const stored::CopyIndex& index, Sink sink);

  // Reads every byte in every location.
  absl::StatusOr<Health> Verify(const stored::CopyIndex& index);

  // Deletes these copies, and every piece that no other needs.
  absl::Status Delete(const std::vector<stored::CopyIndex>& doomed);

 private:
  struct Manifest {
    std::string sealed;
    stored::SnapshotManifest parsed;
  };

  // With `strict`, an index or a location that cannot be read is an error.
  absl::StatusOr<std::vector<stored::CopyIndex>> ReadIndexes(bool strict);
  absl::StatusOr<Manifest> ReadManifest(const stored::CopyIndex& index, int shard);
  // The pieces that these copies use.
  absl::StatusOr<std::set<std::string>> PiecesOf(const std::vector<stored::CopyIndex>& indexes);
  absl::StatusOr<bool> WriteFile(const ErasureObject& object, const std::set<std::string>& trusted,
                                 absl::FunctionRef<absl::Status(Visitor)> read);
  absl::Status ReadShard(const stored::CopyIndex& index, int shard, Sink sink,
                         absl::FunctionRef<void(uint64_t)> advance);
  ErasureReader OpenFile(const ErasureObject& object);
  void Advance(uint64_t bytes) { progress_(done_ += bytes, total_); }
  void Begin(const stored::CheckpointRecord& checkpoint);

  std::vector<std::shared_ptr<Drive>> locations_;
  Progress progress_;
  std::multimap<std::string, Drive*> holders_;  // By piece, as of the last Begin.
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

}  // namespace embank
