#include "storage/journal_recovery.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_format.h"
#include "storage/log.h"
#include "storage/status.h"

namespace embank {
namespace {

// What is known of the record after the last one kept.
struct Tail {
  uint64_t synced_position = 0;
  bool begun = false;      // It has a frame, or a later one does.
  bool completed = false;  // A later frame was written, which happens only once it was.
  bool denied = false;     // A drive's file ends before it.
  bool may_be_torn = false;

  bool IsExplained() const { return !begun || may_be_torn || (denied && !completed); }
};

class Recovery {
 public:
  Recovery(DriveSet& drives, const std::string& folder, uint64_t position, Replayer replay)
      : drives_(drives), folder_(folder), position_(position), replay_(replay) {}

  // Replays a segment's records before `end`, and returns its size.
  absl::StatusOr<uint64_t> Read(const SegmentPlaces::value_type& segment, uint64_t end) {
    const SegmentName& name = segment.first;
    ASSIGN_OR_RETURN(SegmentReader reader,
                     SegmentReader::Open(drives_, folder_, name, segment.second));
    while (true) {
      ASSIGN_OR_RETURN(const std::optional<Frame> frame, reader.Next());
      if (!frame) return reader.bytes();
      tail_.synced_position = std::max(tail_.synced_position, frame->synced_position);
      if (frame->position <= position_ || frame->position >= end) continue;
      if (frame->position > position_ + 1 || frame->payload_bytes == 0) {
        tail_.completed = true;
      } else {
        ASSIGN_OR_RETURN(const auto pieces, reader.ReadPayload(*frame, payload_));
        if (pieces.intact == name.k) {
          RETURN_IF_ERROR(
              Annotate(replay_(payload_), absl::StrCat("journal record ", ++position_)));
          continue;
        }
        tail_.denied = pieces.unwritten > 0;
      }
      tail_.begun = true;
      tail_.may_be_torn = name.boot != drives_.boot() || name.m == 0;
    }
  }

  absl::Status JudgeTail(bool accept_loss) const {
    const std::string record =
        absl::StrFormat("journal record %d in %s", position_ + 1, drives_.Describe(folder_));
    if (tail_.synced_position > position_) {
      return absl::DataLossError(
          absl::StrFormat("%s is damaged or missing, though the journal was synced up to record "
                          "%d; restore the store from a backup",
                          record, tail_.synced_position));
    }
    if (!tail_.IsExplained() && !accept_loss) {
      return absl::DataLossError(absl::StrCat(
          record,
          " may have been acknowledged, and is damaged or missing on too many drives; bring them "
          "back, or give up the last second of updates with --accept-lost-tail"));
    }
    if (tail_.completed) LogWarning(absl::StrCat("the unsynced tail is dropped from ", record));
    return absl::OkStatus();
  }

  uint64_t position() const { return position_; }

 private:
  DriveSet& drives_;
  const std::string& folder_;
  uint64_t position_;
  const Replayer replay_;
  Tail tail_;
  std::string payload_;
};

}  // namespace

absl::StatusOr<RecoveredJournal> RecoverJournal(DriveSet& drives, const std::string& folder,
                                                const ReplayOptions& options, Replayer replay) {
  const uint64_t start = options.snapshot_position.value_or(0);
  ASSIGN_OR_RETURN(const SegmentPlaces found, ListSegments(drives, folder));
  const auto is_anchor = [&](const auto& segment) {
    return options.snapshot_position && segment.first.first_position == start + 1;
  };
  if (options.snapshot_position && std::ranges::none_of(found, is_anchor)) {
    return absl::DataLossError(
        absl::StrFormat("%s lacks the journal from record %d on; restore the store from a backup",
                        drives.Describe(folder), start + 1));
  }
  Recovery recovery(drives, folder, start, replay);
  RecoveredJournal recovered;
  std::vector<SegmentName> spent;
  for (auto segment = found.begin(); segment != found.end(); ++segment) {
    const SegmentName& name = segment->first;
    if (name.first_position <= start) {
      spent.push_back(name);
      continue;
    }
    // Later segments take over from their first positions. Those may be at or before a record of
    // this one: its append failed, or it was part of a dropped tail.
    uint64_t end = std::numeric_limits<uint64_t>::max();
    for (auto later = std::next(segment); later != found.end(); ++later) {
      end = std::min(end, later->first.first_position);
    }
    const uint64_t before = recovery.position();
    ASSIGN_OR_RETURN(const uint64_t bytes, recovery.Read(*segment, end));
    if (recovery.position() > before || is_anchor(*segment)) {
      recovered.segments.push_back({name, bytes, is_anchor(*segment)});
    } else {
      spent.push_back(name);
    }
  }
  RETURN_IF_ERROR(recovery.JudgeTail(options.accept_lost_tail));
  // A dropped tail must never come back.
  RETURN_IF_ERROR(RemoveSegments(drives, folder, spent));
  recovered.position = recovery.position();
  return recovered;
}

}  // namespace embank
