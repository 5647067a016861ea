#include "storage/journal/journal_recovery.h"

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>

#include "absl/strings/str_format.h"
#include "storage/base/log.h"
#include "storage/base/status.h"
#include "storage/journal/synced_position.h"

namespace embank {
namespace {

constexpr uint64_t kNoEnd = std::numeric_limits<uint64_t>::max();

// What is known of the record after the last one kept.
struct Tail {
  uint64_t synced_position = 0;
  bool begun = false;           // Its frame was found, or that of a later record.
  bool completed = false;       // A later frame exists, so all its pieces were written.
  bool has_short_file = false;  // A drive's file ends before it.
  int intact = 0;               // Of its pieces.
  bool may_be_torn = false;

  bool IsExplained() const { return !begun || may_be_torn || (has_short_file && !completed); }
};

struct Survey {
  std::map<SegmentName, std::vector<PiecePlace>> places;
  int away = 0;                  // The most drives of one segment that have not been listed.
  int may_return = 0;            // The same without those that were replaced or forgotten.
  std::set<uint64_t> returning;  // The ids of the drives that `may_return` counts.
  uint64_t missed_calls = 0;     // DriveSet::missed_calls once the places were found.
  uint64_t synced_position = 0;  // A lower bound.
};

absl::StatusOr<Survey> SurveyMachine(DriveSet& drives, const std::string& folder) {
  const uint64_t synced_position = ReadSyncedPosition(drives, drives.All(), folder);
  FoundSegments found = ListSegments(drives, drives.All(), folder);
  RETURN_IF_ERROR(drives.quorum().CheckRead(found.outcomes));
  return Survey{.places = std::move(found.places),
                .missed_calls = drives.missed_calls(),
                .synced_position = synced_position};
}

int CountIn(const DriveGroup& group, const std::set<uint64_t>& ids) {
  return static_cast<int>(
      std::ranges::count_if(group.ids, [&](uint64_t id) { return ids.contains(id); }));
}

int MostInOneGroup(const std::set<uint64_t>& ids, const std::vector<DriveGroup>& groups) {
  int most = 0;
  for (const DriveGroup& group : groups) most = std::max(most, CountIn(group, ids));
  return most;
}

// Whether all that is needed of a segment on one of these groups may be on drives that are away,
// with no sign of it on the others. A drive that was put back to an old copy has lost such signs,
// and only a file from its machine's present boot shows that it was not.
bool MayHideASegment(const DriveSet& drives, const FoundSegments& found,
                     const std::set<uint64_t>& returning, const std::vector<DriveGroup>& groups) {
  std::set<uint64_t> current;
  for (const auto& [name, places] : found.places) {
    for (const PiecePlace& place : places) {
      if (!place.rebooted) current.insert(drives.IdOf(place.ref.index));
    }
  }
  return std::ranges::any_of(groups, [&](const DriveGroup& group) {
    return CountIn(group, returning) >= std::ssize(group.ids) - group.parity &&
           CountIn(group, current) == 0;
  });
}

// Only fenced drives are listed, since the former owner can still append to any other.
absl::StatusOr<Survey> SurveyCluster(DriveSet& drives, const std::string& folder,
                                     const ReplayOptions& options) {
  const uint64_t epoch = options.epoch;
  const std::vector<DriveGroup>& groups = options.drives;
  const uint64_t missed_calls = drives.missed_calls();
  std::set<uint64_t> unreachable;
  for (const auto& group : groups) unreachable.insert(group.ids.begin(), group.ids.end());
  DriveRefs known = drives.All();
  std::erase_if(known,
                [&](const auto& ref) { return !unreachable.contains(drives.IdOf(ref.index)); });
  const std::vector<absl::Status> fences =
      options.last ? std::vector<absl::Status>(known.size())
                   : drives.Run(known, DriveAccess::kRead, [folder, epoch](Drive& drive, size_t) {
                       return drive.Fence(folder, epoch);
                     });
  DriveRefs fenced;
  for (size_t place = 0; place < known.size(); ++place) {
    if (absl::IsAborted(fences[place])) return fences[place];
    if (fences[place].ok()) fenced.push_back(known[place]);
  }
  const uint64_t synced_position = ReadSyncedPosition(drives, fenced, folder);
  FoundSegments found = ListSegments(drives, fenced, folder);
  for (size_t place = 0; place < fenced.size(); ++place) {
    if (found.outcomes[place].ok()) unreachable.erase(drives.IdOf(fenced[place].index));
  }
  // One that answers with an error, as a full one does, may have pieces like one that is silent.
  for (size_t place = 0; place < known.size(); ++place) {
    if (!fences[place].ok()) drives.NoteUnreachable(known[place].index, fences[place]);
  }
  std::set<uint64_t> returning;
  const std::vector<DriveReport> reports = drives.reports();
  for (const DriveRef ref : known) {
    const uint64_t id = drives.IdOf(ref.index);
    if (unreachable.contains(id) && !reports[ref.index].retired) returning.insert(id);
  }
  for (const DriveGroup& group : groups) {
    const int away = CountIn(group, unreachable);
    if (away <= group.parity) continue;
    absl::Status first = AllOf(fences);
    first.Update(AllOf(found.outcomes));
    return absl::UnavailableError(absl::StrFormat(
        "%d drives of a segment of the journal are away or were replaced, and %d may be%s%s", away,
        group.parity, first.ok() ? "" : "; the first: ", first.message()));
  }
  if (!found.places.empty() && found.places.rbegin()->first.epoch >= epoch) {
    return absl::AbortedError(
        absl::StrFormat("epoch %d is over, as the journal has a segment of epoch %d", epoch,
                        found.places.rbegin()->first.epoch));
  }
  if (MayHideASegment(drives, found, returning, groups)) {
    RETURN_IF_ERROR(CheckAllReachable(
        drives.UnreachableSince(missed_calls),
        absl::StrCat("the end of the journal in ", folder, " may be on servers that are away")));
  }
  return Survey{std::move(found.places),
                MostInOneGroup(unreachable, groups),
                MostInOneGroup(returning, groups),
                returning,
                drives.missed_calls(),
                synced_position};
}

class Recovery {
 public:
  Recovery(DriveSet& drives, const std::string& folder, const Survey& survey,
           const ReplayOptions& options, Replayer replay)
      : drives_(drives),
        folder_(folder),
        survey_(survey),
        was_synced_always_(options.was_synced_always),
        alignment_(options.alignment),
        last_(options.last.value_or(kNoEnd)),
        needs_sync_(!options.last || !was_synced_always_),
        bookmark_(options.bookmark),
        position_(std::max(options.after, bookmark_ != nullptr ? bookmark_->position : 0)),
        replay_(replay),
        tail_{.synced_position = survey.synced_position} {
    if (options.last) tail_.synced_position = was_synced_always_ ? last_ : 0;
  }

