#include "storage/journal/journal_recovery.h"

#include <algorithm>
#include <limits>
#include <set>

#include "absl/strings/str_format.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr uint64_t kNoEnd = std::numeric_limits<uint64_t>::max();

// What is known of the record after the last one kept.
struct Tail {
  uint64_t synced_position = 0;
  bool begun = false;      // It has a frame, or a later one does.
  bool completed = false;  // A later frame was written, which happens only once it was.
  bool denied = false;     // A drive's file ends before it.
  int intact = 0;          // Of its pieces.
  bool may_be_torn = false;

  bool IsExplained() const { return !begun || may_be_torn || (denied && !completed); }
};

struct Survey {
  std::map<SegmentName, std::vector<PiecePlace>> places;
  int away = 0;           // Drives that may have pieces, and may come back.
  uint64_t silences = 0;  // The drives' count once the places were found.
};

absl::StatusOr<Survey> SurveyMachine(DriveSet& drives, const std::string& folder) {
  FoundSegments found = ListSegments(drives, drives.All(), folder);
  RETURN_IF_ERROR(drives.Enough(found.outcomes));
  return Survey{std::move(found.places)};
}

// A drive's word counts only once it is fenced, since the former owner could add to it until then.
absl::StatusOr<Survey> SurveyCluster(DriveSet& drives, const std::string& folder, uint64_t epoch,
                                     const std::vector<std::vector<uint64_t>>& groups) {
  std::set<uint64_t> silent;
  for (const auto& group : groups) silent.insert(group.begin(), group.end());
  DriveSet::Holders known = drives.All();
  std::erase_if(known,
                [&](const auto& holder) { return !silent.contains(drives.IdOf(holder.index)); });
  const std::vector<absl::Status> fences =
      drives.Run(known, DriveSet::Access::kRead,
                 [folder, epoch](Drive& drive, size_t) { return drive.Fence(folder, epoch); });
  DriveSet::Holders fenced;
  for (size_t place = 0; place < known.size(); ++place) {
    if (absl::IsAborted(fences[place])) return fences[place];
    if (fences[place].ok()) fenced.push_back(known[place]);
  }
  FoundSegments found = ListSegments(drives, fenced, folder);
  for (size_t place = 0; place < fenced.size(); ++place) {
    if (found.outcomes[place].ok()) silent.erase(drives.IdOf(fenced[place].index));
  }
  int64_t away = 0;
  for (const auto& group : groups)
    away = std::max(away,
                    std::ranges::count_if(group, [&](uint64_t id) { return silent.contains(id); }));
  if (away > drives.layout().m) {
    absl::Status first = AllOf(fences);
    first.Update(AllOf(found.outcomes));
    return absl::UnavailableError(absl::StrFormat(
        "%d drives of a segment of the journal are away or were replaced, and %d may be%s%s", away,
        drives.layout().m, first.ok() ? "" : "; the first: ", first.message()));
  }
  if (!found.places.empty() && found.places.rbegin()->first.epoch >= epoch) {
    return absl::AbortedError(
        absl::StrFormat("epoch %d is over, as the journal has a segment of epoch %d", epoch,
                        found.places.rbegin()->first.epoch));
  }
  return Survey{std::move(found.places), static_cast<int>(away), drives.silences()};
}

class Recovery {
 public:
  Recovery(DriveSet& drives, const std::string& folder, const Survey& survey, uint64_t position,
           Replayer replay)
      : drives_(drives), folder_(folder), survey_(survey), position_(position), replay_(replay) {}

  // Replays a segment's records before `end`, and returns its size.
  absl::StatusOr<uint64_t> Read(const SegmentName& name, const std::vector<PiecePlace>& places,
                                uint64_t end) {
    ASSIGN_OR_RETURN(SegmentReader reader, SegmentReader::Open(drives_, name, places));
    const auto rebooted = std::ranges::count(places, true, &PiecePlace::rebooted);
    while (true) {
      ASSIGN_OR_RETURN(const std::optional<Frame> frame, reader.Next());
      if (!frame) break;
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
        tail_.intact = pieces.intact;
        tail_.denied = pieces.denials > 0;
      }
      tail_.begun = true;
      tail_.may_be_torn = name.m == 0 || rebooted == std::ssize(places) ||
                          (rebooted > 0 && tail_.intact + Unheard(places) < name.k);
    }
    // With k <= m, a tail can be whole on the drives that are unheard, and gone from all others.
    if (end == kNoEnd && rebooted == std::ssize(places) && rebooted <= name.m &&
        Unheard(places) >= name.k) {
      tail_ = {.synced_position = tail_.synced_position, .begun = true};
    }
    return reader.bytes();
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
  // How many pieces of a segment may be on drives that are away, or have fallen silent since.
  int Unheard(const std::vector<PiecePlace>& places) const {
    const DriveSet::Silent silent = drives_.SilentSince(survey_.silences);
    return survey_.away + static_cast<int>(std::ranges::count_if(places, [&](const auto& place) {
             return silent.contains(place.holder.index);
           }));
  }

