// One row file of a copy, as its pieces in the locations.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/checkpoint/copy_locations.h"
#include "storage/erasure/erasure_file.h"

namespace embank {

// Records each unusable piece as a problem in CopyLocations. Errors that are about a piece or the
// file have a verdict. Not thread-safe.
class CopyFile {
 public:
  using Visitor = absl::FunctionRef<absl::Status(absl::string_view bytes)>;

  // The locations have listed their pieces. They and `file` outlive this.
  CopyFile(CopyLocations& locations, const stored::CopyIndex& index,
           const stored::SnapshotManifest::File& file);

  // The paths of its pieces, whether they exist or not.
  std::vector<std::string> PiecePaths() const;
  // Whether the path is one that a piece or its draft may have.
  static bool IsPiecePath(const std::string& path);

  // Passes the bytes from `offset` on to `visit`, decoding around the pieces that it cannot use.
  absl::Status Read(uint64_t offset, Visitor visit);

  // Reads every piece, and checks the file as a restore would. OK: it can be restored, though some
  // pieces may be bad. `advance` is told of the file's bytes.
  absl::Status Check(absl::FunctionRef<void(uint64_t)> advance);

  // Makes sure that location i has piece i, and that no location has a bad piece. If that takes the
  // file, `fetch` passes it to its argument, and the result is true. With `trusted`, pieces of the
  // right size are not read. DataLoss, without a verdict: the fetched file is damaged, and has
  // replaced nothing.
  absl::StatusOr<bool> Write(bool trusted, absl::FunctionRef<absl::Status(Visitor)> fetch);

 private:
  class Piece;

  std::string PiecePath(int number) const;
  ErasureReader NewReader() const;
  // Says why `read` had too few pieces.
  absl::Status Explain(const absl::Status& read) const;
  // An error if fewer locations were given than the copy has.
  absl::Status CheckAllGiven() const;
  void NoteMissingPieces() const;
  absl::Status Replace(const std::vector<const Piece*>& pieces,
                       absl::FunctionRef<absl::Status(Visitor)> fetch);

  CopyLocations& locations_;
  const stored::SnapshotManifest::File& file_;
  const ErasureObject object_;
  // By number. Locations that were given in several orders have a piece several times.
  std::vector<std::vector<std::shared_ptr<Piece>>> pieces_;
};

}  // namespace embank
