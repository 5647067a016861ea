#include "storage/journal/journal.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "storage/base/clock.h"
#include "storage/base/invariant.h"
#include "storage/base/random.h"
#include "storage/base/status.h"
#include "storage/drive/unreachable.h"
#include "storage/journal/synced_position.h"

namespace embank {
namespace {

constexpr absl::Duration kSyncedPositionPause = absl::Seconds(1);

// Zero if the single drive does not say.
uint64_t FreeBytesOfOne(DriveSet& drives) {
  const auto ask = [](Drive& drive, size_t) { return drive.FreeBytes(); };
  return drives.Gather<uint64_t>(drives.All(), DriveAccess::kRead, ask).front().value_or(0);
}

}  // namespace

absl::Status Journal::AppendAt(uint64_t position, std::span<const absl::string_view> parts) {
  const uint64_t bytes = TotalSize(parts);
  // A recovery would take an empty record for a mark.
  EMBANK_INVARIANT(bytes > 0 && bytes <= kMostRecordBytes, "a record of ", bytes,
                   " bytes is appended to ", folder_);
  const MutexLock lock(&mu_);
  if (position != state_.position + 1) return absl::OkStatus();
  RETURN_IF_ERROR(WriteFrame(position, parts));
  Segment& segment = segments_.back();
  EMBANK_INVARIANT(state_.position == std::max(segment.last_position, segment.place.after()),
                   "record ", state_.position + 1, " of ", folder_,
                   " went to a segment that it does not continue");
  segment.last_position = ++state_.position;
  segment.is_full =
      recycles() && state_.bytes - segment.place.bytes >= SpareSegments::kSegmentBytes;
  if (syncs_appends()) {
    state_.synced_position = state_.position;
  } else {
    state_.unsynced_since = std::min(state_.unsynced_since, Now());
  }
  return absl::OkStatus();
}

bool Journal::IsOpenOn(const DriveSet::Choice& drives) const {
  return last_segment_open_ && segments_.back().place.drives() == drives;
}

absl::Status Journal::StartSegment(const DriveSet::Choice& drives, const std::string& spare) {
  const auto& [refs, parity] = drives;
  last_segment_open_ = false;
  // Retries while the registrar is away must not pile up files.
  if (std::exchange(is_unconfirmed_, false) && segments_.back().place.drives() == drives)
    return ConfirmSegment();
  if (!segments_.empty()) {
    Segment& last = segments_.back();
    if (last.last_position <= state_.synced_position) last.file = nullptr;
    // A segment that never got a record is removed, so that retries on a full disk do not pile up
    // files. A striped one waits for a Trim: an interrupted removal could keep pieces of a failed
    // record, and lose the short files which prove that it was never acknowledged.
    if (drives_.policy().has_atomic_segments && last.last_position == 0 && !last.is_anchor) {
      RETURN_IF_ERROR(RemoveSegments(
          drives_, folder_,
          [unused = last.place.segment](const SegmentName& name) { return name == unused; }));
      segments_.pop_back();
    }
  }
  const SegmentName name{.epoch = kWriterEpoch,
                         .number = ++segments_started_,
                         .first_position = state_.position + 1,
                         .salt = static_cast<uint32_t>(RandomBits()),
                         .k = static_cast<int>(refs.size()) - parity,
                         .m = parity};
  const uint64_t oldest = segments_.empty() ? name.number : segments_.front().place.segment.number;
  // With k <= m, the servers that a recovery can do without may have all that is needed of the
  // segment. The recovery then waits for them unless the others have files of it. So those files
  // must exist before the drives are registered, and must survive a loss of power.
  const bool files_come_first = registrar_ && name.k <= name.m;
  if (registrar_ && !files_come_first)
    RETURN_IF_ERROR(registrar_->Register(drives, name.number, oldest));
  Segment& segment = segments_.emplace_back(Segment{.place = {name, refs, state_.bytes}});
  ASSIGN_OR_RETURN(segment.file, SegmentWriter::Start(drives_, refs, folder_, name, spare));
  if (syncs_always_ && !syncs_appends()) segment.file->ExpectSyncs();
  if (files_come_first) {
    RETURN_IF_ERROR(AllOf(segment.file->Sync()));
    RETURN_IF_ERROR(registrar_->Register(drives, name.number, oldest));
  }
  return ConfirmSegment();
}

absl::Status Journal::ConfirmSegment() {
  absl::Status confirmed = registrar_ ? registrar_->Confirm() : absl::OkStatus();
  last_segment_open_ = confirmed.ok();
  is_unconfirmed_ = !confirmed.ok();
  return confirmed;
}

absl::Status Journal::WriteFrame(uint64_t position, std::span<const absl::string_view> payload) {
  const Frame frame{.position = position,
                    .synced_position = last_protected_position_.value_or(state_.synced_position),
                    .payload_bytes = static_cast<uint32_t>(TotalSize(payload))};
  return drives_.Write(folder_,
                       [&](const DriveSet::Choice& drives) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
                         if (!IsOpenOn(drives)) RETURN_IF_ERROR(StartSegment(drives));
                         // Only a record takes a spare, so no empty segment has old bytes.
                         if (segments_.back().is_full && !payload.empty())
                           RETURN_IF_ERROR(StartSegment(drives, spares_.Take()));
                         const SegmentWriter& file = *segments_.back().file;
                         const absl::Status appended = file.Append(frame, payload, syncs_appends());
                         last_segment_open_ = appended.ok();
                         RETURN_IF_ERROR(appended);
                         state_.bytes += file.BytesOf(frame);
                         marked_position_ = state_.synced_position;
                         return absl::OkStatus();
                       });
}

