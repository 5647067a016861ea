#include "src/checkpoint/copy_file.h"

#include <algorithm>
#include <ranges>
#include <regex>

#include "absl/strings/str_format.h"
#include "src/checkpoint/restore_checks.h"
#include "storage/base/status.h"

namespace embank {

// A piece in one location. It is opened when it is first needed, and keeps the first reason why it
// could not be used.
class CopyFile::Piece final : public FileReader {
 public:
  Piece(CopyLocations& locations, const CopyLocations::Listed& location, int number,
        std::string path)
      : locations_(locations), location_(location), number_(number), path_(std::move(path)) {}

  const CopyLocations::Listed& location() const { return location_; }
  int number() const { return number_; }
  const std::string& path() const { return path_; }
  const absl::Status& problem() const { return problem_; }

  uint64_t size() const override { return Open().ok() ? (*file_)->size() : 0; }

  absl::Status Read(uint64_t offset, std::span<char> out) const override {
    // After an error, other parts of a file on a disk may still be readable. A request to S3 has
    // been retried already, so that piece is not tried again.
    if (!location_.is_folder && IsAccessError(problem_)) return problem_;
    RETURN_IF_ERROR(Open());
    return Note(ClassifyReadError((*file_)->Read(offset, out)));
  }

  absl::Status Note(const absl::Status& status) const {
    locations_.Note(location_.drive->Describe(path_), status);
    if (problem_.ok() || (IsAccessError(status) && !IsAccessError(problem_))) problem_ = status;
    return status;
  }

  // Records the piece as damaged, unless a failed read already explains its wrong bytes.
  void NoteWrong() const {
    if (!problem_.ok()) return;
    Note(CopyError(Verdict::kDamaged, location_.drive->Describe(path_) + " has wrong bytes"))
        .IgnoreError();
  }

  void CheckLabel(const ErasureObject& object) const {
    const absl::StatusOr<PieceLabel> label = PieceLabel::Read(*this, object.id);
    if (!label.ok() || label->object != object || label->piece != number_ ||
        size() != object.PieceFileBytes()) {
      NoteWrong();
    }
  }

  void CheckBytes(uint64_t offset, absl::string_view expected) const {
    if (!problem_.ok()) return;
    std::string bytes(expected.size(), '\0');
    if (!Read(offset, bytes).ok() || bytes != expected) NoteWrong();
  }

 private:
  absl::Status Open() const {
    if (!file_.ok() && !std::exchange(opened_, true)) file_ = location_.drive->Open(path_);
    return file_.ok() ? absl::OkStatus() : Note(ClassifyReadError(file_.status()));
  }

