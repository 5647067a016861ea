#include "storage/journal_segment.h"

#include <algorithm>
#include <vector>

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
constexpr size_t kNameBytes = 3 * sizeof(uint64_t);
constexpr size_t kHeaderBytes = kEnvelopeBytes + kNameBytes + sizeof(uint32_t);
// Without the salt no frame can be read, and a damaged segment would pass for an empty one.
constexpr size_t kHeaderCopies = 2;

constexpr absl::string_view kFrameMagic = "EMBF";
constexpr size_t kFrameBytes = 32;
constexpr size_t kFrameChecksumOffset = kFrameBytes - sizeof(uint32_t);

std::string EncodeName(const SegmentName& name) {
  std::string bytes;
  AppendNumber(bytes, name.epoch);
  AppendNumber(bytes, name.number);
  AppendNumber(bytes, name.first_position);
  return bytes;
}

std::optional<Frame> DecodeFrame(absl::string_view bytes, uint32_t salt) {
  if (bytes.size() < kFrameBytes || Crc32c(bytes.substr(0, kFrameChecksumOffset), salt) !=
                                        NumberAt<uint32_t>(bytes, kFrameChecksumOffset)) {
    return std::nullopt;
  }
  return Frame{.position = NumberAt<uint64_t>(bytes, 8),
               .synced_position = NumberAt<uint64_t>(bytes, 16),
               .payload_bytes = NumberAt<uint32_t>(bytes, 4),
               .payload_checksum = NumberAt<uint32_t>(bytes, 24)};
}

}  // namespace

std::optional<SegmentName> SegmentName::Parse(absl::string_view name) {
  const std::vector<absl::string_view> parts = absl::StrSplit(name, '-');
  SegmentName parsed;
  if (parts.size() == 3 && absl::SimpleAtoi(parts[0], &parsed.epoch) &&
      absl::SimpleAtoi(parts[1], &parsed.number) &&
      absl::SimpleAtoi(parts[2], &parsed.first_position)) {
    return parsed;
  }
  return std::nullopt;
}

std::string SegmentName::ToString() const {
  return absl::StrFormat("%06d-%06d-%012d", epoch, number, first_position);
}

std::string EncodeSegmentHeader(const SegmentName& name, uint32_t salt) {
  std::string payload = EncodeName(name);
  AppendNumber(payload, salt);
  const std::string header = Seal(kSegmentMagic, payload);
  return header + header;
}

std::string EncodeFrame(const Frame& frame, uint32_t salt) {
  std::string bytes(kFrameMagic);
  AppendNumber(bytes, frame.payload_bytes);
  AppendNumber(bytes, frame.position);
  AppendNumber(bytes, frame.synced_position);
  AppendNumber(bytes, frame.payload_checksum);
  AppendNumber(bytes, Crc32c(bytes, salt));
  return bytes;
}

absl::StatusOr<SegmentReader> SegmentReader::Open(Drive& drive, const std::string& folder,
                                                  const SegmentName& name) {
  const std::string path = absl::StrCat(folder, "/", name.ToString());
  ASSIGN_OR_RETURN(auto file, drive.Open(path));
  SegmentReader reader(std::move(file));
  reader.offset_ = kHeaderCopies * kHeaderBytes;
  std::string header(kHeaderBytes, '\0');
  absl::Status damage;
  for (size_t copy = 0; copy < kHeaderCopies && reader.size() >= reader.offset_; ++copy) {
    RETURN_IF_ERROR(reader.file_->Read(copy * kHeaderBytes, header));
    const auto payload = Unseal(kSegmentMagic, header, drive.Describe(path));
    damage = payload.status();
    if (!payload.ok()) continue;
    if (payload->substr(0, kNameBytes) != EncodeName(name)) {
      return absl::DataLossError(absl::StrCat(
          drive.Describe(path), " holds another journal segment; restore the store from a backup"));
    }
    reader.salt_ = NumberAt<uint32_t>(*payload, kNameBytes);
    break;
  }
  if (absl::IsFailedPrecondition(damage)) return damage;
  return reader;
}

absl::StatusOr<std::optional<Frame>> SegmentReader::Next() {
  if (!salt_) return std::nullopt;
  std::string window;
  // The frame is normally right here; after damage, search on in larger windows.
  for (uint64_t want = kFrameBytes; offset_ + kFrameBytes <= size(); want = kMiB) {
    window.resize(std::min(want, size() - offset_));
    RETURN_IF_ERROR(file_->Read(offset_, window));
    const absl::string_view bytes = window;
    for (size_t at = bytes.find(kFrameMagic); at != absl::string_view::npos;
         at = bytes.find(kFrameMagic, at + 1)) {
      if (const std::optional<Frame> frame = DecodeFrame(bytes.substr(at), *salt_)) {
        offset_ += at + kFrameBytes + frame->payload_bytes;
        return frame;
      }
    }
    offset_ += window.size() - kFrameBytes + 1;
  }
  return std::nullopt;
}

absl::StatusOr<bool> SegmentReader::ReadPayload(const Frame& frame, std::string& payload) const {
  if (offset_ > size()) return false;
  payload.resize(frame.payload_bytes);
  RETURN_IF_ERROR(file_->Read(offset_ - frame.payload_bytes, payload));
  return Crc32c(payload) == frame.payload_checksum;
}

}  // namespace embank