absl::Status Journal::Sync() {
  const MutexLock sync_lock(&sync_mu_);
  const MutexLock lock(&mu_);
  return SyncSegments(/*blocks_appends=*/false);
}

absl::Status Journal::SyncSegments(bool blocks_appends) {
  const uint64_t target = state_.position;
  if (state_.synced_position == target) return absl::OkStatus();
  RETURN_IF_ERROR(state_.sync_problem);
  const absl::Time started = Now();
  std::vector<std::shared_ptr<const SegmentWriter>> files;
  for (Segment& segment : segments_) {
    if (segment.last_position > state_.synced_position) {
      EMBANK_INVARIANT(segment.file != nullptr, "a segment of ", folder_,
                       " was closed before record ", segment.last_position, " was synced");
      files.push_back(segment.file);
    }
    if (!(last_segment_open_ || is_unconfirmed_) || &segment != &segments_.back())
      segment.file = nullptr;
  }
  absl::Status synced;
  bool has_all_pieces = true;
  const auto sync_files = [&] {
    for (const auto& file : files) {
      const std::vector<absl::Status> outcomes = file->Sync();
      // Drives that have answered may have dropped bytes, so their error comes first.
      if (absl::Status outcome = CheckWithinParity(outcomes, file->parity());
          !outcome.ok() && (synced.ok() || IsUnreachable(synced)))
        synced = std::move(outcome);
      has_all_pieces = has_all_pieces && AllOf(outcomes).ok();
    }
  };
  if (blocks_appends) {
    sync_files();
  } else {
    mu_.Unlock();
    sync_files();
    mu_.Lock();
  }

  if (!synced.ok() && syncs_always_) {
    // The next segment takes over from the first unsynced record.
    state_.position = state_.synced_position;
    last_segment_open_ = false;
    for (Segment& segment : segments_) {
      if (segment.last_position <= state_.position) continue;
      segment.last_position = segment.place.after() < state_.position ? state_.position : 0;
    }
    return synced;
  }
  if (!synced.ok()) {
    // The kernel may have dropped any bytes of these files, the latest ones included.
    underprotected_position_ = state_.position;
    last_segment_open_ = false;
    return state_.sync_problem = synced;
  }
  if (!has_all_pieces) {
    underprotected_position_ = target;
    last_protected_position_ = last_protected_position_.value_or(state_.synced_position);
  }
  state_.synced_position = target;
  state_.unsynced_since = state_.position > target ? started : absl::InfiniteFuture();
  return absl::OkStatus();
}

void Journal::Mark() {
  const MutexLock lock(&mu_);
  if (marked_position_ >= state_.synced_position || !state_.sync_problem.ok()) return;
  // A mark that fails is tried again by the next call, and nothing depends on it meanwhile.
  WriteFrame(state_.position, {}).IgnoreError();
}

