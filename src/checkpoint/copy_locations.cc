#include "src/checkpoint/copy_locations.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "src/shard/snapshot.h"
#include "src/store/layout.h"
#include "src/table/partition.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"
#include "storage/base/envelope.h"
#include "storage/base/executor.h"
#include "storage/base/status.h"
#include "storage/erasure/erasure_code.h"

namespace embank {
namespace {

constexpr absl::string_view kIndexMagic = "EMBKCOPY";
constexpr char kIndexSuffix[] = ".checkpoint";

// All at once, so that the waits for locations that are down do not add up.
void ForEachAtOnce(std::vector<CopyLocations::Listed>& locations,
                   absl::FunctionRef<void(CopyLocations::Listed&)> visit) {
  ParallelFor(locations.size(), [&](size_t part) {
    visit(locations[part]);
    return absl::OkStatus();
  }).IgnoreError();
}

absl::Status WrongBytes(const Drive& drive, const std::string& path) {
  return CopyError(Verdict::kDamaged, drive.Describe(path) + " has wrong bytes");
}

bool HasFilesOfCopy(const CopyLocations::Listed& location, const std::string& name) {
  return location.names.contains(kPieceFolder) &&
         std::ranges::any_of(location.names, [&](const std::string& file) {
           return file.starts_with(name + "-00000-of-");
         });
}

absl::StatusOr<stored::CopyIndex> ReadOneIndex(const CopyLocations::Listed& location,
                                               const std::string& name) {
  Drive& drive = *location.drive;
  const std::string path = CopyLocations::IndexPath(name);
  const absl::StatusOr<std::string> sealed = drive.Get(path);
  RETURN_IF_ERROR(ClassifyReadError(sealed.status()));
  // A file that only has an index's name must not count as a damaged index, since that would get
  // another program's file replaced or deleted.
  if (!absl::StartsWith(*sealed, kIndexMagic) && !HasFilesOfCopy(location, name)) {
    return CopyError(Verdict::kRefused,
                     drive.Describe(path) + " is not the index of a copy; move it elsewhere");
  }
  auto index = UnsealMessage<stored::CopyIndex>(kIndexMagic, *sealed, drive.Describe(path));
  if (absl::IsDataLoss(index.status())) return WrongBytes(drive, path);
  RETURN_IF_ERROR(ClassifyAccessError(index.status()));
  if (index->checkpoint().info().name() != name) {
    return CopyError(
        Verdict::kRefused,
        absl::StrFormat("%s is the index of a copy of another name; give it its name back",
                        drive.Describe(path)));
  }
  const int64_t pieces = int64_t{index->data_pieces()} + index->parity_pieces();
  if (index->manifest_checksums_size() != layout::ManifestCount(index->checkpoint()) ||
      index->data_pieces() < 1 || index->parity_pieces() < 0 || pieces > ErasureCode::kMaxPieces) {
    return WrongBytes(drive, path);
  }
  return index;
}

absl::StatusOr<CopyLocations::Manifest> ReadOneManifest(Drive& drive, const std::string& path,
                                                        uint32_t fingerprint) {
  absl::StatusOr<std::string> sealed = drive.Get(path);
  RETURN_IF_ERROR(ClassifyReadError(sealed.status()));
  if (CopyLocations::Fingerprint(*sealed) != fingerprint) return WrongBytes(drive, path);
  auto parsed = ParseManifest(*sealed, drive.Describe(path));
  if (absl::IsDataLoss(parsed.status())) return WrongBytes(drive, path);
  RETURN_IF_ERROR(ClassifyAccessError(parsed.status()));
  return CopyLocations::Manifest{*std::move(sealed), *std::move(parsed)};
}

}  // namespace

CopyLocations::CopyLocations(const std::vector<CopyLocation>& locations) {
  listed_.reserve(locations.size());
  for (const CopyLocation& location : locations) listed_.push_back({location});
  ForEachAtOnce(listed_, [&](Listed& location) {
    const absl::StatusOr<std::vector<std::string>> names = location.drive->List("");
    location.error = ClassifyAccessError(names.status());
    if (names.ok()) location.names.insert(names->begin(), names->end());
    location.is_empty_folder =
        location.is_folder && names.ok() && std::ranges::none_of(*names, [](const auto& name) {
          return name == kPieceFolder || name.ends_with(kIndexSuffix);
        });
    if (location.is_empty_folder) {
      location.error = CopyError(
          Verdict::kUnreachable,
          location.drive->Describe("") +
              " does not exist or holds no copy: mount its disk, or correct its name; if its disk "
              "was replaced, copy the checkpoint again");
    }
    Note(location.drive->Describe(""), location.error);
  });
}

std::string CopyLocations::IndexPath(const std::string& name) { return name + kIndexSuffix; }

std::string CopyLocations::ManifestPath(const stored::CopyIndex& index, int shard) {
  return ShardedName(index.checkpoint().info().name(), shard, index.checkpoint().manifests_size());
}

std::string CopyLocations::SealIndex(const stored::CopyIndex& index) {
  return Seal(kIndexMagic, index.SerializeAsString());
}

uint32_t CopyLocations::Fingerprint(absl::string_view sealed) {
  // An envelope's last bytes are its checksum, which makes the checksum of the whole a constant.
  return Crc32c(sealed.substr(0, sealed.size() - sizeof(uint32_t)));
}

void CopyLocations::ListPieces() {
  if (std::exchange(pieces_listed_, true)) return;
  ForEachAtOnce(listed_, [&](Listed& location) {
    if (!location.error.ok()) return;
    const absl::StatusOr<std::vector<std::string>> names = location.drive->List(kPieceFolder);
    location.error = ClassifyAccessError(names.status());
    Note(location.drive->Describe(""), location.error);
    if (!names.ok()) return;
    for (const std::string& name : *names)
      location.pieces.insert(absl::StrCat(kPieceFolder, "/", name));
  });
}

void CopyLocations::AcceptEmptyFolders() {
  for (Listed& location : listed_) {
    if (location.is_empty_folder) location.error = absl::OkStatus();
  }
}

absl::Status CopyLocations::ListingError() const {
  absl::Status error;
  for (const Listed& location : listed_) {
    if (!location.is_empty_folder) error.Update(location.error);
  }
  for (const Listed& location : listed_) error.Update(location.error);
  return error;
}

std::set<std::string> CopyLocations::Names() const {
  std::set<std::string> names;
  for (const Listed& location : listed_) {
    for (absl::string_view name : location.names) {
      if (absl::ConsumeSuffix(&name, kIndexSuffix)) names.emplace(name);
    }
  }
  return names;
}

absl::StatusOr<stored::CopyIndex> CopyLocations::ReadIndex(const std::string& name) {
  const std::string path = IndexPath(name);
  std::optional<stored::CopyIndex> found;
  absl::Status cause;
  for (const Listed& location : listed_) {
    if (!location.names.contains(path)) continue;
    absl::StatusOr<stored::CopyIndex> index = ReadOneIndex(location, name);
    if (!index.ok()) {
      Note(location.drive->Describe(path), index.status());
      if (!IsAccessError(cause)) cause = index.status();
    } else if (!found) {
      found = *std::move(index);
    } else if (found->checkpoint().info().uid() != index->checkpoint().info().uid()) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "%s is another checkpoint than that of the same name in an earlier location; give only "
          "locations that were written together",
          location.drive->Describe(path)));
    }
  }
  if (found) return *std::move(found);
  if (!cause.ok()) return Unread(absl::StrFormat("the index of the copy of '%s'", name), cause);
  return absl::NotFoundError(absl::StrFormat(
      "there is no finished copy of checkpoint '%s' in %s; see `embank checkpoint list --from`",
      name, listed_.front().drive->Describe("")));
}

