#include "src/checkpoint/copy_set.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "absl/strings/str_format.h"
#include "src/checkpoint/copy_file.h"
#include "src/checkpoint/restore_checks.h"
#include "src/shard/snapshot.h"
#include "src/store/layout.h"
#include "src/table/limits.h"
#include "src/table/partition.h"
#include "storage/base/executor.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using Index = stored::CopyIndex;

// Keeps the disks, the network and the server busy at the same time.
constexpr size_t kShardsAtOnce = 4;

const std::string& NameOf(const Index& index) { return index.checkpoint().info().name(); }
// The job files count as one more shard.
int ShardsOf(const Index& index) { return layout::ManifestCount(index.checkpoint()); }

// The first listing error, ignoring empty folders: a location without copies is rightly empty.
absl::Status ErrorOfUsedLocation(const CopyLocations& locations) {
  absl::Status error;
  for (const CopyLocations::Listed& location : locations.all()) {
    if (!location.is_empty_folder) error.Update(location.error);
  }
  return error;
}

absl::Status SourceFileError(const std::string& file, int shard, const absl::Status& status) {
  if (!absl::IsDataLoss(status)) return status;
  return CopyError(Verdict::kDamaged,
                   absl::StrFormat("the server's file %s of shard %d is damaged (%s); copy another "
                                   "checkpoint, one that `embank checkpoint verify` passes",
                                   file, shard, status.message()));
}

// Keeps the first error, except that damage replaces an access error: the damage is certain,
// whatever the unreadable file turns out to hold.
void KeepWorse(absl::Status& worst, const absl::Status& status) {
  if (worst.ok() || (IsAccessError(worst) && VerdictOf(status) == Verdict::kDamaged))
    worst = status;
}

}  // namespace

absl::StatusOr<std::vector<Index>> CopySet::ReadIndexes(absl::Status& first_failure) {
  std::vector<Index> indexes;
  for (const std::string& name : locations_.Names()) {
    absl::StatusOr<stored::CopyIndex> index = locations_.ReadIndex(name);
    if (!VerdictOf(index.status())) RETURN_IF_ERROR(index.status());
    first_failure.Update(index.status());
    if (index.ok()) indexes.push_back(*std::move(index));
  }
  std::ranges::sort(indexes, {},
                    [](const Index& index) { return index.checkpoint().info().time_micros(); });
  return indexes;
}

absl::StatusOr<std::vector<Index>> CopySet::List() {
  absl::Status failure = ErrorOfUsedLocation(locations_);
  ASSIGN_OR_RETURN(std::vector<Index> indexes, ReadIndexes(failure));
  if (indexes.empty()) RETURN_IF_ERROR(AnnotateWithVerdict("cannot list the copies", failure));
  return indexes;
}

absl::StatusOr<std::vector<Index>> CopySet::ListAll() {
  absl::Status failure =
      locations_.Names().empty() ? ErrorOfUsedLocation(locations_) : locations_.ListingError();
  ASSIGN_OR_RETURN(std::vector<Index> indexes, ReadIndexes(failure));
  RETURN_IF_ERROR(AnnotateWithVerdict("cannot list all the copies", failure));
  return indexes;
}

absl::StatusOr<Index> CopySet::Find(const std::string& name) {
  absl::StatusOr<stored::CopyIndex> index = locations_.ReadIndex(name);
  if (index.ok()) return index;
  const std::string failure = absl::StrFormat("cannot find the copy of '%s'", name);
  if (absl::IsNotFound(index.status()))
    RETURN_IF_ERROR(AnnotateWithVerdict(failure, locations_.ListingError()));
  return AnnotateWithVerdict(failure, index.status());
}

std::vector<std::string> CopySet::EmptyFolders() const {
  std::vector<std::string> folders;
  if (locations_.Names().empty()) return folders;
  for (const CopyLocations::Listed& location : locations_.all()) {
    if (location.is_empty_folder) folders.push_back(location.drive->Describe(""));
  }
  return folders;
}

absl::StatusOr<CopySet::Pieces> CopySet::PiecesOf(const Index& index) {
  Pieces pieces;
  for (int shard = 0; shard < ShardsOf(index); ++shard) {
    ASSIGN_OR_RETURN(const auto manifest, locations_.ReadManifest(index, shard));
    for (const auto& file : manifest.parsed.files()) {
      for (std::string& path : CopyFile(locations_, index, file).PiecePaths())
        pieces.emplace(std::move(path), file.checksum());
    }
  }
  return pieces;
}