void Journal::SaveSyncedPosition() {
  const MutexLock sync_lock(&sync_mu_);
  if (Now() < saved_at_ + kSyncedPositionPause) return;
  uint64_t position = 0;
  DriveRefs refs;
  {
    const MutexLock lock(&mu_);
    position = last_protected_position_.value_or(state_.synced_position);
    if (position <= saved_position_ || !last_segment_open_) return;
    // Without a record since the snapshots, there is nothing that could be cut off.
    if (position <= segments_.front().place.after()) return;
    refs = segments_.back().place.refs;
  }
  saved_at_ = Now();
  // A failure is tried again by a later call, and nothing depends on it meanwhile.
  if (WriteSyncedPosition(drives_, refs, folder_, position).ok()) saved_position_ = position;
}

absl::StatusOr<Journal::Place> Journal::Cut() {
  if (!syncs_always_) {
    const MutexLock lock(&mu_);
    return CutHere();
  }
  // Otherwise a failed sync could take the journal back to before the cut.
  const MutexLock sync_lock(&sync_mu_);
  const MutexLock lock(&mu_);
  RETURN_IF_ERROR(SyncSegments(/*blocks_appends=*/true));
  return CutHere();
}

absl::StatusOr<Journal::Place> Journal::CutHere() {
  RETURN_IF_ERROR(drives_.Write(
      folder_, [&](const DriveSet::Choice& drives) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
        const bool fresh = IsOpenOn(drives) && segments_.back().last_position == 0;
        return fresh ? absl::OkStatus() : StartSegment(drives);
      }));
  Segment& segment = segments_.back();
  segment.is_anchor = true;
  EMBANK_INVARIANT(segment.place.after() == state_.position, folder_, " is cut at record ",
                   state_.position, ", and its next segment starts after ", segment.place.after());
  return segment.place;
}

absl::Status Journal::Anchor(const Place& place) {
  const std::vector<absl::Status> outcomes =
      drives_.RunSyncs(place.refs, [folder = folder_, place](Drive& drive, size_t piece) {
        return drive.Sync(absl::StrCat(
            folder, "/", place.segment.FileOf(static_cast<int>(piece), place.refs[piece].boot)));
      });
  return CheckWithinParity(outcomes, place.segment.m);
}

void Journal::NoteCovered(uint64_t position) {
  const MutexLock sync_lock(&sync_mu_);
  const MutexLock lock(&mu_);
  if (position < underprotected_position_) return;
  last_protected_position_.reset();
  if (std::exchange(state_.sync_problem, absl::OkStatus()).ok()) return;
  state_.synced_position = underprotected_position_;
  if (state_.position == state_.synced_position) state_.unsynced_since = absl::InfiniteFuture();
}

absl::Status Journal::Trim(uint64_t before, std::span<const Stretch> needed) {
  const auto is_needed = [&](const SegmentName& name) {
    return std::ranges::any_of(needed, [&](const Stretch& stretch) {
      return name.number == stretch.first_segment ||
             (name.number > stretch.first_segment &&
              name.first_position <= stretch.last.value_or(name.first_position));
    });
  };
  const uint64_t free_bytes = recycles() ? FreeBytesOfOne(drives_) : 0;
  std::set<uint64_t> kept;
  {
    const MutexLock sync_lock(&sync_mu_);
    const MutexLock lock(&mu_);
    if (segments_.empty()) return absl::OkStatus();
    before = std::min(before, segments_.back().place.segment.number);
    std::erase_if(segments_, [&](const Segment& segment) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
      const SegmentName& name = segment.place.segment;
      if (name.number >= before || is_needed(name)) return false;
      if (segment.is_full) spares_.Add(name.number, name.FileOf(0, segment.place.refs[0].boot));
      return true;
    });
    spares_.ForgetUnwanted(free_bytes);
    kept = spares_.segments();
    for (const Segment& segment : segments_) kept.insert(segment.place.segment.number);
  }
  return RemoveSegments(drives_, folder_, [before, kept](const SegmentName& name) {
    return name.number < before && !kept.contains(name.number);
  });
}

void Journal::StopRecyclingOlder() {
  const MutexLock lock(&mu_);
  spares_.ForgetUpTo(segments_started_);
}

bool Journal::has_spares() const {
  if (!recycles()) return false;
  const MutexLock lock(&mu_);
  return !spares_.empty();
}

Journal::State Journal::state() const {
  const MutexLock lock(&mu_);
  return state_;
}

}  // namespace embank
