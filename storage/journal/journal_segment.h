// The bytes of one journal segment, which is one file on each of its drives. docs/formats.md draws
// them.

#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "storage/erasure/file_group.h"

namespace embank {

// Segments sort in the order in which they were started. All this is in the names of their files,
// so that no damage to the contents can destroy it.
struct SegmentName {
  uint64_t epoch = 0;
  uint64_t number = 0;  // Counts the segments of one epoch.
  uint64_t first_position = 0;
  // Random. It seeds the frames' checksums, so that neither a frame of another file nor a caller's
  // bytes can pass for one of them.
  uint32_t salt = 0;
  int k = 1;
  int m = 0;

  // The name of a piece's file also has the boot of the drive that took it.
  std::string FileOf(int piece, uint32_t boot) const;
  auto operator<=>(const SegmentName&) const = default;
};

// Where one piece of a segment is.
struct PiecePlace {
  int piece = 0;
  DriveRef ref;
  std::string path;
  bool rebooted = false;  // Its machine has restarted since the segment began.
};

// The segments in a folder, on those of `refs` that answer.
struct FoundSegments {
  std::map<SegmentName, std::vector<PiecePlace>> places;  // In order of piece.
  std::vector<absl::Status> outcomes;                     // In the order of `refs`.
};
FoundSegments ListSegments(DriveSet& drives, const DriveRefs& refs, const std::string& folder);

absl::Status RemoveSegments(DriveSet& drives, const std::string& folder,
                            std::function<bool(const SegmentName&)> should_remove);

inline constexpr size_t kFrameBytes = 32;

// A journal has one writer, whose segments have the first epoch. Recoveries fence with the second.
inline constexpr uint64_t kWriterEpoch = 1;
inline constexpr uint64_t kRecoveryEpoch = 2;

// Describes the payload whose pieces follow it. A frame with no payload is a *mark*, which is no
// record and only tells how far the journal is synced.
struct Frame {
  uint64_t position = 0;
  uint64_t synced_position = 0;  // Every record up to here was on the disks before this frame.
  uint32_t payload_bytes = 0;
};

// Starts each frame at a multiple of kBlockBytes, so that no write touches the block of an earlier
// one. One thread may append without `sync` while another syncs.
class SegmentWriter {
 public:
  // Piece i goes to refs[i]. A segment of one file takes over the file `spare` in the same folder,
  // if that is not empty. The old frames in it have another salt, so readers pass over them.
  static absl::StatusOr<std::shared_ptr<const SegmentWriter>> Start(DriveSet& drives,
                                                                    const DriveRefs& refs,
                                                                    const std::string& folder,
                                                                    const SegmentName& name,
                                                                    const std::string& spare = "");

  SegmentWriter(const SegmentName& name, FileGroup files)
      : name_(name), code_(name.k, name.m), files_(std::move(files)) {}

  // Fails unless every piece is written, and with `sync`, which is for stripes, synced. Nothing may
  // be appended after that.
  absl::Status Append(const Frame& frame, std::span<const absl::string_view> payload,
                      bool sync) const;
  // For a segment of one file; see FileWriter::ExpectSyncs. A recovery learns from where the pieces
  // of a stripe end, but nothing from a file alone.
  void ExpectSyncs() const { files_.ExpectSyncs(); }
  // What a frame adds to the k pieces of data, with its payload and padding.
  uint64_t BytesOf(const Frame& frame) const;
  int parity() const { return name_.m; }
  std::vector<absl::Status> Sync() const { return files_.Sync(); }

 private:
  const SegmentName name_;
  const ErasureCode code_;
  const FileGroup files_;
};

// Reads a segment's frames in order, stepping over damage. A frame has the same offset in all
// pieces. An error means that reads have failed, and too few pieces are left to go by.
class SegmentReader {
 public:
  // What was found of a record's pieces.
  struct Pieces {
    int intact = 0;
    // Files that end before the piece does, on machines that have not restarted. One such file
    // proves that the record was never written in full.
    int short_files = 0;
  };

  // Frames start at multiples of `alignment`. With `sync_first`, what is read is on the disks.
  static absl::StatusOr<SegmentReader> Open(DriveSet& drives, const SegmentName& name,
                                            const std::vector<PiecePlace>& places, size_t alignment,
                                            bool sync_first);

  // Where the last frame that Next returned ends. Another reader of the segment can go on there.
  uint64_t frames_end() const { return frames_end_; }
  void SkipTo(uint64_t frames_end) { offset_ = frames_end_ = frames_end; }

  // The next frame that is intact in any piece, or nullopt at the end.
  absl::StatusOr<std::optional<Frame>> Next();

  // Reads the payload of the frame that Next returned, if k of its pieces are intact.
  absl::StatusOr<Pieces> ReadPayload(const Frame& frame, std::string& payload);

  // Once Next has reached the end: whether the file has room for a frame after the last one found.
  bool HasUnreadableEnd(const std::string& path) const;

 private:
  // One piece's file, and the part of it that was read last.
  struct Source {
    int piece = 0;
    std::string path;
    bool rebooted = false;
    std::shared_ptr<const FileReader> file;
    uint64_t start = 0;
    std::string window;
    absl::Status failure;  // Once a read has failed, At returns no bytes.

    // Fewer than `count` bytes if the file ends first.
    absl::string_view At(uint64_t offset, size_t count);
  };

  SegmentReader(const SegmentName& name, size_t alignment)
      : name_(name), code_(name.k, name.m), alignment_(alignment) {}

  // The offset of the first intact frame in [offset_, end), or `end`.
  uint64_t Search(Source& source, uint64_t end) const;
  absl::Status CheckSources() const;

  SegmentName name_;
  ErasureCode code_;
  size_t alignment_;
  std::vector<Source> sources_;
  uint64_t frame_offset_ = 0;
  uint64_t offset_ = 0;      // Where the next frame should be.
  uint64_t frames_end_ = 0;  // Of the last frame that was found, with its payload and padding.
};

}  // namespace embank
