#include "storage/journal_segment.h"

#include <algorithm>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "storage/bytes.h"
#include "storage/checksum.h"
#include "storage/envelope.h"
#include "storage/status.h"

namespace embank {
namespace {

constexpr absl::string_view kSegmentMagic = "EMBKJRNL";
constexpr absl::string_view kFrameMagic = "EMBF";
constexpr size_t kRunChecksumOffset = 24;
constexpr size_t kFrameChecksumOffset = 28;
constexpr size_t kWindowBytes = 256 * kKiB;

std::string EncodeFrame(const Frame& frame, uint32_t run_checksum, const SegmentName& name,
                        int piece) {
  std::string bytes(kFrameMagic);
  AppendNumber(bytes, frame.payload_bytes);
  AppendNumber(bytes, frame.position);
  AppendNumber(bytes, frame.synced_position);
  AppendNumber(bytes, run_checksum);
  AppendNumber(bytes, Crc32c(bytes, name.salt + piece));
  return bytes;
}

std::optional<Frame> DecodeFrame(absl::string_view bytes, const SegmentName& name, int piece) {
  if (bytes.size() < kFrameBytes ||
      Crc32c(bytes.substr(0, kFrameChecksumOffset), name.salt + piece) !=
          NumberAt<uint32_t>(bytes, kFrameChecksumOffset)) {
    return std::nullopt;
  }
  return Frame{.position = NumberAt<uint64_t>(bytes, 8),
               .synced_position = NumberAt<uint64_t>(bytes, 16),
               .payload_bytes = NumberAt<uint32_t>(bytes, 4)};
}

bool ParseFileName(absl::string_view file, SegmentName& name, int& piece) {
  const std::vector<absl::string_view> parts =
      absl::StrSplit(file, absl::ByAnyChar("-.kmp"), absl::SkipEmpty());
  return parts.size() == 8 && absl::SimpleAtoi(parts[0], &name.epoch) &&
         absl::SimpleAtoi(parts[1], &name.number) &&
         absl::SimpleAtoi(parts[2], &name.first_position) &&
         absl::SimpleHexAtoi(parts[3], &name.salt) && absl::SimpleHexAtoi(parts[4], &name.boot) &&
         absl::SimpleAtoi(parts[5], &name.k) && absl::SimpleAtoi(parts[6], &name.m) &&
         absl::SimpleAtoi(parts[7], &piece) && name.FileOf(piece) == file && name.k >= 1 &&
         name.m <= ErasureCode::kMaxPieces - name.k && piece < name.k + name.m;
}

}  // namespace

std::string SegmentName::FileOf(int piece) const {
  return absl::StrFormat("%06d-%06d-%012d-%08x-%08x.k%d-m%d-p%d", epoch, number, first_position,
                         salt, boot, k, m, piece);
}

absl::StatusOr<SegmentPlaces> ListSegments(DriveSet& drives, const std::string& folder) {
  ASSIGN_OR_RETURN(const auto lists, drives.List(folder));
  SegmentPlaces places;
  for (const DriveSet::Holder holder : drives.All()) {
    for (const std::string& file : lists[holder.index]) {
      SegmentName name;
      int piece = 0;
      if (ParseFileName(file, name, piece)) places[name].emplace(piece, holder);
    }
  }
  return places;
}

absl::Status RemoveSegments(DriveSet& drives, const std::string& folder,
                            std::span<const SegmentName> names) {
  std::vector<std::string> files;
  for (const SegmentName& name : names) {
    for (int piece = 0; piece < name.k + name.m; ++piece) files.push_back(name.FileOf(piece));
  }
  // Each removal costs a sync, so a drive is asked only for the piece that it has.
  const auto remove = [folder, files = std::move(files)](Drive& drive, size_t) {
    ASSIGN_OR_RETURN(const std::vector<std::string> present, drive.List(folder));
    for (const std::string& file : files) {
      if (std::ranges::binary_search(present, file)) {
        RETURN_IF_ERROR(drive.Remove(absl::StrCat(folder, "/", file)));
      }
    }
    return absl::OkStatus();
  };
  return drives.AllButParity(drives.Run(drives.All(), DriveSet::Access::kRead, remove));
}

absl::StatusOr<std::shared_ptr<const SegmentWriter>> SegmentWriter::Start(
    DriveSet& drives, const DriveSet::Holders& holders, const std::string& folder,
    const SegmentName& name) {
  std::vector<FileGroup::Part> parts(holders.size());
  for (int piece = 0; piece < name.k + name.m; ++piece) {
    parts[piece] = {holders[piece], piece, name.PathOf(folder, piece)};
  }
  ASSIGN_OR_RETURN(FileGroup files,
                   FileGroup::Start(drives, std::move(parts), FileGroup::Kind::kLog));
  RETURN_IF_ERROR(files.Append({.heads = std::vector(holders.size(), Seal(kSegmentMagic, ""))}));
  return std::make_shared<const SegmentWriter>(name, std::move(files));
}

absl::Status SegmentWriter::Append(const Frame& frame,
                                   std::span<const absl::string_view> payload) const {
  if (files_.is_lone()) {
    uint32_t checksum = 0;
    for (const absl::string_view part : payload) checksum = Crc32c(part, checksum);
    const std::string head = EncodeFrame(frame, checksum, name_, 0);
    std::vector<absl::string_view> parts = {head};
    parts.insert(parts.end(), payload.begin(), payload.end());
    return files_.AppendToLone(parts);
  }
  std::string bytes;
  bytes.reserve(code_.StripeBytes(frame.payload_bytes));
  for (const absl::string_view part : payload) absl::StrAppend(&bytes, part);
  Stripe stripe = code_.Encode(std::move(bytes));
  for (int piece = 0; piece < name_.k + name_.m; ++piece) {
    stripe.heads[piece] = EncodeFrame(frame, Crc32c(AsBytes(stripe.Run(piece))), name_, piece);
  }
  return files_.Append(std::move(stripe));
}

absl::string_view SegmentReader::Source::At(uint64_t offset, size_t count) {
  if (!failure.ok() || offset >= file->size()) return "";
  count = std::min(count, file->size() - offset);
  if (offset < start || offset + count > start + window.size()) {
    start = offset;
    window.resize(std::min(std::max(count, kWindowBytes), file->size() - offset));
    failure = file->Read(start, window);
    if (!failure.ok()) return "";
  }
  return {&window[offset - start], count};
}

absl::StatusOr<SegmentReader> SegmentReader::Open(
    DriveSet& drives, const std::string& folder, const SegmentName& name,
    const std::multimap<int, DriveSet::Holder>& places) {
  DriveSet::Holders holders;
  std::vector<std::string> paths;
  for (const auto& [piece, holder] : places) {
    holders.push_back(holder);
    paths.push_back(name.PathOf(folder, piece));
  }
  using File = std::shared_ptr<const FileReader>;
  const auto files = drives.Gather<File>(
      holders, DriveSet::Access::kRead,
      [paths = std::move(paths)](Drive& drive, size_t place) -> absl::StatusOr<File> {
        RETURN_IF_ERROR(drive.Sync(paths[place]));
        ASSIGN_OR_RETURN(auto file, drive.Open(paths[place]));
        return DriveSet::Own(std::move(file));
      });
  SegmentReader reader(name);
  // The header is not read: the frames speak for themselves, and the catalog has the version.
  reader.offset_ = kEnvelopeBytes;
  for (size_t place = 0; const auto& [piece, holder] : places) {
    const absl::StatusOr<File>& file = files[place++];
    reader.sources_.push_back({.piece = piece,
                               .file = file.ok() ? drives.Guard(holder, *file) : nullptr,
                               .failure = file.status()});
  }
  RETURN_IF_ERROR(reader.CheckSources());
  return reader;
}

absl::Status SegmentReader::CheckSources() const {
  int failures = 0;
  for (const Source& source : sources_) {
    if (!source.failure.ok() && ++failures > name_.m) return source.failure;
  }
  return absl::OkStatus();
}

uint64_t SegmentReader::Search(Source& source, uint64_t end) const {
  for (uint64_t offset = offset_; offset < end; offset += kWindowBytes - kFrameBytes + 1) {
    const absl::string_view bytes = source.At(offset, kWindowBytes);
    if (bytes.empty()) break;
    for (size_t at = bytes.find(kFrameMagic); at != absl::string_view::npos;
         at = bytes.find(kFrameMagic, at + 1)) {
      if (DecodeFrame(bytes.substr(at), name_, source.piece)) return std::min(offset + at, end);
    }
  }
  return end;
}

absl::StatusOr<std::optional<Frame>> SegmentReader::Next() {
  constexpr uint64_t kNowhere = std::numeric_limits<uint64_t>::max();
  while (offset_ != kNowhere) {
    for (Source& source : sources_) {
      if (const auto frame = DecodeFrame(source.At(offset_, kFrameBytes), name_, source.piece)) {
        frame_offset_ = offset_;
        offset_ += kFrameBytes + code_.RunBytes(frame->payload_bytes);
        return frame;
      }
    }
    uint64_t next = kNowhere;
    ++offset_;
    for (Source& source : sources_) next = Search(source, next);
    offset_ = next;
  }
  RETURN_IF_ERROR(CheckSources());
  return std::nullopt;
}

absl::StatusOr<SegmentReader::Pieces> SegmentReader::ReadPayload(const Frame& frame,
                                                                 std::string& payload) {
  Stripe stripe{code_.RunBytes(frame.payload_bytes), std::move(payload)};
  stripe.runs.resize(code_.StripeBytes(frame.payload_bytes));
  std::vector<int> known;
  Pieces pieces;
  for (Source& source : sources_) {
    if (std::ssize(known) == name_.k) break;
    if (!source.failure.ok() || std::ranges::count(known, source.piece) > 0) continue;
    if (source.file->size() < offset_) {
      ++pieces.unwritten;
      continue;
    }
    const absl::string_view bytes = source.At(frame_offset_, offset_ - frame_offset_);
    if (DecodeFrame(bytes, name_, source.piece) &&
        Crc32c(bytes.substr(kFrameBytes)) == NumberAt<uint32_t>(bytes, kRunChecksumOffset)) {
      std::ranges::copy(bytes.substr(kFrameBytes), stripe.Run(source.piece).begin());
      known.push_back(source.piece);
    }
  }
  RETURN_IF_ERROR(CheckSources());
  pieces.intact = static_cast<int>(known.size());
  if (pieces.intact == name_.k) code_.Decode(stripe, known);
  payload = std::move(stripe.runs);
  payload.resize(frame.payload_bytes);
  return pieces;
}

uint64_t SegmentReader::bytes() const {
  uint64_t longest = 0;
  for (const Source& source : sources_) {
    if (source.file) longest = std::max(longest, source.file->size());
  }
  return longest * name_.k;
}

}  // namespace embank
