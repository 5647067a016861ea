#include "storage/journal/journal.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "storage/base/clock.h"
#include "storage/base/envelope.h"
#include "storage/base/invariant.h"
#include "storage/base/random.h"
#include "storage/base/status.h"
#include "storage/journal/synced_position.h"

namespace embank {
namespace {

constexpr absl::Duration kSyncedPositionPause = absl::Seconds(1);

}  // namespace

absl::StatusOr<std::unique_ptr<Journal>> Journal::Open(DriveSet& drives, std::string folder,
                                                       uint64_t epoch, const ReplayOptions& options,
                                                       Replayer replay, Registrar registrar) {
  const uint64_t start = options.snapshot_position.value_or(0);
  uint64_t replayed = 0;
  const auto count_and_replay = [&](absl::string_view record) {
    ++replayed;
    return replay(record);
  };
  ASSIGN_OR_RETURN(const RecoveredJournal found,
                   RecoverJournal(drives, folder, epoch, options, count_and_replay));
  EMBANK_INVARIANT(found.position == start + replayed, folder, " ends at record ", found.position,
                   " after ", replayed, " were replayed from record ", start);
  std::unique_ptr<Journal> journal(
      new Journal(drives, std::move(folder), epoch, std::move(registrar)));
  const MutexLock lock(&journal->mu_);
  for (const RecoveredJournal::Segment& kept : found.segments) {
    journal->segments_.push_back({kept.name, kept.bytes, kept.is_anchor});
  }
  journal->position_ = journal->synced_position_ = found.position;
  journal->marked_position_ = start;
  // Each segment began with a cut, or could have.
  journal->cut_position_ =
      found.segments.empty() ? start : found.segments.back().name.first_position - 1;
  return journal;
}

absl::Status Journal::Append(std::span<const absl::string_view> parts) {
  constexpr uint64_t kMostBytes = std::numeric_limits<decltype(Frame::payload_bytes)>::max();
  uint64_t bytes = 0;
  for (const absl::string_view part : parts) bytes += part.size();
  // A recovery would take an empty record for a mark.
  EMBANK_INVARIANT(bytes > 0, "an empty record is appended to ", folder_);
  if (bytes > kMostBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the change to one shard takes ", bytes, " bytes, and a journal record holds ",
                     kMostBytes, "; send smaller batches, or use more shards"));
  }
  const MutexLock lock(&mu_);
  RETURN_IF_ERROR(sync_problem_);
  append_problem_ = WriteFrame(position_ + 1, parts);
  RETURN_IF_ERROR(append_problem_);
  if (position_ == synced_position_) unsynced_since_ = Now();
  Segment& segment = segments_.back();
  const uint64_t next =
      segment.last_position == 0 ? segment.name.first_position : segment.last_position + 1;
  segment.last_position = ++position_;
  EMBANK_INVARIANT(position_ == next, "record ", position_, " of ", folder_,
                   " went to a segment whose next record is ", next);
  CheckPositions();
  return absl::OkStatus();
}

void Journal::CheckPositions() const {
  EMBANK_INVARIANT(marked_position_ <= synced_position_ && synced_position_ <= position_ &&
                       cut_position_ <= position_,
                   folder_, " ends at record ", position_, ", and is marked at ", marked_position_,
                   ", synced up to ", synced_position_, " and cut at ", cut_position_);
}

bool Journal::IsOpenOn(const DriveRefs& refs) const {
  return last_segment_open_ && segments_.back().refs == refs;
}