absl::StatusOr<CopySet::Pieces> CopySet::PiecesOf(const std::string& name) {
  ASSIGN_OR_RETURN(const auto index, locations_.ReadIndex(name));
  return PiecesOf(index);
}

void CopySet::Begin(const stored::CheckpointRecord& checkpoint) {
  locations_.ListPieces();
  const MutexLock lock(&mu_);
  done_ = 0;
  total_ = checkpoint.info().bytes();
  progress_(done_, total_);
}

void CopySet::Advance(uint64_t bytes) {
  const MutexLock lock(&mu_);
  progress_(done_ += bytes, total_);
}

absl::StatusOr<uint64_t> CopySet::Write(const stored::CheckpointRecord& checkpoint, int parity,
                                        Source source) {
  const auto places = static_cast<int>(locations_.all().size());
  if (parity < 0 || parity >= places || places > ErasureCode::kMaxPieces) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the parity is %d with %d locations; give more locations than parity, and at most %d",
        parity, places, ErasureCode::kMaxPieces));
  }
  Index index;
  *index.mutable_checkpoint() = checkpoint;
  index.set_data_pieces(places - parity);
  index.set_parity_pieces(parity);
  index.set_files_checked(true);
  Begin(checkpoint);
  Written written;
  const auto write = [&] {
    RETURN_IF_ERROR(CheckRecord(checkpoint));
    locations_.AcceptEmptyFolders();
    RETURN_IF_ERROR(locations_.ListingError());
    ASSIGN_OR_RETURN(const Pieces trusted, TrustedPieces(index));
    for (int shard = 0; shard < ShardsOf(index); ++shard)
      RETURN_IF_ERROR(WriteShard(index, shard, trusted, source, written));
    RETURN_IF_ERROR(CheckStillThere(written));
    return PutEverywhere(CopyLocations::IndexPath(NameOf(index)), CopyLocations::SealIndex(index));
  };
  RETURN_IF_ERROR(
      AnnotateWithVerdict(absl::StrFormat("cannot copy checkpoint '%s'", NameOf(index)), write()));
  return written.fetched_bytes;
}

absl::Status CopySet::CheckStillThere(const Written& written) {
  for (size_t place = 0; const CopyLocations::Listed& location : locations_.all()) {
    const absl::StatusOr<std::vector<std::string>> names = location.drive->List(kPieceFolder);
    RETURN_IF_ERROR(ClassifyAccessError(names.status()));
    for (const std::vector<std::string>& pieces : written.pieces) {
      if (std::ranges::binary_search(*names, pieces[place].substr(pieces[place].rfind('/') + 1)))
        continue;
      return absl::AbortedError(location.drive->Describe(pieces[place]) +
                                " was removed meanwhile, as by `checkpoint delete` or `prune`; "
                                "copy the checkpoint again");
    }
    ++place;
  }
  return absl::OkStatus();
}

absl::StatusOr<CopySet::Pieces> CopySet::TrustedPieces(const Index& index) {
  const absl::StatusOr<stored::CopyIndex> same = locations_.ReadIndex(NameOf(index));
  if (same.ok() && (same->checkpoint().info().uid() != index.checkpoint().info().uid() ||
                    same->data_pieces() != index.data_pieces() ||
                    same->parity_pieces() != index.parity_pieces())) {
    return absl::AlreadyExistsError(absl::StrFormat(
        "the locations hold a %d+%d copy named '%s' of another checkpoint or layout; remove it "
        "with `embank checkpoint delete --from`, or copy elsewhere",
        same->data_pieces(), same->parity_pieces(), NameOf(index)));
  }
  // A copy is repeated in order to repair it, and the damage may be in a piece that it shares.
  if (same.ok() || VerdictOf(same.status()) == Verdict::kDamaged) return Pieces();
  if (!absl::IsNotFound(same.status())) return same.status();

  // If another copy cannot be read, its pieces are not trusted, and so get checked.
  Pieces trusted;
  for (const std::string& name : locations_.Names()) {
    const absl::StatusOr<stored::CopyIndex> other = locations_.ReadIndex(name);
    if (!VerdictOf(other.status())) RETURN_IF_ERROR(other.status());
    if (!other.ok() || !other->files_checked()) continue;
    if (absl::StatusOr<Pieces> pieces = PiecesOf(*other); pieces.ok()) trusted.merge(*pieces);
  }
  return trusted;
}

