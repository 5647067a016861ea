#include "storage/journal/journal_segment.h"

#include <algorithm>
#include <array>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"
#include "storage/base/envelope.h"
#include "storage/base/invariant.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr absl::string_view kSegmentMagic = "EMBKJRNL";
constexpr absl::string_view kFrameMagic = "EMBF";
constexpr size_t kRunChecksumOffset = 24;
constexpr size_t kFrameChecksumOffset = 28;
constexpr size_t kWindowBytes = 256 * kKiB;

uint64_t AlignUp(uint64_t bytes, size_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

// The zeros that fill the last block of that many bytes.
absl::string_view PaddingFor(uint64_t bytes) {
  static constexpr std::array<char, kBlockBytes> kZeros{};
  return {kZeros.data(), AlignUp(bytes, kBlockBytes) - bytes};
}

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

bool ParseFileName(absl::string_view file, SegmentName& name, int& piece, uint32_t& boot) {
  const std::vector<absl::string_view> parts =
      absl::StrSplit(file, absl::ByAnyChar("-.kmp"), absl::SkipEmpty());
  return parts.size() == 8 && absl::SimpleAtoi(parts[0], &name.epoch) &&
         absl::SimpleAtoi(parts[1], &name.number) &&
         absl::SimpleAtoi(parts[2], &name.first_position) &&
         absl::SimpleHexAtoi(parts[3], &name.salt) && absl::SimpleHexAtoi(parts[4], &boot) &&
         absl::SimpleAtoi(parts[5], &name.k) && absl::SimpleAtoi(parts[6], &name.m) &&
         absl::SimpleAtoi(parts[7], &piece) && name.FileOf(piece, boot) == file && name.k >= 1 &&
         name.m <= ErasureCode::kMaxPieces - name.k && piece < name.k + name.m;
}

}  // namespace

std::string SegmentName::FileOf(int piece, uint32_t boot) const {
  return absl::StrFormat("%06d-%06d-%012d-%08x-%08x.k%d-m%d-p%d", epoch, number, first_position,
                         salt, boot, k, m, piece);
}

FoundSegments ListSegments(DriveSet& drives, const DriveRefs& refs, const std::string& folder) {
  const auto lists = drives.Gather<std::vector<std::string>>(
      refs, DriveAccess::kRead, [folder](Drive& drive, size_t) { return drive.List(folder); });
  FoundSegments found;
  for (size_t place = 0; place < refs.size(); ++place) {
    if (!found.outcomes.emplace_back(lists[place].status()).ok()) continue;
    for (const std::string& file : *lists[place]) {
      SegmentName name;
      int piece = 0;
      uint32_t boot = 0;
      if (!ParseFileName(file, name, piece, boot)) continue;
      found.places[name].push_back(
          {piece, refs[place], absl::StrCat(folder, "/", file), boot != refs[place].boot});
    }
  }
  for (auto& [name, places] : found.places) {
    std::ranges::sort(places, {}, [](const PiecePlace& place) {
      return std::pair(place.piece, place.ref.index);
    });
  }
  return found;
}

absl::Status RemoveSegments(DriveSet& drives, const std::string& folder,
                            std::function<bool(const SegmentName&)> should_remove) {
  return drives.RemoveIf(folder,
                         [should_remove = std::move(should_remove)](const std::string& file) {
                           SegmentName name;
                           int piece = 0;
                           uint32_t boot = 0;
                           return ParseFileName(file, name, piece, boot) && should_remove(name);
                         });
}

absl::StatusOr<std::shared_ptr<const SegmentWriter>> SegmentWriter::Start(
    DriveSet& drives, const DriveRefs& refs, const std::string& folder, const SegmentName& name,
    const std::string& spare) {
  EMBANK_INVARIANT(name.k >= 1 && name.k + name.m == std::ssize(refs), "segment ",
                   name.FileOf(0, 0), " of ", folder, " is started on ", refs.size(), " drives");
  std::vector<FileGroup::Part> parts(refs.size());
  for (int piece = 0; piece < name.k + name.m; ++piece) {
    parts[piece] = {refs[piece], piece,
                    absl::StrCat(folder, "/", name.FileOf(piece, refs[piece].boot))};
  }
  if (!spare.empty()) parts.front().recycled_path = absl::StrCat(folder, "/", spare);
  ASSIGN_OR_RETURN(FileGroup files,
                   FileGroup::Start(drives, std::move(parts), FileGroup::Kind::kLog));
  RETURN_IF_ERROR(files.Append({.heads = std::vector(refs.size(), Seal(kSegmentMagic, ""))},
                               PaddingFor(kEnvelopeBytes)));
  return std::make_shared<const SegmentWriter>(name, std::move(files));
}