absl::Status Journal::StartSegment(const DriveRefs& refs) {
  last_segment_open_ = false;
  // A segment that never got a record is removed, so that retries on a full disk do not pile up
  // files. A striped one waits for a Trim: an interrupted removal could keep pieces of a failed
  // record, and lose the short files which prove that it was never acknowledged.
  if (drives_.policy().has_atomic_segments && !segments_.empty() &&
      segments_.back().name.first_position == position_ + 1 && !segments_.back().is_anchor) {
    RETURN_IF_ERROR(RemoveSegments(
        drives_, folder_,
        [unused = segments_.back().name](const SegmentName& name) { return name == unused; }));
    segments_.pop_back();
  }
  const int parity = drives_.layout().m;
  // With k <= m, the servers that a recovery can do without may have all that is needed of the
  // segment. The recovery then waits for them unless the others have files of it. So those files
  // must exist before the drives are registered, and must survive a loss of power.
  const bool files_come_first = registrar_ && std::ssize(refs) - parity <= parity;
  if (registrar_ && !files_come_first) RETURN_IF_ERROR(registrar_(refs));
  const SegmentName name{.epoch = epoch_,
                         .number = ++segments_started_,
                         .first_position = position_ + 1,
                         .salt = static_cast<uint32_t>(RandomBits()),
                         .k = static_cast<int>(refs.size()) - parity,
                         .m = parity};
  // Recovered segments have no refs. Their names come from the disks, and may say anything.
  if (!segments_.empty() && !segments_.back().refs.empty()) {
    const SegmentName& previous = segments_.back().name;
    EMBANK_INVARIANT(previous < name && previous.first_position <= name.first_position, "segment ",
                     name.FileOf(0, 0), " of ", folder_, " follows ", previous.FileOf(0, 0));
  }
  Segment& segment =
      segments_.emplace_back(Segment{.name = name, .bytes = kEnvelopeBytes, .refs = refs});
  ASSIGN_OR_RETURN(segment.file, SegmentWriter::Start(drives_, refs, folder_, name));
  if (files_come_first) {
    RETURN_IF_ERROR(AllOf(segment.file->Sync()));
    RETURN_IF_ERROR(registrar_(refs));
  }
  last_segment_open_ = true;
  return absl::OkStatus();
}

absl::Status Journal::WriteFrame(uint64_t position, std::span<const absl::string_view> payload) {
  Frame frame{.position = position,
              .synced_position = last_protected_position_.value_or(synced_position_)};
  for (const absl::string_view part : payload) frame.payload_bytes += part.size();
  return drives_.Write(folder_, [&](const DriveRefs& refs) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    if (!IsOpenOn(refs)) RETURN_IF_ERROR(StartSegment(refs));
    Segment& segment = segments_.back();
    const absl::Status appended = segment.file->Append(frame, payload);
    last_segment_open_ = appended.ok();
    RETURN_IF_ERROR(appended);
    segment.bytes += kFrameBytes + frame.payload_bytes;
    written_bytes_ += frame.payload_bytes;
    marked_position_ = synced_position_;
    return absl::OkStatus();
  });
}

absl::Status Journal::Sync() {
  const uint64_t wanted = state().position;
  const MutexLock sync_lock(&sync_mu_);
  std::vector<std::shared_ptr<const SegmentWriter>> files;
  uint64_t target = 0;
  absl::Time started;
  {
    const MutexLock lock(&mu_);
    if (synced_position_ >= wanted) return absl::OkStatus();
    RETURN_IF_ERROR(sync_problem_);
    target = position_;
    started = Now();
    for (Segment& segment : segments_) {
      if (segment.last_position > synced_position_) {
        EMBANK_INVARIANT(segment.file != nullptr, "a segment of ", folder_,
                         " was closed before record ", segment.last_position, " was synced");
        files.push_back(segment.file);
      }
      if (!last_segment_open_ || &segment != &segments_.back()) segment.file = nullptr;
    }
  }
  absl::Status synced;
  bool has_all_pieces = true;
  for (const auto& file : files) {
    const std::vector<absl::Status> outcomes = file->Sync();
    synced.Update(drives_.quorum().CheckWithinParity(outcomes));
    has_all_pieces = has_all_pieces && AllOf(outcomes).ok();
  }

  const MutexLock lock(&mu_);
  sync_problem_ = synced;
  RETURN_IF_ERROR(synced);
  EMBANK_INVARIANT(target > synced_position_, "a sync of ", folder_, " up to record ", target,
                   " was overtaken by one up to ", synced_position_);
  if (!has_all_pieces) {
    underprotected_position_ = target;
    last_protected_position_ = last_protected_position_.value_or(synced_position_);
  }
  synced_position_ = target;
  unsynced_since_ = started;
  CheckPositions();
  return absl::OkStatus();
}

void Journal::Mark() {
  const MutexLock lock(&mu_);
  if (marked_position_ >= synced_position_ || !sync_problem_.ok()) return;
  // A mark that fails is tried again by the next call, and nothing depends on it meanwhile.
  WriteFrame(position_, {}).IgnoreError();
}

