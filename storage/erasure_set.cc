#include "storage/erasure_set.h"

#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "storage/checksum.h"
#include "storage/local_file.h"

namespace embank {
namespace {

using Holder = DriveSet::Holder;

constexpr DriveSet::Access kRead = DriveSet::Access::kRead;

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

absl::Status Interrupted(const std::string& path) {
  return absl::CancelledError(absl::StrCat("the work on ", path, " was interrupted"));
}

}  // namespace

// Where a file's pieces are.
struct ErasureSet::Located {
  Located(std::string path, ErasureObject found)
      : path(std::move(path)),
        object(std::move(found)),
        files(object.layout.pieces()),
        holders(files.size()) {
    for (int piece = 0; piece < object.layout.pieces(); ++piece) lacking.insert(piece);
  }

  int readable() const {
    return static_cast<int>(files.size() - std::ranges::count(files, nullptr));
  }
  int spare() const { return object.layout.m - static_cast<int>(lacking.size()); }

  // Where the lacking pieces can go: each in its old place if it has one, or to a drive with none.
  std::vector<FileGroup::Part> Vacancies(DriveSet::Holders in_use) const {
    std::vector<FileGroup::Part> parts;
    std::vector<int> homeless;
    for (int piece = 0; piece < object.layout.pieces(); ++piece) {
      const bool at_home = files[piece] && std::erase(in_use, holders[piece]) > 0;
      if (!lacking.contains(piece)) continue;
      if (at_home) {
        parts.push_back({holders[piece], piece, path});
      } else {
        homeless.push_back(piece);
      }
    }
    // A drive that has left and come back since still has its piece.
    std::erase_if(in_use, [&](const Holder& holder) {
      for (size_t piece = 0; piece < files.size(); ++piece) {
        if (files[piece] && holders[piece].index == holder.index) return true;
      }
      return false;
    });
    for (size_t i = 0; i < std::min(homeless.size(), in_use.size()); ++i) {
      parts.push_back({in_use[i], homeless[i], path});
    }
    return parts;
  }

