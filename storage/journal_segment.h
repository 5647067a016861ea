// The bytes of one journal file. docs/formats.md draws them.

#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "storage/drive.h"

namespace embank {

// A segment's file name. Segments sort in the order in which they were started.
struct SegmentName {
  uint64_t epoch = 0;
  uint64_t number = 0;  // Counts the segments of one epoch.
  uint64_t first_position = 0;
  // Random. It seeds the frames' checksums, so that neither a frame of another file nor a caller's
  // bytes can pass for one of them. It is in the name so that no damage to the file can take it.
  uint32_t salt = 0;

  static std::optional<SegmentName> Parse(absl::string_view name);
  std::string ToString() const;
  auto operator<=>(const SegmentName&) const = default;
};

// Describes the payload that follows it. A frame with no payload is a *mark*, which is no
// record and only tells how far the journal is synced.
struct Frame {
  uint64_t position = 0;
  uint64_t synced_position = 0;  // Every record up to here was on the disk before this frame.
  uint32_t payload_bytes = 0;
  uint32_t payload_checksum = 0;
};

std::string EncodeSegmentHeader();
std::string EncodeFrame(const Frame& frame, uint32_t salt);

// Reads a segment's frames in order, stepping over damage.
class SegmentReader {
 public:
  // FailedPrecondition: the segment is from a newer release.
  static absl::StatusOr<SegmentReader> Open(Drive& drive, const std::string& folder,
                                            const SegmentName& name);

  // The next intact frame, or nothing at the end of the file.
  absl::StatusOr<std::optional<Frame>> Next();

  // Reads the payload of the frame that Next returned. False: it is torn or damaged.
  absl::StatusOr<bool> ReadPayload(const Frame& frame, std::string& payload) const;

  uint64_t size() const { return file_->size(); }

 private:
  SegmentReader(std::unique_ptr<FileReader> file, uint32_t salt);

  std::unique_ptr<FileReader> file_;
  uint32_t salt_;
  uint64_t offset_;  // Where the next frame should be.
};

}  // namespace embank