  // Replays a segment's records before `end`.
  absl::Status Read(const SegmentName& name, const std::vector<PiecePlace>& places, uint64_t end) {
    const bool has_resumed = bookmark_ != nullptr && bookmark_->position != 0;
    if (has_resumed && name < bookmark_->segment && end != kNoEnd) return absl::OkStatus();
    ASSIGN_OR_RETURN(SegmentReader reader,
                     SegmentReader::Open(drives_, name, places, alignment_, needs_sync_));
    if (has_resumed && name == bookmark_->segment) reader.SkipTo(bookmark_->offset);
    if (name.first_position <= position_ + 1 || next_places_.empty())
      std::tie(next_name_, next_places_) = std::tie(name, places);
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
          replay_(++position_, payload_);
          if (bookmark_ != nullptr) *bookmark_ = {position_, name, reader.frames_end()};
          if (is_done()) return absl::OkStatus();
          continue;
        }
        tail_.intact = pieces.intact;
        tail_.has_short_file = pieces.short_files > 0;
      }
      tail_.begun = true;
      tail_.may_be_torn = MayBeTorn(next_name_, next_places_);
    }
    if (end == kNoEnd && MayHideItsTail(next_name_, next_places_, reader))
      tail_ = {.synced_position = tail_.synced_position, .begun = true};
    return absl::OkStatus();
  }

  absl::Status CheckTail(bool accept_loss) const {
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

  bool is_done() const { return position_ >= last_; }

 private:
  // With k <= m, a tail can be whole on the drives that cannot be reached, and on all others be
  // gone or past recognition. A drive that was listed, and has since stopped answering, is one
  // that cannot be reached.
  bool MayHideItsTail(const SegmentName& name, const std::vector<PiecePlace>& places,
                      const SegmentReader& reader) const {
    const UnreachableDrives silent = drives_.UnreachableSince(survey_.missed_calls);
    int doubtful = 0;
    for (const PiecePlace& place : places) {
      if (silent.contains(place.ref.index)) continue;
      if (!place.rebooted && !reader.HasUnreadableEnd(place.path)) return false;
      ++doubtful;
    }
    return doubtful <= name.m && UnreachablePieces(name, places) >= name.k;
  }

  // Whether a loss of power explains the tail's record, and no drive that is away could complete
  // it.
  bool MayBeTorn(const SegmentName& name, const std::vector<PiecePlace>& places) const {
    if (name.m == 0) return true;
    const auto rebooted = std::ranges::count(places, true, &PiecePlace::rebooted);
    const bool is_beyond_repair = tail_.intact + UnreachablePieces(name, places) < name.k;
    if (!was_synced_always_)
      return rebooted == std::ssize(places) || (rebooted > 0 && is_beyond_repair);
    // A file that was never synced may be gone, and with its name the sign of its machine's reboot.
    const bool lacks_files =
        drives_.policy().is_shared && std::ssize(places) + survey_.away < name.k + name.m;
    return (rebooted > 0 || lacks_files) && is_beyond_repair;
  }

  // How many pieces of a segment may be on drives that are away, or have missed a call since. Those
  // that were replaced count too if they may have had the only synced pieces of a record. They had
  // none if another drive lacks the segment, which then may never have been started.
  int UnreachablePieces(const SegmentName& name, const std::vector<PiecePlace>& places) const {
    const UnreachableDrives unreachable = drives_.UnreachableSince(survey_.missed_calls);
    const bool counts_replaced =
        !was_synced_always_ && std::ssize(places) + survey_.away >= name.k + name.m;
    return (counts_replaced ? survey_.away : survey_.may_return) +
           static_cast<int>(std::ranges::count_if(
               places, [&](const auto& place) { return unreachable.contains(place.ref.index); }));
  }

  DriveSet& drives_;
  const std::string& folder_;
  const Survey& survey_;
  const bool was_synced_always_;
  const size_t alignment_;
  const uint64_t last_;
  const bool needs_sync_;
  JournalBookmark* const bookmark_;
  uint64_t position_;
  const Replayer replay_;
  // The segment that should hold the next record. Later ones may be on other machines.
  SegmentName next_name_;
  std::vector<PiecePlace> next_places_;
  Tail tail_;
  std::string payload_;
};

