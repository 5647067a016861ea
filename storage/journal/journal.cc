#include "storage/journal/journal.h"

#include <algorithm>
#include <vector>

#include "absl/random/random.h"
#include "absl/time/clock.h"
#include "storage/base/envelope.h"
#include "storage/base/status.h"

namespace embank {

absl::StatusOr<std::unique_ptr<Journal>> Journal::Open(DriveSet& drives, std::string folder,
                                                       uint64_t epoch, const ReplayOptions& options,
                                                       Replayer replay, Registrar registrar) {
  ASSIGN_OR_RETURN(const RecoveredJournal found,
                   RecoverJournal(drives, folder, epoch, options, replay));
  std::unique_ptr<Journal> journal(
      new Journal(drives, std::move(folder), epoch, std::move(registrar)));
  const absl::MutexLock lock(&journal->mu_);
  for (const RecoveredJournal::Segment& kept : found.segments) {
    journal->segments_.push_back({kept.name, kept.bytes, kept.is_anchor});
  }
  journal->position_ = journal->synced_position_ = found.position;
  journal->marked_position_ = options.snapshot_position.value_or(0);
  return journal;
}

absl::Status Journal::Append(std::span<const absl::string_view> parts) {
  const absl::MutexLock lock(&mu_);
  RETURN_IF_ERROR(sync_problem_);
  append_problem_ = WriteFrame(position_ + 1, parts);
  RETURN_IF_ERROR(append_problem_);
  if (position_ == synced_position_) unsynced_since_ = absl::Now();
  segments_.back().last_position = ++position_;
  return absl::OkStatus();
}

bool Journal::IsOpenOn(const DriveSet::Holders& holders) const {
  return last_segment_open_ && segments_.back().holders == holders;
}

absl::Status Journal::StartSegment(const DriveSet::Holders& holders) {
  last_segment_open_ = false;
  // A segment that never got a record makes way, so that a full disk breeds no files. On several
  // drives it waits for a Trim: half removed, it could have pieces of a record and none to deny it.
  if (drives_.lone() != nullptr && !segments_.empty() &&
      segments_.back().name.first_position == position_ + 1 && !segments_.back().is_anchor) {
    RETURN_IF_ERROR(RemoveSegments(
        drives_, folder_,
        [unused = segments_.back().name](const SegmentName& name) { return name == unused; }));
    segments_.pop_back();
  }
  if (registrar_) RETURN_IF_ERROR(registrar_(holders));
  const int parity = drives_.layout().m;
  const SegmentName name{.epoch = epoch_,
                         .number = ++segments_started_,
                         .first_position = position_ + 1,
                         .salt = absl::Uniform<uint32_t>(absl::BitGen()),
                         .k = static_cast<int>(holders.size()) - parity,
                         .m = parity};
  Segment& segment =
      segments_.emplace_back(Segment{.name = name, .bytes = kEnvelopeBytes, .holders = holders});
  ASSIGN_OR_RETURN(segment.file, SegmentWriter::Start(drives_, holders, folder_, name));
  last_segment_open_ = true;
  return absl::OkStatus();
}

absl::Status Journal::WriteFrame(uint64_t position, std::span<const absl::string_view> payload) {
  Frame frame{.position = position, .synced_position = synced_position_};
  for (const absl::string_view part : payload) frame.payload_bytes += part.size();
  return drives_.Write(folder_,
                       [&](const DriveSet::Holders& holders) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
                         if (!IsOpenOn(holders)) RETURN_IF_ERROR(StartSegment(holders));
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
  const absl::MutexLock sync_lock(&sync_mu_);
  std::vector<std::shared_ptr<const SegmentWriter>> files;
  uint64_t target = 0;
  absl::Time started;
  {
    const absl::MutexLock lock(&mu_);
    if (synced_position_ >= wanted) return absl::OkStatus();
    RETURN_IF_ERROR(sync_problem_);
    target = position_;
    started = absl::Now();
    for (Segment& segment : segments_) {
      if (segment.last_position > synced_position_) files.push_back(segment.file);
      if (!last_segment_open_ || &segment != &segments_.back()) segment.file = nullptr;
    }
  }
  absl::Status synced;
  for (const auto& file : files) synced.Update(drives_.AllButParity(file->Sync()));

  const absl::MutexLock lock(&mu_);
  sync_problem_ = synced;
  RETURN_IF_ERROR(synced);
  synced_position_ = target;
  unsynced_since_ = started;
  return absl::OkStatus();
}

void Journal::Mark() {
  const absl::MutexLock lock(&mu_);
  if (marked_position_ >= synced_position_ || !sync_problem_.ok()) return;
  // A mark that fails is tried again by the next call, and nothing depends on it meanwhile.
  WriteFrame(position_, {}).IgnoreError();
}

absl::StatusOr<uint64_t> Journal::Cut() {
  const absl::MutexLock lock(&mu_);
  RETURN_IF_ERROR(drives_.Write(
      folder_, [&](const DriveSet::Holders& holders) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
        const bool fresh = IsOpenOn(holders) && segments_.back().name.first_position > position_;
        return fresh ? absl::OkStatus() : StartSegment(holders);
      }));
  segments_.back().is_anchor = true;
  anchor_ = {.name = segments_.back().name, .holders = segments_.back().holders};
  return position_;
}

absl::Status Journal::Anchor() {
  Segment anchor;
  {
    const absl::MutexLock lock(&mu_);
    anchor = anchor_;
  }
  return drives_.AllButParity(drives_.Run(
      anchor.holders, DriveSet::Access::kWrite,
      [folder = folder_, anchor](Drive& drive, size_t piece) {
        return drive.Sync(absl::StrCat(
            folder, "/", anchor.name.FileOf(static_cast<int>(piece), anchor.holders[piece].boot)));
      }));
}

absl::Status Journal::Trim(uint64_t position) {
  std::function<bool(const SegmentName&)> is_spent;
  {
    const absl::MutexLock sync_lock(&sync_mu_);
    const absl::MutexLock lock(&mu_);
    // An idle journal gets a new anchor at the same position whenever the drives change.
    is_spent = [position, anchor = anchor_.name](const SegmentName& name) {
      return name.first_position <= position ||
             (name < anchor && anchor.first_position == position + 1);
    };
    std::erase_if(segments_, [&](const Segment& segment) { return is_spent(segment.name); });
    synced_position_ = std::max(synced_position_, position);
    marked_position_ = std::max(marked_position_, position);
    if (position == position_ && !sync_problem_.ok()) {
      sync_problem_ = absl::OkStatus();
      last_segment_open_ = false;
    }
  }
  return RemoveSegments(drives_, folder_, std::move(is_spent));
}

void Journal::Close(absl::Status reason) {
  const absl::MutexLock sync_lock(&sync_mu_);
  const absl::MutexLock lock(&mu_);
  sync_problem_ = std::move(reason);
  last_segment_open_ = false;
  segments_.clear();
}

Journal::State Journal::state() const {
  const absl::MutexLock lock(&mu_);
  State state{.position = position_,
              .synced_position = synced_position_,
              .written_bytes = written_bytes_,
              .problem = sync_problem_.ok() ? append_problem_ : sync_problem_,
              .broken = !sync_problem_.ok()};
  for (const Segment& segment : segments_) state.bytes += segment.bytes;
  if (position_ > synced_position_) state.unsynced_age = absl::Now() - unsynced_since_;
  return state;
}

}  // namespace embank
