#include "storage/erasure/erasure_set.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "storage/base/checksum.h"
#include "storage/base/random.h"
#include "storage/drive/file_checksum.h"

namespace embank {
namespace {

constexpr DriveAccess kRead = DriveAccess::kRead;

class MemoryReader final : public FileReader {
 public:
  explicit MemoryReader(absl::string_view bytes) : bytes_(bytes) {}

  uint64_t size() const override { return bytes_.size(); }
  absl::Status Read(uint64_t offset, std::span<char> out) const override {
    bytes_.copy(out.data(), out.size(), offset);
    return absl::OkStatus();
  }

 private:
  absl::string_view bytes_;
};

struct Piece {
  PieceLabel label;
  std::shared_ptr<const FileReader> file;
};

std::string NameOf(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// A version is stored as NAME~COUNT-SALT.
constexpr char kVersionMark = '~';

std::string FolderOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

// The name of the file that a draft or a version is of.
std::string FileNameIn(absl::string_view stored_name) {
  return std::string(
      absl::StripSuffix(stored_name.substr(0, stored_name.find(kVersionMark)), kDraftSuffix));
}

absl::Status Interrupted(const std::string& path) {
  return absl::CancelledError(absl::StrCat("the work on ", path, " was interrupted"));
}

}  // namespace

// Where a file's pieces are.
struct ErasureSet::Located {
  Located(std::string path, std::string stored, ErasureObject found)
      : path(std::move(path)),
        stored(std::move(stored)),
        object(std::move(found)),
        files(object.layout.pieces()),
        refs(files.size()) {
    for (int piece = 0; piece < object.layout.pieces(); ++piece) lacking.insert(piece);
  }

  int readable() const {
    return static_cast<int>(files.size() - std::ranges::count(files, nullptr));
  }
  int spare() const { return object.layout.m - static_cast<int>(lacking.size()); }

  // Where the lacking pieces can go: each in its old place if it has one, or to a drive with none.
  std::vector<FileGroup::Part> RepairTargets(const DriveSet& drives) const {
    const DriveRefs in_use = drives.InUse();
    std::vector<FileGroup::Part> parts;
    std::vector<int> unplaced;
    DriveRefs taken;
    for (int piece = 0; piece < object.layout.pieces(); ++piece) {
      // A drive that has left and come back since still has its piece.
      const auto current = std::ranges::find(in_use, refs[piece].index, &DriveRef::index);
      const bool in_place = files[piece] && current != in_use.end();
      if (in_place) taken.push_back(*current);
      if (!lacking.contains(piece)) continue;
      if (in_place) {
        parts.push_back({*current, piece, stored});
      } else {
        unplaced.push_back(piece);
      }
    }
    // A piece on a drive that is left out can wait, since a second copy of it protects less.
    std::ranges::sort(unplaced, {},
                      [&](int piece) { return std::pair(files[piece] != nullptr, piece); });
    const DriveRefs free = drives.Rank(FolderOf(path), taken);
    for (size_t i = 0; i < std::min(unplaced.size(), free.size()); ++i)
      parts.push_back({free[i], unplaced[i], stored});
    return parts;
  }