absl::Status CopySet::WriteShard(Index& index, int shard, const Pieces& trusted, Source source,
                                 Written& done) {
  const std::string& name = layout::ManifestName(index.checkpoint(), shard);
  std::string sealed;
  RETURN_IF_ERROR(SourceFileError(name, shard, source(shard, name, [&](absl::string_view bytes) {
                                    absl::StrAppend(&sealed, bytes);
                                    return absl::OkStatus();
                                  })));
  const absl::StatusOr<stored::SnapshotManifest> manifest = ParseManifest(sealed, name);
  RETURN_IF_ERROR(SourceFileError(
      name, shard,
      manifest.ok() ? CheckManifest(index.checkpoint(), shard, *manifest) : manifest.status()));
  for (const auto& file : manifest->files()) {
    CopyFile pieces(locations_, index, file);
    done.pieces.push_back(pieces.PiecePaths());
    const bool is_trusted = trusted.contains({done.pieces.back().front(), file.checksum()});
    const absl::StatusOr<bool> written = pieces.Write(is_trusted, [&](Visitor visit) {
      return source(shard, file.stored_name(), [&](absl::string_view bytes) {
        Advance(bytes.size());
        return visit(bytes);
      });
    });
    RETURN_IF_ERROR(SourceFileError(file.stored_name(), shard, written.status()));
    if (*written) {
      done.fetched_bytes += file.bytes();
    } else {
      Advance(file.bytes());
    }
  }
  index.add_manifest_checksums(CopyLocations::Fingerprint(sealed));
  return PutEverywhere(CopyLocations::ManifestPath(index, shard), sealed);
}

absl::Status CopySet::PutEverywhere(const std::string& path, absl::string_view contents) {
  for (const CopyLocations::Listed& location : locations_.all())
    RETURN_IF_ERROR(ClassifyAccessError(location.drive->Put(path, contents)));
  return absl::OkStatus();
}

absl::Status CopySet::Read(const Index& index, Received received, Sink sink) {
  Begin(index.checkpoint());

  std::atomic<bool> failed = false;
  absl::Status first_failure;
  const auto send = [&](int shard, const std::string& file, uint64_t offset,
                        absl::string_view bytes) {
    return failed ? absl::CancelledError() : sink(shard, file, offset, bytes);
  };
  ParallelFor(ShardsOf(index), kShardsAtOnce, [&](size_t shard) {
    if (failed) return absl::OkStatus();
    absl::Status read = ReadShard(index, static_cast<int>(shard), received, send);
    // The failures that follow from the first are of no interest.
    if (!read.ok() && !failed.exchange(true)) first_failure = read;
    return read;
  }).IgnoreError();
  return AnnotateWithVerdict(absl::StrFormat("the copy of '%s' cannot be read", NameOf(index)),
                             first_failure);
}

absl::Status CopySet::ReadShard(const Index& index, int shard, Received received, Sink sink) {
  ASSIGN_OR_RETURN(const auto manifest, locations_.ReadManifest(index, shard));
  const std::string& name = layout::ManifestName(index.checkpoint(), shard);
  ASSIGN_OR_RETURN(const uint64_t had, received(shard, name, manifest.sealed.size()));
  if (had < manifest.sealed.size()) RETURN_IF_ERROR(sink(shard, name, 0, manifest.sealed));
  for (const auto& file : manifest.parsed.files()) {
    ASSIGN_OR_RETURN(uint64_t offset, received(shard, file.stored_name(), file.bytes()));
    Advance(offset);
    RETURN_IF_ERROR(CopyFile(locations_, index, file).Read(offset, [&](absl::string_view bytes) {
      Advance(bytes.size());
      return sink(shard, file.stored_name(), std::exchange(offset, offset + bytes.size()), bytes);
    }));
  }
  return absl::OkStatus();
}

absl::Status CopySet::Verify(const Index& index) {
  Begin(index.checkpoint());
  const std::string path = CopyLocations::IndexPath(NameOf(index));
  for (const CopyLocations::Listed& location : locations_.all()) {
    if (!location.names.contains(path)) locations_.NoteMissing(location, path);
  }
  absl::Status worst = NoteRefusal(path, CheckRecord(index.checkpoint()));
  for (int shard = 0; shard < ShardsOf(index); ++shard) {
    const absl::Status verified = VerifyShard(index, shard);
    if (!VerdictOf(verified)) RETURN_IF_ERROR(verified);
    KeepWorse(worst, verified);
  }
  return worst;
}

