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
constexpr absl::string_view kFrameMagic = "EMBF";
constexpr size_t kFrameBytes = 32;
constexpr size_t kFrameChecksumOffset = kFrameBytes - sizeof(uint32_t);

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
  if (parts.size() == 4 && absl::SimpleAtoi(parts[0], &parsed.epoch) &&
      absl::SimpleAtoi(parts[1], &parsed.number) &&
      absl::SimpleAtoi(parts[2], &parsed.first_position) &&
      absl::SimpleHexAtoi(parts[3], &parsed.salt)) {
    return parsed;
  }
  return std::nullopt;
}

std::string SegmentName::ToString() const {
  return absl::StrFormat("%06d-%06d-%012d-%08x", epoch, number, first_position, salt);
}

std::string EncodeSegmentHeader() { return Seal(kSegmentMagic, ""); }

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
  std::string header(std::min<uint64_t>(kEnvelopeBytes, file->size()), '\0');
  RETURN_IF_ERROR(file->Read(0, header));
  // A header that is merely damaged does not matter: the frames speak for themselves.
  absl::Status version = Unseal(kSegmentMagic, header, drive.Describe(path)).status();
  if (absl::IsFailedPrecondition(version)) return version;
  return SegmentReader(std::move(file), name.salt);
}

SegmentReader::SegmentReader(std::unique_ptr<FileReader> file, uint32_t salt)
    : file_(std::move(file)), salt_(salt), offset_(kEnvelopeBytes) {}

absl::StatusOr<std::optional<Frame>> SegmentReader::Next() {
  std::string window;
  // The frame is normally right here; after damage, search on in larger windows.
  for (uint64_t want = kFrameBytes; offset_ + kFrameBytes <= size(); want = kMiB) {
    window.resize(std::min(want, size() - offset_));
    RETURN_IF_ERROR(file_->Read(offset_, window));
    const absl::string_view bytes = window;
    for (size_t at = bytes.find(kFrameMagic); at != absl::string_view::npos;
         at = bytes.find(kFrameMagic, at + 1)) {
      if (const std::optional<Frame> frame = DecodeFrame(bytes.substr(at), salt_)) {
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