  DriveSet& drives_;
  const std::string& folder_;
  const Survey& survey_;
  uint64_t position_;
  const Replayer replay_;
  Tail tail_;
  std::string payload_;
};

// Those of the journal's drives that have missed a call since that count.
DriveSet::Silent SilentHolders(const DriveSet& drives, uint64_t silences,
                               const ReplayOptions& options) {
  DriveSet::Silent silent = drives.SilentSince(silences);
  std::erase_if(silent, [&](const auto& drive) {
    return std::ranges::none_of(options.drives, [id = drives.IdOf(drive.first)](const auto& group) {
      return std::ranges::count(group, id) > 0;
    });
  });
  return silent;
}

// RecoverJournal, as far as the drives that answer can tell.
absl::StatusOr<RecoveredJournal> RecoverFromAnswers(DriveSet& drives, const std::string& folder,
                                                    uint64_t epoch, const ReplayOptions& options,
                                                    Replayer replay) {
  const uint64_t start = options.snapshot_position.value_or(0);
  const uint64_t silences = drives.silences();
  ASSIGN_OR_RETURN(const Survey survey, drives.is_cluster()
                                            ? SurveyCluster(drives, folder, epoch, options.drives)
                                            : SurveyMachine(drives, folder));
  const auto& found = survey.places;
  const auto is_anchor = [&](const auto& segment) {
    return options.snapshot_position && segment.first.first_position == start + 1;
  };
  if (options.snapshot_position && std::ranges::none_of(found, is_anchor)) {
    return absl::DataLossError(
        absl::StrFormat("%s lacks the journal from record %d on; restore the store from a backup",
                        drives.Describe(folder), start + 1));
  }
  Recovery recovery(drives, folder, survey, start, replay);
  RecoveredJournal recovered;
  std::set<SegmentName> spent;
  for (auto segment = found.begin(); segment != found.end(); ++segment) {
    const SegmentName& name = segment->first;
    if (name.first_position <= start) {
      spent.insert(name);
      continue;
    }
    // Later segments take over from their first positions. Those may be at or before a record of
    // this one: its append failed, or it was part of a dropped tail.
    uint64_t end = kNoEnd;
    for (auto later = std::next(segment); later != found.end(); ++later) {
      end = std::min(end, later->first.first_position);
    }
    const uint64_t before = recovery.position();
    ASSIGN_OR_RETURN(const uint64_t bytes, recovery.Read(name, segment->second, end));
    if (recovery.position() > before || is_anchor(*segment)) {
      recovered.segments.push_back({name, bytes, is_anchor(*segment)});
    } else {
      spent.insert(name);
    }
  }
  RETURN_IF_ERROR(recovery.JudgeTail(options.accept_lost_tail &&
                                     SilentHolders(drives, silences, options).empty()));
  // A dropped tail must never come back. On several drives the next snapshot sees to that, whereas
  // a removal that is interrupted could take just the files that deny it.
  if (!spent.empty() && drives.lone() != nullptr) {
    RETURN_IF_ERROR(RemoveSegments(
        drives, folder, [spent](const SegmentName& name) { return spent.contains(name); }));
  }
  recovered.position = recovery.position();
  return recovered;
}

}  // namespace

absl::StatusOr<RecoveredJournal> RecoverJournal(DriveSet& drives, const std::string& folder,
                                                uint64_t epoch, const ReplayOptions& options,
                                                Replayer replay) {
  const uint64_t silences = drives.silences();
  absl::StatusOr<RecoveredJournal> recovered =
      RecoverFromAnswers(drives, folder, epoch, options, replay);
  if (!absl::IsDataLoss(recovered.status())) return recovered;
  RETURN_IF_ERROR(CheckNoneSilent(
      SilentHolders(drives, silences, options),
      absl::StrCat("too few pieces of the journal in ", folder, " can be reached")));
  return recovered;
}

}  // namespace embank