absl::Status CopySet::VerifyShard(const Index& index, int shard) {
  ASSIGN_OR_RETURN(const auto manifest, locations_.ReadManifest(index, shard, /*everywhere=*/true));
  absl::Status worst = NoteRefusal(CopyLocations::ManifestPath(index, shard),
                                   CheckManifest(index.checkpoint(), shard, manifest.parsed));
  for (const auto& file : manifest.parsed.files()) {
    const absl::Status checked =
        CopyFile(locations_, index, file).Check([&](uint64_t bytes) { Advance(bytes); });
    if (!VerdictOf(checked)) RETURN_IF_ERROR(checked);
    KeepWorse(worst, checked);
  }
  return worst;
}

absl::Status CopySet::NoteRefusal(const std::string& path, const absl::Status& check) {
  if (check.ok()) return check;
  absl::Status damage =
      CopyError(Verdict::kDamaged,
                absl::StrFormat("%s was damaged before it was copied: %s", path, check.message()));
  locations_.Note(path, damage);
  return damage;
}

absl::Status CopySet::Delete(const std::set<std::string>& names) {
  constexpr absl::string_view kUntouched = "nothing was deleted";
  locations_.ListPieces();
  RETURN_IF_ERROR(
      AnnotateWithVerdict(absl::StrCat(kUntouched, ", since every location given must be read"),
                          locations_.ListingError()));
  std::set<std::string> indexes;
  std::set<std::string> others;
  for (const std::string& name : names) {
    const absl::StatusOr<std::set<std::string>> manifests = ManifestPathsOf(name);
    RETURN_IF_ERROR(AnnotateWithVerdict(kUntouched, manifests.status()));
    indexes.insert(CopyLocations::IndexPath(name));
    others.insert(manifests->begin(), manifests->end());
  }
  std::set<std::string> needed;
  absl::Status unknown;
  for (const std::string& name : locations_.Names()) {
    if (names.contains(name)) continue;
    const absl::StatusOr<Pieces> pieces = PiecesOf(name);
    unknown.Update(AnnotateWithVerdict(
        absl::StrFormat("%s, since it is not known what the copy of '%s' needs", kUntouched, name),
        pieces.status()));
    if (!pieces.ok()) continue;
    for (const auto& [path, checksum] : *pieces) needed.insert(path);
  }
  if (unknown.ok()) {
    // A location may be a folder with other things in it, which must never be removed.
    for (const CopyLocations::Listed& location : locations_.all()) {
      for (const std::string& path : location.pieces) {
        if (CopyFile::IsPiecePath(path) && !needed.contains(path)) others.insert(path);
      }
    }
  } else if (!std::ranges::all_of(names, [&](const std::string& name) {
               return VerdictOf(PiecesOf(name).status()) == Verdict::kDamaged;
             })) {
    return unknown;
  }
  RETURN_IF_ERROR(RemoveEverywhere(indexes));
  // A copy that was finished meanwhile may need any of the pieces. The next deletion removes them.
  if (HasNewCopy()) std::erase_if(others, CopyFile::IsPiecePath);
  return RemoveEverywhere(others);
}

bool CopySet::HasNewCopy() const {
  const CopyLocations now({locations_.all().begin(), locations_.all().end()});
  return !std::ranges::includes(locations_.Names(), now.Names());
}

absl::StatusOr<std::set<std::string>> CopySet::ManifestPathsOf(const std::string& name) {
  const absl::StatusOr<stored::CopyIndex> index = locations_.ReadIndex(name);
  std::set<std::string> paths;
  if (index.ok()) {
    for (int shard = 0; shard < ShardsOf(*index); ++shard)
      paths.insert(CopyLocations::ManifestPath(*index, shard));
    return paths;
  }
  if (VerdictOf(index.status()) != Verdict::kDamaged) return index.status();
  // Without the index, the number of shards shows only in the manifests' names.
  for (uint32_t shards = 1; shards <= kMaxShards; ++shards) {
    for (uint32_t shard = 0; shard <= shards; ++shard)
      paths.insert(ShardedName(name, shard, shards));
  }
  return paths;
}

absl::Status CopySet::RemoveEverywhere(const std::set<std::string>& paths) {
  for (const CopyLocations::Listed& location : locations_.all()) {
    for (const std::string& path : paths) {
      if (!location.names.contains(path) && !location.pieces.contains(path)) continue;
      RETURN_IF_ERROR(AnnotateWithVerdict("the deletion is not finished",
                                          ClassifyAccessError(location.drive->Remove(path))));
    }
  }
  return absl::OkStatus();
}

}  // namespace embank