// Those of the journal's drives that have missed a call since that count.
UnreachableDrives UnreachableDrivesOf(const DriveSet& drives, uint64_t missed_calls,
                                      const ReplayOptions& options) {
  UnreachableDrives unreachable = drives.UnreachableSince(missed_calls);
  std::erase_if(unreachable, [&](const auto& drive) {
    return std::ranges::none_of(options.drives, [id = drives.IdOf(drive.first)](const auto& group) {
      return std::ranges::count(group.ids, id) > 0;
    });
  });
  return unreachable;
}

// What a drive's files prove depends on whether its machine has restarted since they were written.
absl::Status CheckNoneRestarted(const DriveSet& drives, const Survey& survey) {
  const DriveRefs now = drives.All();
  for (const auto& [name, places] : survey.places) {
    for (const PiecePlace& place : places) {
      if (now[place.ref.index].boot == place.ref.boot) continue;
      return absl::UnavailableError(
          absl::StrFormat("server %s has come or gone while the journal was read; try again",
                          drives.reports()[place.ref.index].path));
    }
  }
  return absl::OkStatus();
}

// A record counts as lost, and not as torn, while a drive that may return could complete it. That
// verdict is out of date once the drive has been replaced.
absl::Status CheckNoneReplaced(const DriveSet& drives, const Survey& survey) {
  const std::vector<DriveReport> reports = drives.reports();
  for (size_t index = 0; index < reports.size(); ++index) {
    if (!reports[index].retired || !survey.returning.contains(drives.IdOf(index))) continue;
    return absl::UnavailableError(
        absl::StrFormat("the disk of server %s was replaced while the journal was read; try again",
                        reports[index].path));
  }
  return absl::OkStatus();
}