absl::StatusOr<CopyLocations::Manifest> CopyLocations::ReadManifest(const stored::CopyIndex& index,
                                                                    int shard, bool everywhere) {
  const std::string path = ManifestPath(index, shard);
  std::optional<Manifest> found;
  absl::Status cause;
  for (const Listed& location : listed_) {
    if (found && !everywhere) break;
    if (!location.names.contains(path)) {
      NoteMissing(location, path);
      continue;
    }
    auto manifest = ReadOneManifest(*location.drive, path, index.manifest_checksums(shard));
    Note(location.drive->Describe(path), manifest.status());
    if (!IsAccessError(cause)) cause = manifest.status();
    if (manifest.ok()) found = *std::move(manifest);
  }
  if (found) return *std::move(found);
  return Unread("the manifest " + path, cause);
}

absl::Status CopyLocations::Unread(const std::string& what, absl::Status cause) const {
  if (!IsAccessError(cause)) cause = ListingError();
  if (!cause.ok()) return cause;
  return CopyError(
      Verdict::kDamaged,
      what +
          " is damaged or missing in every location; give more locations, copy the "
          "checkpoint again, or remove the copy with `embank checkpoint delete --from`");
}

void CopyLocations::Note(const std::string& path, const absl::Status& error) {
  const std::optional<Verdict> verdict = VerdictOf(error);
  if (!verdict) return;
  const MutexLock lock(&mu_);
  problems_.try_emplace(path, CopyProblem{*verdict, path, std::string(error.message())});
}

void CopyLocations::NoteMissing(const Listed& location, const std::string& path) {
  if (!location.error.ok()) return;
  const std::string where = location.drive->Describe(path);
  Note(where, CopyError(Verdict::kDamaged, where + " is missing"));
}

std::vector<CopyProblem> CopyLocations::problems() const {
  const MutexLock lock(&mu_);
  std::vector<CopyProblem> problems;
  problems.reserve(problems_.size());
  for (const auto& [path, problem] : problems_) problems.push_back(problem);
  return problems;
}

}  // namespace embank