  std::string path;
  ErasureObject object;
  ErasureReader::Files files;  // By piece, as are the holders.
  DriveSet::Holders holders;
  std::set<int> lacking;  // Missing, damaged, or on a drive that is left out.
};

absl::StatusOr<ErasureSet::Located> ErasureSet::Locate(const std::string& path) {
  const DriveSet::Holders holders = drives_.All();
  const DriveSet::Holders in_use = drives_.InUse();
  const auto pieces =
      drives_.Gather<Piece>(holders, kRead, [path](Drive& drive, size_t) -> absl::StatusOr<Piece> {
        ASSIGN_OR_RETURN(auto file, drive.Open(path));
        ASSIGN_OR_RETURN(PieceLabel label, PieceLabel::Read(*file, NameOf(path)));
        return Piece{std::move(label), DriveSet::Own(std::move(file))};
      });
  // A write that was interrupted may have left pieces of another layout.
  std::vector<Located> layouts;
  std::string absences;
  bool seen = false;
  for (const Holder holder : holders) {
    const absl::StatusOr<Piece>& found = pieces[holder.index];
    seen = seen || found.ok() || absl::IsDataLoss(found.status()) ||
           absl::IsOutOfRange(found.status());
    if (!found.ok()) {
      absl::StrAppend(&absences, " ", drives_.reports()[holder.index].path);
      continue;
    }
    const auto& [object, piece] = found->label;
    auto file = std::ranges::find(layouts, object, &Located::object);
    if (file == layouts.end()) file = layouts.emplace(file, path, object);
    if (!file->lacking.contains(piece)) continue;
    file->files[piece] = drives_.Guard(holder, found->file);
    file->holders[piece] = holder;
    if (found->file->size() == object.PieceFileBytes() && std::ranges::count(in_use, holder) > 0) {
      file->lacking.erase(piece);
    }
  }
  if (!seen) return absl::NotFoundError(absl::StrCat("no drive in use has a piece of ", path));
  const auto best = std::ranges::max_element(layouts, {}, [](const Located& file) {
    return std::pair(file.readable() >= file.object.layout.k, file.spare());
  });
  if (best != layouts.end() && best->readable() >= best->object.layout.k) return std::move(*best);
  return absl::DataLossError(
      absl::StrFormat("%s has too few pieces left, as these drives lack theirs:%s; bring them "
                      "back, or restore from "
                      "a backup",
                      path, absences));
}

ErasureReader ErasureSet::ReaderOf(const Located& file) {
  return {file.object, file.files, [this, path = file.path, lacking = file.lacking](int piece) {
            std::set<int> pieces = lacking;
            pieces.insert(piece);
            Suspect(path, pieces);
          }};
}

absl::StatusOr<std::unique_ptr<FileReader>> ErasureSet::Open(const std::string& path) {
  ASSIGN_OR_RETURN(const Located file, Locate(path));
  NoteVacancies(file);
  return std::make_unique<ErasureReader>(ReaderOf(file));
}

absl::Status ErasureSet::Put(const std::string& path, absl::string_view contents) {
  return Store(MemoryReader(contents), path);
}

absl::Status ErasureSet::Upload(const std::string& local_path, const std::string& path) {
  ASSIGN_OR_RETURN(const auto from, OpenLocalFile(local_path));
  return Store(*from, path);
}

absl::Status ErasureSet::Store(const FileReader& from, const std::string& path) {
  return drives_.Write([&](const DriveSet::Holders& holders) {
    const auto count = static_cast<int>(holders.size());
    const int parity = drives_.layout().m;
    // Reads take the data pieces, so those start at another drive for each file.
    const uint32_t turn = Crc32c(path) % holders.size();
    std::vector<FileGroup::Part> parts(count);
    for (int piece = 0; piece < count; ++piece) {
      parts[piece] = {holders[(piece + turn) % count], piece, path};
    }
    return WritePieces(from, {NameOf(path), from.size(), {count - parity, parity}},
                       std::move(parts), FileGroup::Kind::kDraft, [](uint64_t) { return true; });
  });
}

absl::Status ErasureSet::WritePieces(const FileReader& from, const ErasureObject& object,
                                     std::vector<FileGroup::Part> parts, FileGroup::Kind kind,
                                     ErasureReader::Pace pace) {
  const std::string path = parts.front().path;
  absl::Cleanup remove_drafts = [&] { drives_.Remove({path + kDraftSuffix}).IgnoreError(); };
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
  if (!file.lacking.empty() || suspects().contains(from)) {
    return absl::FailedPreconditionError(absl::StrCat(from, " has yet to be healed"));
  }
  // A filesystem that has no links is sound all the same.
  return AllOf(
      drives_.Run(file.holders, DriveSet::Access::kWrite, [from, to](Drive& drive, size_t) {
        absl::Status linked = drive.Link(from, to);
        return linked.ok() ? linked : absl::AbortedError(linked.message());
      }));
}

absl::Status ErasureSet::Sync(const std::string& path) {
  // Pieces are durable once they have their names. One that cannot be synced fails when it is read.
  const std::vector<absl::Status> outcomes =
      drives_.Run(drives_.All(), kRead, [path](Drive& drive, size_t) { return drive.Sync(path); });
  return std::ranges::count(outcomes, absl::OkStatus()) > 0 ? absl::OkStatus() : outcomes[0];
}

absl::StatusOr<std::vector<std::string>> ErasureSet::List(const std::string& folder) {
  ASSIGN_OR_RETURN(const auto lists, drives_.List(folder));
  // A draft goes by its file's name, and is removed with that.
  std::set<std::string> names;
  for (const std::vector<std::string>& list : lists) {
    for (const std::string& name : list) names.emplace(absl::StripSuffix(name, kDraftSuffix));
  }
  return std::vector(names.begin(), names.end());
}

absl::Status ErasureSet::Remove(const std::string& path) {
  return drives_.Remove({path + kDraftSuffix, path});
}

absl::StatusOr<uint64_t> ErasureSet::FreeBytes() {
  RETURN_IF_ERROR(drives_.CheckQuorum());
  std::vector<uint64_t> free;
  for (const DriveSet::Report& report : drives_.reports()) free.push_back(report.free_bytes);
  std::ranges::sort(free, std::greater());
  // The fullest drives can be done without, at the price of narrower stripes.
  uint64_t most = 0;
  for (size_t count = drives_.write_quorum(); count <= free.size(); ++count) {
    most = std::max(most, free[count - 1] * (count - drives_.layout().m));
  }
  return most;
}

absl::StatusOr<int> ErasureSet::SparePieces(const std::string& path) {
  ASSIGN_OR_RETURN(const Located file, Locate(path));
  return file.spare();
}

absl::Status ErasureSet::FindRot(Located& file, ErasureReader::Pace pace) {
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
  return absl::DataLossError(
      absl::StrFormat("a block of %s is damaged in too many pieces; restore from a backup", path));
}

absl::Status ErasureSet::Scrub(const std::string& path, ErasureReader::Pace pace) {
  ASSIGN_OR_RETURN(Located file, Locate(path));
  NoteVacancies(file);
  return FindRot(file, pace);
}

absl::StatusOr<int> ErasureSet::Mend(const std::string& path, bool thorough,
                                     ErasureReader::Pace pace) {
  ASSIGN_OR_RETURN(Located file, Locate(path));
  {
    const absl::MutexLock lock(&mu_);
    thorough = thorough || suspects_.contains(path);
  }
  if (thorough) RETURN_IF_ERROR(FindRot(file, pace));
  const std::vector<FileGroup::Part> parts = file.Vacancies(drives_.InUse());
  if (!parts.empty()) {
    RETURN_IF_ERROR(
        WritePieces(ReaderOf(file), file.object, parts, FileGroup::Kind::kRepair, pace));
  }
  rebuilt_pieces_ += parts.size();
  if (thorough) Acquit(path);
  return file.spare() + static_cast<int>(parts.size());
}

std::map<std::string, std::set<int>> ErasureSet::suspects() const {
  const absl::MutexLock lock(&mu_);
  return suspects_;
}

void ErasureSet::NoteVacancies(const Located& file) {
  if (!file.Vacancies(drives_.InUse()).empty()) Suspect(file.path, file.lacking);
}

void ErasureSet::Suspect(const std::string& path, const std::set<int>& pieces) {
  const absl::MutexLock lock(&mu_);
  suspects_[path].insert(pieces.begin(), pieces.end());
}

void ErasureSet::Acquit(const std::string& path) {
  const absl::MutexLock lock(&mu_);
  suspects_.erase(path);
}

}  // namespace embank