uint64_t SegmentWriter::BytesOf(const Frame& frame) const {
  return name_.k * AlignUp(kFrameBytes + code_.RunBytes(frame.payload_bytes), kBlockBytes);
}

absl::Status SegmentWriter::Append(const Frame& frame, std::span<const absl::string_view> payload,
                                   bool sync) const {
  const absl::string_view padding = PaddingFor(kFrameBytes + code_.RunBytes(frame.payload_bytes));
  if (!files_.is_striped()) {
    uint32_t checksum = 0;
    for (const absl::string_view part : payload) checksum = Crc32c(part, checksum);
    const std::string head = EncodeFrame(frame, checksum, name_, 0);
    std::vector<absl::string_view> parts = {head};
    parts.insert(parts.end(), payload.begin(), payload.end());
    parts.push_back(padding);
    return files_.AppendWhole(parts);
  }
  std::string bytes;
  bytes.reserve(code_.StripeBytes(frame.payload_bytes));
  for (const absl::string_view part : payload) bytes.append(part.data(), part.size());
  Stripe stripe = code_.Encode(std::move(bytes));
  for (int piece = 0; piece < name_.k + name_.m; ++piece) {
    stripe.heads[piece] = EncodeFrame(frame, Crc32c(AsBytes(stripe.Run(piece))), name_, piece);
  }
  return files_.Append(std::move(stripe), padding, sync);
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

absl::StatusOr<SegmentReader> SegmentReader::Open(DriveSet& drives, const SegmentName& name,
                                                  const std::vector<PiecePlace>& places,
                                                  size_t alignment, bool sync_first) {
  DriveRefs refs(places.size());
  std::ranges::transform(places, refs.begin(), &PiecePlace::ref);
  using File = std::shared_ptr<const FileReader>;
  const auto files =
      drives.Gather<File>(refs, DriveAccess::kRead,
                          [places, sync_first](Drive& drive, size_t place) -> absl::StatusOr<File> {
                            if (sync_first) RETURN_IF_ERROR(drive.Sync(places[place].path));
                            ASSIGN_OR_RETURN(auto file, drive.Open(places[place].path));
                            return CloseInBackground(std::move(file));
                          });
  SegmentReader reader(name, alignment);
  // The header is not read: each frame has its own checksum, and the catalog has the version.
  reader.SkipTo(AlignUp(kEnvelopeBytes, alignment));
  for (size_t place = 0; place < places.size(); ++place) {
    const absl::StatusOr<File>& file = files[place];
    reader.sources_.push_back({.piece = places[place].piece,
                               .path = places[place].path,
                               .rebooted = places[place].rebooted,
                               .file = file.ok() ? drives.WithTimeout(refs[place], *file) : nullptr,
                               .failure = file.status()});
  }
  RETURN_IF_ERROR(reader.CheckSources());
  return reader;
}

absl::Status SegmentReader::CheckSources() const {
  absl::Status first;
  int working = 0;
  for (const Source& source : sources_) {
    first.Update(source.failure);
    working += source.failure.ok() ? 1 : 0;
  }
  return working < name_.k ? first : absl::OkStatus();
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
        offset_ += AlignUp(kFrameBytes + code_.RunBytes(frame->payload_bytes), alignment_);
        frames_end_ = offset_;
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
      if (!source.rebooted) ++pieces.short_files;
      continue;
    }
    const absl::string_view bytes = source.At(frame_offset_, kFrameBytes + stripe.run_bytes);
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

bool SegmentReader::HasUnreadableEnd(const std::string& path) const {
  return std::ranges::any_of(sources_, [&](const Source& source) {
    return source.path == path &&
           (!source.failure.ok() || source.file->size() >= frames_end_ + kFrameBytes);
  });
}

}  // namespace embank
