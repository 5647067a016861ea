// What the locations of some copies hold: their listings, indexes and manifests.

#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "embank/stored/catalog.pb.h"
#include "embank/stored/shard.pb.h"
#include "src/checkpoint/copy_verdict.h"
#include "storage/base/mutex.h"
#include "storage/drive/drive.h"

namespace embank {

inline constexpr char kPieceFolder[] = "files";

struct CopyLocation {
  std::shared_ptr<Drive> drive;
  // A folder that holds nothing may be on a disk that is not mounted, so it counts as unreachable.
  bool is_folder = false;
};

// Lists each location once, and remembers what it could not use. Errors that are about a location
// or a file have a verdict. Thread-safe, apart from ListPieces and AcceptEmptyFolders.
class CopyLocations {
 public:
  struct Listed : CopyLocation {
    absl::Status error;  // Of the listings. If it is not OK, they may lack names.
    bool is_empty_folder = false;
    std::set<std::string> names;
    std::set<std::string> pieces;  // The paths in kPieceFolder.
  };

  struct Manifest {
    std::string sealed;
    stored::SnapshotManifest parsed;
  };

  // Lists the top folder of each.
  explicit CopyLocations(const std::vector<CopyLocation>& locations);

  static std::string IndexPath(const std::string& name);
  static std::string ManifestPath(const stored::CopyIndex& index, int shard);
  static std::string SealIndex(const stored::CopyIndex& index);
  // The checksum by which an index identifies a sealed manifest.
  static uint32_t Fingerprint(absl::string_view sealed);

  const std::vector<Listed>& all() const { return listed_; }

  // Fills in `pieces`, unless it has done so.
  void ListPieces();

  // Stops treating empty folders as unreachable. For a copy that is about to be written into them.
  void AcceptEmptyFolders();

  // The error of a location that could not be listed, if there is one. An empty folder comes last.
  absl::Status ListingError() const;

  // The copies for which any location lists an index.
  std::set<std::string> Names() const;

  // Reads it in every location that lists it. NotFound: none does. FailedPrecondition, without a
  // verdict: two of them hold different checkpoints.
  absl::StatusOr<stored::CopyIndex> ReadIndex(const std::string& name);

  // Returns the manifest from the first location that has it intact. With `everywhere` it also
  // reads the other locations, to find their problems.
  absl::StatusOr<Manifest> ReadManifest(const stored::CopyIndex& index, int shard,
                                        bool everywhere = false);

  // Remembers the first error, which has a verdict, for each location and file.
  void Note(const std::string& path, const absl::Status& error);
  void NoteMissing(const Listed& location, const std::string& path);
  std::vector<CopyProblem> problems() const;

 private:
  // The error for a file that no location has intact. `cause` is what reading it gave.
  absl::Status Unread(const std::string& what, absl::Status cause) const;

  std::vector<Listed> listed_;
  bool pieces_listed_ = false;
  mutable Mutex mu_;
  std::map<std::string, CopyProblem> problems_ ABSL_GUARDED_BY(mu_);  // By path.
};

}  // namespace embank