// RecoverJournal, as far as the drives that answer can tell.
absl::Status RecoverFromAnswers(DriveSet& drives, const std::string& folder,
                                const ReplayOptions& options, Replayer replay) {
  const uint64_t missed_calls = drives.missed_calls();
  ASSIGN_OR_RETURN(Survey survey, drives.policy().is_shared ? SurveyCluster(drives, folder, options)
                                                            : SurveyMachine(drives, folder));
  auto& found = survey.places;
  std::erase_if(found, [&](const auto& segment) {
    const SegmentName& name = segment.first;
    return name.number < options.first_segment || name.first_position <= options.after ||
           name.first_position > options.last.value_or(kNoEnd);
  });
  if (std::ranges::none_of(found, [&](const auto& segment) {
        return segment.first.first_position == options.after + 1;
      })) {
    return absl::DataLossError(
        absl::StrFormat("%s lacks the journal from record %d on; restore the store from a backup",
                        drives.Describe(folder), options.after + 1));
  }
  Recovery recovery(drives, folder, survey, options, replay);
  for (auto segment = found.begin(); segment != found.end(); ++segment) {
    // Later segments take over from their first positions. Those may be at or before a record of
    // this one: its append failed, or it was part of a dropped tail.
    uint64_t end = kNoEnd;
    for (auto later = std::next(segment); later != found.end(); ++later) {
      end = std::min(end, later->first.first_position);
    }
    RETURN_IF_ERROR(recovery.Read(segment->first, segment->second, end));
    if (recovery.is_done()) return absl::OkStatus();
  }
  RETURN_IF_ERROR(CheckNoneRestarted(drives, survey));
  absl::Status tail = recovery.CheckTail(
      options.accept_lost_tail && UnreachableDrivesOf(drives, missed_calls, options).empty());
  if (!tail.ok()) RETURN_IF_ERROR(CheckNoneReplaced(drives, survey));
  return tail;
}

}  // namespace

absl::Status RecoverJournal(DriveSet& drives, const std::string& folder,
                            const ReplayOptions& options, Replayer replay) {
  if (options.last == options.after ||
      (options.last && options.bookmark != nullptr && options.bookmark->position >= *options.last))
    return absl::OkStatus();
  const uint64_t missed_calls = drives.missed_calls();
  absl::Status recovered = RecoverFromAnswers(drives, folder, options, replay);
  if (!absl::IsDataLoss(recovered)) return recovered;
  RETURN_IF_ERROR(CheckAllReachable(
      UnreachableDrivesOf(drives, missed_calls, options),
      absl::StrCat("too few pieces of the journal in ", folder, " can be reached")));
  return recovered;
}

void PeekAtJournal(DriveSet& drives, const std::string& folder, ReplayOptions options,
                   Replayer replay) {
  // These two spare the fence and the syncs. The verdict on the tail is then worthless.
  options.last = kNoEnd;
  options.was_synced_always = true;
  RecoverFromAnswers(drives, folder, options, replay).IgnoreError();
}

}  // namespace embank