  CopyLocations& locations_;
  const CopyLocations::Listed& location_;
  const int number_;
  const std::string path_;
  mutable bool opened_ = false;
  mutable absl::StatusOr<std::unique_ptr<FileReader>> file_;
  mutable absl::Status problem_;
};

CopyFile::CopyFile(CopyLocations& locations, const stored::CopyIndex& index,
                   const stored::SnapshotManifest::File& file)
    : locations_(locations),
      file_(file),
      object_{file.identity(), file.bytes(), {index.data_pieces(), index.parity_pieces()}},
      pieces_(object_.layout.pieces()) {
  for (int number = 0; number < object_.layout.pieces(); ++number) {
    const std::string path = PiecePath(number);
    for (const CopyLocations::Listed& location : locations.all()) {
      if (location.pieces.contains(path))
        pieces_[number].push_back(std::make_shared<Piece>(locations, location, number, path));
    }
  }
}

std::string CopyFile::PiecePath(int number) const {
  return absl::StrFormat("%s/%s.k%d-m%d-p%d", kPieceFolder, object_.id, object_.layout.k,
                         object_.layout.m, number);
}

std::vector<std::string> CopyFile::PiecePaths() const {
  std::vector<std::string> paths(pieces_.size());
  for (int number = 0; number < std::ssize(paths); ++number) paths[number] = PiecePath(number);
  return paths;
}

bool CopyFile::IsPiecePath(const std::string& path) {
  static const std::regex kPattern(
      absl::StrCat(kPieceFolder, "/[0-9a-f]{48}\\.k[0-9]+-m[0-9]+-p[0-9]+(\\.tmp)?"));
  return std::regex_match(path, kPattern);
}

ErasureReader CopyFile::NewReader() const {
  ErasureReader::Files files(pieces_.size());
  ErasureReader::Duplicates duplicates;
  for (const auto& piece : std::views::join(pieces_)) {
    if (files[piece->number()]) {
      duplicates.emplace(piece->number(), piece);
    } else {
      files[piece->number()] = piece;
    }
  }
  return {object_,
          std::move(files),
          [this](int number) { pieces_[number].front()->NoteWrong(); },
          {},
          std::move(duplicates)};
}

absl::Status CopyFile::Read(uint64_t offset, Visitor visit) {
  NoteMissingPieces();
  const ErasureReader reader = NewReader();
  std::string block;
  for (; offset < object_.length; offset += block.size()) {
    block.resize(std::min(object_.layout.block_bytes, object_.length - offset));
    if (const absl::Status read = reader.Read(offset, block); !read.ok()) return Explain(read);
    RETURN_IF_ERROR(visit(block));
  }
  return absl::OkStatus();
}

absl::Status CopyFile::Explain(const absl::Status& read) const {
  for (const auto& piece : std::views::join(pieces_)) {
    if (IsAccessError(piece->problem())) return piece->problem();
  }
  if (std::ranges::any_of(pieces_, [](const auto& held) { return held.empty(); })) {
    RETURN_IF_ERROR(locations_.ListingError());
    if (const absl::Status given = CheckAllGiven(); !given.ok())
      return CopyError(Verdict::kUnreachable, absl::StrCat(read.message(), ": ", given.message()));
  }
  return CopyError(
      Verdict::kDamaged,
      absl::StrCat(read.message(), "; copy the checkpoint again, or use another copy"));
}

absl::Status CopyFile::CheckAllGiven() const {
  if (locations_.all().size() >= pieces_.size()) return absl::OkStatus();
  return CopyError(
      Verdict::kUnreachable,
      absl::StrFormat("the copy has %d locations, and --from names %d; give the others",
                      pieces_.size(), locations_.all().size()));
}

void CopyFile::NoteMissingPieces() const {
  std::vector<int> unseen;
  for (int number = 0; number < std::ssize(pieces_); ++number) {
    if (pieces_[number].empty()) unseen.push_back(number);
  }
  if (unseen.empty()) return;
  locations_.Note("", CheckAllGiven());
  // Each location should hold one piece. Which piece a location lacks is known only if the
  // locations are given in the order in which the copy was written.
  auto unexplained =
      std::ssize(unseen) - std::max<int64_t>(0, std::ssize(pieces_) - std::ssize(locations_.all()));
  for (int place = 0; const CopyLocations::Listed& location : locations_.all()) {
    const int number = std::ranges::count(unseen, place) > 0 ? place : unseen.front();
    ++place;
    if (std::ranges::any_of(std::views::join(pieces_),
                            [&](const auto& piece) { return &piece->location() == &location; })) {
      continue;
    }
    locations_.NoteMissing(location, PiecePath(number));
    --unexplained;
  }
  if (unexplained > 0) {
    const std::string path = PiecePath(unseen.front());
    locations_.Note(path, CopyError(Verdict::kDamaged, path + " is in none of the locations"));
  }
}

absl::Status CopyFile::Check(absl::FunctionRef<void(uint64_t)> advance) {
  for (const auto& piece : std::views::join(pieces_)) piece->CheckLabel(object_);
  // Decoding reads the first of each data piece. The others must be what encoding the file gives,
  // so every piece is read once, and parity that belongs to other contents does not pass.
  uint64_t at = 0;
  ErasureWriter encoder(object_, [&](const Stripe& stripe) {
    for (const auto& piece : std::views::join(pieces_)) {
      const int number = piece->number();
      if (number < object_.layout.k && piece == pieces_[number].front()) continue;
      piece->CheckBytes(at, absl::StrCat(stripe.heads[number], AsBytes(stripe.Run(number))));
    }
    at += stripe.heads[0].size() + stripe.run_bytes;
    return absl::OkStatus();
  });
  ASSIGN_OR_RETURN(RowFileCheck check, RowFileCheck::Begin(file_));
  absl::Status checked = Read(0, [&](absl::string_view bytes) {
    advance(bytes.size());
    RETURN_IF_ERROR(encoder.Append(bytes));
    return check.Append(bytes);
  });
  RETURN_IF_ERROR(checked);
  RETURN_IF_ERROR(encoder.Finish());
  checked = check.Finish();
  if (!absl::IsDataLoss(checked)) return checked;
  const std::string path = absl::StrCat(kPieceFolder, "/", object_.id);
  checked = CopyError(Verdict::kDamaged,
                      absl::StrFormat("the row file %s is damaged: %s", path, checked.message()));
  locations_.Note(path, checked);
  return checked;
}

absl::StatusOr<bool> CopyFile::Write(bool trusted, absl::FunctionRef<absl::Status(Visitor)> fetch) {
  // Piece i belongs in location i, wherever else an earlier order may have put it.
  std::vector<Piece> absent;
  for (int number = 0; number < std::ssize(pieces_); ++number) {
    const CopyLocations::Listed& location = locations_.all()[number];
    if (!location.pieces.contains(PiecePath(number)))
      absent.emplace_back(locations_, location, number, PiecePath(number));
  }
  trusted = trusted && absent.empty();
  for (const auto& piece : std::views::join(pieces_)) {
    // An interrupted copy may have left the piece unsynced.
    const bool synced =
        piece->Note(ClassifyReadError(piece->location().drive->Sync(piece->path()))).ok();
    trusted = trusted && synced && piece->size() == object_.PieceFileBytes();
  }
  if (trusted) return false;

  // Unless the pieces give back the right file, there is no telling which of them are right.
  absl::Status checked = CopyError(Verdict::kDamaged, "too few pieces");
  if (std::ranges::count_if(pieces_, [](const auto& held) { return !held.empty(); }) >=
      object_.layout.k) {
    checked = Check([](uint64_t) {});
  }
  if (!VerdictOf(checked)) RETURN_IF_ERROR(checked);
  std::vector<const Piece*> wanted;
  wanted.reserve(absent.size());
  for (const Piece& piece : absent) wanted.push_back(&piece);
  for (const auto& piece : std::views::join(pieces_)) {
    if (!checked.ok() || !piece->problem().ok()) wanted.push_back(piece.get());
  }
  if (wanted.empty()) return false;
  RETURN_IF_ERROR(Replace(wanted, fetch));
  return true;
}

absl::Status CopyFile::Replace(const std::vector<const Piece*>& pieces,
                               absl::FunctionRef<absl::Status(Visitor)> fetch) {
  ASSIGN_OR_RETURN(RowFileCheck check, RowFileCheck::Begin(file_));
  std::vector<std::unique_ptr<FileWriter>> drafts;
  for (const Piece* piece : pieces) {
    auto draft = piece->location().drive->Draft(piece->path());
    RETURN_IF_ERROR(ClassifyAccessError(draft.status()));
    drafts.push_back(*std::move(draft));
  }
  ErasureWriter encoder(object_, [&](const Stripe& stripe) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      const int number = pieces[i]->number();
      RETURN_IF_ERROR(
          ClassifyAccessError(drafts[i]->Append({{stripe.heads[number], stripe.Run(number)}})));
    }
    return absl::OkStatus();
  });
  RETURN_IF_ERROR(fetch([&](absl::string_view bytes) {
    RETURN_IF_ERROR(check.Append(bytes));
    return encoder.Append(bytes);
  }));
  // The source is checked before the pieces are kept, since their checksums would make any damage
  // in it look intact.
  RETURN_IF_ERROR(check.Finish());
  RETURN_IF_ERROR(encoder.Finish());
  for (const auto& draft : drafts) RETURN_IF_ERROR(ClassifyAccessError(draft->Sync()));
  return absl::OkStatus();
}

}  // namespace embank