void Journal::SaveSyncedPosition() {
  const MutexLock sync_lock(&sync_mu_);
  if (Now() < saved_at_ + kSyncedPositionPause) return;
  uint64_t position = 0;
  DriveRefs refs;
  {
    const MutexLock lock(&mu_);
    position = last_protected_position_.value_or(synced_position_);
    if (position <= saved_position_ || !last_segment_open_ || !sync_problem_.ok()) return;
    // Without a record since the snapshot, there is nothing that could be cut off.
    if (position < segments_.front().name.first_position) return;
    refs = segments_.back().refs;
  }
  saved_at_ = Now();
  // A failure is tried again by a later call, and nothing depends on it meanwhile.
  if (WriteSyncedPosition(drives_, refs, folder_, position).ok()) saved_position_ = position;
}

absl::StatusOr<uint64_t> Journal::Cut() {
  const MutexLock lock(&mu_);
  RETURN_IF_ERROR(
      drives_.Write(folder_, [&](const DriveRefs& refs) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
        const bool fresh = IsOpenOn(refs) && segments_.back().name.first_position > position_;
        return fresh ? absl::OkStatus() : StartSegment(refs);
      }));
  segments_.back().is_anchor = true;
  anchor_ = {.name = segments_.back().name, .refs = segments_.back().refs};
  EMBANK_INVARIANT(anchor_.name.first_position == position_ + 1, folder_, " is cut at record ",
                   position_, ", and its next segment starts at ", anchor_.name.first_position);
  cut_position_ = position_;
  return position_;
}

absl::Status Journal::Anchor() {
  Segment anchor;
  {
    const MutexLock lock(&mu_);
    anchor = anchor_;
  }
  EMBANK_INVARIANT(!anchor.refs.empty(), folder_, " is anchored before any cut");
  return drives_.quorum().CheckWithinParity(drives_.Run(
      anchor.refs, DriveAccess::kWrite, [folder = folder_, anchor](Drive& drive, size_t piece) {
        return drive.Sync(absl::StrCat(
            folder, "/", anchor.name.FileOf(static_cast<int>(piece), anchor.refs[piece].boot)));
      }));
}

absl::Status Journal::Trim(uint64_t position) {
  std::function<bool(const SegmentName&)> is_obsolete;
  {
    const MutexLock sync_lock(&sync_mu_);
    const MutexLock lock(&mu_);
    EMBANK_INVARIANT(position <= cut_position_, folder_, " is trimmed up to record ", position,
                     ", past its last cut at ", cut_position_);
    // An idle journal gets a new anchor at the same position whenever the drives change.
    is_obsolete = [position, anchor = anchor_.name](const SegmentName& name) {
      return name.first_position <= position ||
             (name < anchor && anchor.first_position == position + 1);
    };
    EMBANK_INVARIANT(!last_segment_open_ || !is_obsolete(segments_.back().name), "trimming ",
                     folder_, " up to record ", position, " would remove its open segment");
    std::erase_if(segments_, [&](const Segment& segment) { return is_obsolete(segment.name); });
    synced_position_ = std::max(synced_position_, position);
    marked_position_ = std::max(marked_position_, position);
    if (position >= underprotected_position_) last_protected_position_.reset();
    CheckPositions();
    if (position == position_ && !sync_problem_.ok()) {
      sync_problem_ = absl::OkStatus();
      last_segment_open_ = false;
    }
  }
  return RemoveSegments(drives_, folder_, std::move(is_obsolete));
}

void Journal::Close(absl::Status reason) {
  const MutexLock sync_lock(&sync_mu_);
  const MutexLock lock(&mu_);
  sync_problem_ = std::move(reason);
  last_segment_open_ = false;
  segments_.clear();
}

Journal::State Journal::state() const {
  const MutexLock lock(&mu_);
  State state{.position = position_,
              .synced_position = synced_position_,
              .underprotected_position = underprotected_position_,
              .written_bytes = written_bytes_,
              .problem = sync_problem_.ok() ? append_problem_ : sync_problem_,
              .broken = !sync_problem_.ok()};
  for (const Segment& segment : segments_) state.bytes += segment.bytes;
  if (position_ > synced_position_) state.unsynced_age = Now() - unsynced_since_;
  return state;
}

}  // namespace embank