  std::string path;
  std::string stored;  // The path of the version that was found.
  ErasureObject object;
  ErasureReader::Files files;  // By piece, as is `refs`.
  DriveRefs refs;
  ErasureReader::Duplicates duplicates;
  std::set<int> lacking;     // Pieces that are missing, damaged, or on a drive that is left out.
  absl::Status unreachable;  // Names the drives that have not answered, if a piece is missing.
};

absl::StatusOr<ErasureSet::Located> ErasureSet::Locate(const std::string& path) {
  const uint64_t missed_calls = drives_.missed_calls();
  absl::StatusOr<Located> file = LocateBest(path);
  if (file.ok() && file->readable() == file->object.layout.pieces()) return file;
  // A drained server may be switched off for good. If it counted as unreachable, every later loss
  // would be reported as Unavailable.
  UnreachableDrives missed = drives_.UnreachableSince(missed_calls);
  const std::vector<DriveReport> reports = drives_.reports();
  std::erase_if(missed, [&](const auto& drive) { return reports[drive.first].emptied; });
  absl::Status unreachable =
      CheckAllReachable(missed, absl::StrCat("too few pieces of ", path, " can be reached"));
  if (file.ok()) {
    file->unreachable = std::move(unreachable);
  } else {
    RETURN_IF_ERROR(unreachable);
  }
  return file;
}

absl::StatusOr<ErasureSet::Located> ErasureSet::LocateBest(const std::string& path) {
  absl::StatusOr<Located> best = LocateVersion(path, path);
  if (best.ok() && best->lacking.empty()) return best;
  // Another server may replace a version between its listing and its opening.
  for (std::vector<std::string> tried;;) {
    ASSIGN_OR_RETURN(std::vector<std::string> versions, VersionsOf(path));
    if (versions == tried) return best;
    for (const std::string& version : versions) {
      absl::StatusOr<Located> other = LocateVersion(path, version);
      const bool better = other.ok() ? !best.ok() || other->spare() > best->spare()
                                     : absl::IsNotFound(best.status());
      if (better) best = std::move(other);
    }
    if (best.ok()) return best;
    tried = std::move(versions);
  }
}

absl::StatusOr<std::vector<std::string>> ErasureSet::VersionsOf(const std::string& path) {
  ASSIGN_OR_RETURN(const std::set<std::string> names, drives_.List(FolderOf(path)));
  const std::string name = NameOf(path);
  std::vector<std::string> versions;
  for (const std::string& other : names) {
    if (other.starts_with(name + kVersionMark) && !other.ends_with(kDraftSuffix)) {
      versions.insert(versions.begin(), path + other.substr(name.size()));
    }
  }
  return versions;
}

absl::StatusOr<ErasureSet::Located> ErasureSet::LocateVersion(const std::string& path,
                                                              const std::string& stored) {
  const DriveRefs refs = drives_.All();
  const DriveRefs in_use = drives_.InUse();
  const auto pieces = drives_.Gather<Piece>(
      refs, kRead, [path, stored](Drive& drive, size_t) -> absl::StatusOr<Piece> {
        ASSIGN_OR_RETURN(auto file, drive.Open(stored));
        ASSIGN_OR_RETURN(PieceLabel label, PieceLabel::Read(*file, NameOf(path)));
        return Piece{std::move(label), CloseInBackground(std::move(file))};
      });
  // A write that was interrupted may have left pieces of another layout.
  std::vector<Located> layouts;
  bool seen = false;
  for (const DriveRef ref : refs) {
    const absl::StatusOr<Piece>& found = pieces[ref.index];
    seen = seen || found.ok() || absl::IsDataLoss(found.status()) ||
           absl::IsOutOfRange(found.status());
    if (!found.ok()) continue;
    const auto& [object, piece] = found->label;
    auto file = std::ranges::find(layouts, object, &Located::object);
    if (file == layouts.end()) file = layouts.emplace(file, path, stored, object);
    std::shared_ptr<const FileReader> other = drives_.WithTimeout(ref, found->file);
    if (file->lacking.contains(piece)) other.swap(file->files[piece]);
    if (other) file->duplicates.emplace(piece, std::move(other));
    if (!file->lacking.contains(piece)) continue;
    file->refs[piece] = ref;
    if (found->file->size() == object.PieceFileBytes() && std::ranges::count(in_use, ref) > 0) {
      file->lacking.erase(piece);
    }
  }
  const auto best = std::ranges::max_element(layouts, {}, [](const Located& file) {
    return std::pair(file.readable() >= file.object.layout.k, file.spare());
  });
  if (best != layouts.end() && best->readable() >= best->object.layout.k) return std::move(*best);
  if (!seen) return absl::NotFoundError(absl::StrCat("no drive in use has a piece of ", path));
  std::string absences;
  const std::vector<DriveReport> reports = drives_.reports();
  for (const DriveRef ref : refs) {
    if (!pieces[ref.index].ok()) absl::StrAppend(&absences, " ", reports[ref.index].path);
  }
  return absl::DataLossError(absl::StrFormat(
      "%s has too few pieces left, as these drives lack theirs:%s", path, absences));
}

ErasureReader ErasureSet::ReaderOf(const Located& file) {
  return {file.object, file.files,
          [this, path = file.path, lacking = file.lacking](int piece) {
            std::set<int> pieces = lacking;
            pieces.insert(piece);
            Suspect(path, pieces);
          },
          file.unreachable, file.duplicates};
}

absl::StatusOr<std::unique_ptr<FileReader>> ErasureSet::Open(const std::string& path) {
  ASSIGN_OR_RETURN(const Located file, Locate(path));
  // A cluster's healer knows of the servers that are away, and gives them time to come back.
  if (!drives_.policy().is_remote) SuspectIfRepairable(file);
  return std::make_unique<ErasureReader>(ReaderOf(file));
}

absl::Status ErasureSet::Put(const std::string& path, absl::string_view contents) {
  return Store(MemoryReader(contents), path, Unpaced);
}

absl::Status ErasureSet::Upload(const FinishedFile& local, const std::string& path) {
  ASSIGN_OR_RETURN(const auto from, OpenFinishedFile(local));
  return Store(*from, path, Unpaced);
}

absl::Status ErasureSet::Reupload(const FinishedFile& local, const std::string& path) {
  ASSIGN_OR_RETURN(const auto from, OpenFinishedFile(local));
  return Restripe(*from, path, Unpaced);
}

absl::Status ErasureSet::Restripe(const FileReader& from, const std::string& path, Pace pace) {
  ASSIGN_OR_RETURN(const std::vector<std::string> versions, VersionsOf(path));
  const uint64_t count =
      versions.empty() ? 0 : EpochOf(versions[0].substr(path.size() + 1)).value_or(0);
  const std::string stored = absl::StrFormat("%s%c%06d-%08x", path, kVersionMark, count + 1,
                                             static_cast<uint32_t>(RandomBits()));
  RETURN_IF_ERROR(Store(from, stored, pace));
  return RemoveVersionsBefore(path, stored);
}

bool ErasureSet::IsVersion(const std::string& stored_name) {
  return stored_name.find(kVersionMark) != std::string::npos;
}

absl::Status ErasureSet::RemoveVersionsBefore(const std::string& path, const std::string& stored) {
  return drives_.RemoveIf(FolderOf(path),
                          [name = NameOf(path), kept = NameOf(stored)](const std::string& other) {
                            return FileNameIn(other) == name && other < kept;
                          });
}

absl::Status ErasureSet::Store(const FileReader& from, const std::string& stored, Pace pace) {
  return drives_.Write(FolderOf(stored), [&](const DriveSet::Choice& choice) {
    const auto& [refs, parity] = choice;
    const auto count = static_cast<int>(refs.size());
    // Reads take the data pieces, so those start at another drive for each file.
    const uint32_t rotation = Crc32c(stored) % refs.size();
    std::vector<FileGroup::Part> parts(count);
    for (int piece = 0; piece < count; ++piece) {
      parts[piece] = {refs[(piece + rotation) % count], piece, stored};
    }
    return WritePieces(
        from, {FileNameIn(NameOf(stored)), from.size(), {count - parity, parity}}, std::move(parts),
        IsVersion(stored) ? FileGroup::Kind::kRepair : FileGroup::Kind::kDraft, pace);
  });
}

absl::Status ErasureSet::WritePieces(const FileReader& from, const ErasureObject& object,
                                     std::vector<FileGroup::Part> parts, FileGroup::Kind kind,
                                     Pace pace) {
  const std::string path = parts.front().path;
  absl::Cleanup remove_drafts = [&] {
    drives_
        .RemoveIf(FolderOf(path), [draft = NameOf(path) + kDraftSuffix](
                                      const std::string& name) { return name == draft; })
        .IgnoreError();
  };
  ASSIGN_OR_RETURN(const FileGroup files, FileGroup::Start(drives_, std::move(parts), kind));
  ErasureWriter writer(object, [&](Stripe stripe) { return files.Append(std::move(stripe)); });
  RETURN_IF_ERROR(ReadInParts(from, [&](absl::string_view part) {
    return pace(part.size()) ? writer.Append(part) : Interrupted(path);
  }));
  RETURN_IF_ERROR(writer.Finish());
  RETURN_IF_ERROR(AllOf(files.Sync()));
  std::move(remove_drafts).Cancel();
  return absl::OkStatus();
}

absl::Status ErasureSet::Link(const std::string& from, const std::string& to) {
  ASSIGN_OR_RETURN(const Located file, Locate(from));
  if (!file.lacking.empty() || file.object.layout.m != drives_.layout().m ||
      suspects().contains(from)) {
    return absl::FailedPreconditionError(absl::StrCat(from, " has yet to be healed"));
  }
  // A failure becomes Aborted, so that a drive whose file system has no hard links stays in use.
  return AllOf(drives_.Run(
      file.refs, DriveAccess::kWrite,
      [stored = file.stored, link = to + file.stored.substr(from.size())](Drive& drive, size_t) {
        absl::Status linked = drive.Link(stored, link);
        return linked.ok() ? linked : absl::AbortedError(linked.message());
      }));
}

absl::Status ErasureSet::Sync(const std::string& path) {
  // Pieces are durable once they have their names. One that cannot be synced fails when it is read.
  for (std::string tried;;) {
    ASSIGN_OR_RETURN(const Located file, Locate(path));
    const std::vector<absl::Status> outcomes =
        drives_.Run(drives_.All(), kRead,
                    [stored = file.stored](Drive& drive, size_t) { return drive.Sync(stored); });
    if (std::ranges::count(outcomes, absl::OkStatus()) > 0) return absl::OkStatus();
    // The drives that have no piece say NotFound, which would be taken for the loss of the file.
    const auto failure = std::ranges::find_if_not(outcomes, absl::IsNotFound);
    if (failure != outcomes.end()) return *failure;
    // Healing may have replaced this version since it was located.
    if (std::exchange(tried, file.stored) == file.stored) return outcomes[0];
  }
}

absl::StatusOr<std::vector<std::string>> ErasureSet::List(const std::string& folder) {
  ASSIGN_OR_RETURN(const std::set<std::string> stored_names, drives_.List(folder));
  // A draft or a version is listed under its file's name, and is removed with that.
  std::set<std::string> names;
  for (const std::string& name : stored_names) names.insert(FileNameIn(name));
  return std::vector(names.begin(), names.end());
}

absl::Status ErasureSet::Remove(const std::string& path) {
  return drives_.RemoveIf(FolderOf(path), [name = NameOf(path)](const std::string& other) {
    return FileNameIn(other) == name;
  });
}

absl::StatusOr<uint64_t> ErasureSet::FreeBytes() {
  RETURN_IF_ERROR(drives_.CheckQuorum());
  std::vector<uint64_t> free;
  for (const DriveReport& report : drives_.reports()) free.push_back(report.free_bytes);
  std::ranges::sort(free, std::greater());
  // Writes can go on without the fullest drives, in narrower stripes, so take the best width.
  const size_t parity = drives_.layout().m;
  uint64_t most = 0;
  for (size_t count = std::max(drives_.quorum().write(), parity); count <= free.size(); ++count) {
    most = std::max(most, free[count - 1] * (count - parity));
  }
  return most;
}

absl::StatusOr<int> ErasureSet::SparePieces(const std::string& path) {
  ASSIGN_OR_RETURN(const Located file, Locate(path));
  return file.spare();
}

absl::Status ErasureSet::FindCorruptPieces(Located& file, Pace pace) {
  const std::string& path = file.path;
  RETURN_IF_ERROR(Sync(path));
  bool whole = true;
  const ErasureReader::Damage damage =
      ReaderOf(file).Scrub([&](uint64_t bytes) { return whole = pace(bytes); });
  const size_t lacked = file.lacking.size();
  file.lacking.insert(damage.pieces.begin(), damage.pieces.end());
  if (file.lacking.size() > lacked) Suspect(path, file.lacking);
  if (!whole) return Interrupted(path);
  if (damage.readable) return absl::OkStatus();
  RETURN_IF_ERROR(damage.unreachable);
  return absl::DataLossError(absl::StrFormat("a block of %s is damaged in too many pieces", path));
}

absl::Status ErasureSet::Scrub(const std::string& path, Pace pace) {
  ASSIGN_OR_RETURN(Located file, Locate(path));
  SuspectIfRepairable(file);
  return FindCorruptPieces(file, pace);
}

absl::StatusOr<int> ErasureSet::Repair(const std::string& path, bool thorough, Pace pace) {
  ASSIGN_OR_RETURN(Located file, Locate(path));
  {
    const MutexLock lock(&mu_);
    thorough = thorough || suspects_.contains(path);
  }
  if (thorough) RETURN_IF_ERROR(FindCorruptPieces(file, pace));
  const std::vector<FileGroup::Part> parts = file.RepairTargets(drives_);
  const int parity = drives_.layout().m;
  const bool lacks_drives = drives_.policy().is_elastic && parts.size() < file.lacking.size();
  if ((lacks_drives || file.object.layout.m != parity) && drives_.CheckQuorum().ok()) {
    RETURN_IF_ERROR(Restripe(ReaderOf(file), path, pace));
    rebuilt_pieces_ += drives_.Choose(path).refs.size();
    MarkSound(path);
    return parity;
  }
  if (!parts.empty()) {
    RETURN_IF_ERROR(
        WritePieces(ReaderOf(file), file.object, parts, FileGroup::Kind::kRepair, pace));
  }
  rebuilt_pieces_ += parts.size();
  if (thorough) MarkSound(path);
  return file.spare() + static_cast<int>(parts.size());
}

std::map<std::string, std::set<int>> ErasureSet::suspects() const {
  const MutexLock lock(&mu_);
  return suspects_;
}

void ErasureSet::SuspectIfRepairable(const Located& file) {
  if (!file.RepairTargets(drives_).empty()) Suspect(file.path, file.lacking);
}

void ErasureSet::Suspect(const std::string& path, const std::set<int>& pieces) {
  const MutexLock lock(&mu_);
  suspects_[path].insert(pieces.begin(), pieces.end());
}

void ErasureSet::MarkSound(const std::string& path) {
  const MutexLock lock(&mu_);
  suspects_.erase(path);
}

}  // namespace embank
