#include "storage/journal.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "storage/checksum.h"
#include "storage/status.h"

namespace embank {
namespace {

absl::StatusOr<std::vector<SegmentName>> ListSegments(Drive& drive, const std::string& folder) {
  ASSIGN_OR_RETURN(const std::vector<std::string> files, drive.List(folder));
  std::vector<SegmentName> names;
  for (const std::string& file : files) {
    if (const auto name = SegmentName::Parse(file)) names.push_back(*name);
  }
  std::ranges::sort(names);
  return names;
}

// The position at which the segments that were started later take over. They may start at or
// before a record of an earlier one: its append failed, or it was part of a dropped tail.
uint64_t FirstPositionOf(std::span<const SegmentName> later) {
  uint64_t first = std::numeric_limits<uint64_t>::max();
  for (const SegmentName& name : later) first = std::min(first, name.first_position);
  return first;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Journal>> Journal::Open(Drive& drive, std::string folder,
                                                       uint64_t epoch,
                                                       std::optional<uint64_t> snapshot_position,
                                                       Replayer replay) {
  std::unique_ptr<Journal> journal(new Journal(drive, std::move(folder), epoch));
  RETURN_IF_ERROR(journal->Recover(snapshot_position, replay));
  return journal;
}

absl::Status Journal::Recover(std::optional<uint64_t> snapshot, Replayer replay) {
  const uint64_t snapshot_position = snapshot.value_or(0);
  ASSIGN_OR_RETURN(const std::vector<SegmentName> names, ListSegments(drive_, folder_));
  const auto anchor = std::ranges::find(names, snapshot_position + 1, &SegmentName::first_position);
  if (snapshot && anchor == names.end()) {
    return absl::DataLossError(
        absl::StrFormat("%s lacks the journal from record %d on; restore the store from a backup",
                        drive_.Describe(folder_), snapshot_position + 1));
  }
  std::deque<Segment> kept;
  std::vector<SegmentName> spent;
  uint64_t position = snapshot_position;
  uint64_t known_synced = 0;
  std::string payload;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].first_position <= snapshot_position) {
      spent.push_back(names[i]);
      continue;
    }
    const uint64_t end = FirstPositionOf(std::span(names).subspan(i + 1));
    const uint64_t before = position;
    // New frames will call these records synced, so they are read from the disk itself.
    RETURN_IF_ERROR(drive_.Sync(PathOf(names[i])));
    ASSIGN_OR_RETURN(SegmentReader reader, SegmentReader::Open(drive_, folder_, names[i]));
    while (true) {
      ASSIGN_OR_RETURN(const std::optional<Frame> frame, reader.Next());
      if (!frame) break;
      known_synced = std::max(known_synced, frame->synced_position);
      if (frame->payload_bytes == 0 || frame->position != position + 1 || frame->position >= end) {
        continue;
      }
      ASSIGN_OR_RETURN(const bool intact, reader.ReadPayload(*frame, payload));
      if (!intact) continue;
      RETURN_IF_ERROR(Annotate(replay(payload), absl::StrCat("journal record ", frame->position)));
      ++position;
    }
    const bool is_anchor = anchor != names.end() && names[i] == *anchor;
    if (position > before || is_anchor) {
      kept.push_back({.name = names[i], .bytes = reader.size(), .is_anchor = is_anchor});
    } else {
      spent.push_back(names[i]);
    }
  }
  if (known_synced > position) {
    return absl::DataLossError(absl::StrFormat(
        "journal record %d in %s is damaged or missing, though the journal was synced up to "
        "record %d; restore the store from a backup",
        position + 1, drive_.Describe(folder_), known_synced));
  }
  // A dropped tail must never come back.
  for (const SegmentName& name : spent) RETURN_IF_ERROR(drive_.Remove(PathOf(name)));

  const absl::MutexLock lock(&mu_);
  segments_ = std::move(kept);
  position_ = synced_position_ = position;
  marked_position_ = snapshot_position;
  return absl::OkStatus();
}

absl::Status Journal::Append(std::span<const absl::string_view> parts) {
  Frame frame;
  for (const absl::string_view part : parts) {
    frame.payload_bytes += static_cast<uint32_t>(part.size());
    frame.payload_checksum = Crc32c(part, frame.payload_checksum);
  }
  const absl::MutexLock lock(&mu_);
  RETURN_IF_ERROR(sync_problem_);
  frame.position = position_ + 1;
  append_problem_ = WriteFrame(frame, parts);
  RETURN_IF_ERROR(append_problem_);
  if (position_ == synced_position_) unsynced_since_ = absl::Now();
  ++position_;
  return absl::OkStatus();
}

absl::Status Journal::StartSegment() {
  last_segment_open_ = false;
  // A segment that never got a record makes way, so that a full disk breeds no files.
  if (!segments_.empty() && segments_.back().name.first_position == position_ + 1 &&
      !segments_.back().is_anchor) {
    RETURN_IF_ERROR(drive_.Remove(PathOf(segments_.back().name)));
    segments_.pop_back();
  }
  const std::string header = EncodeSegmentHeader();
  Segment& segment = segments_.emplace_back(Segment{
      .name = {epoch_, ++segments_started_, position_ + 1, absl::Uniform<uint32_t>(absl::BitGen())},
      .bytes = header.size()});
  ASSIGN_OR_RETURN(segment.file, drive_.Create(PathOf(segment.name)));
  RETURN_IF_ERROR(segment.file->Append({{header}}));
  last_segment_open_ = true;
  return absl::OkStatus();
}

absl::Status Journal::WriteFrame(Frame frame, std::span<const absl::string_view> payload) {
  if (!last_segment_open_) RETURN_IF_ERROR(StartSegment());
  Segment& segment = segments_.back();
  frame.synced_position = synced_position_;
  const std::string encoded = EncodeFrame(frame, segment.name.salt);
  std::vector<absl::string_view> parts = {encoded};
  parts.insert(parts.end(), payload.begin(), payload.end());
  const absl::Status appended = segment.file->Append(parts);
  last_segment_open_ = appended.ok();
  RETURN_IF_ERROR(appended);
  segment.bytes += encoded.size() + frame.payload_bytes;
  marked_position_ = synced_position_;
  return absl::OkStatus();
}

absl::Status Journal::Sync() {
  const uint64_t wanted = state().position;
  const absl::MutexLock sync_lock(&sync_mu_);
  std::vector<std::shared_ptr<FileWriter>> files;
  uint64_t target = 0;
  absl::Time started;
  {
    const absl::MutexLock lock(&mu_);
    if (synced_position_ >= wanted) return absl::OkStatus();
    RETURN_IF_ERROR(sync_problem_);
    target = position_;
    started = absl::Now();
    for (Segment& segment : segments_) {
      if (!segment.file) continue;
      const bool open = last_segment_open_ && &segment == &segments_.back();
      files.push_back(open ? segment.file : std::move(segment.file));
    }
  }
  absl::Status synced;
  for (const auto& file : files) synced.Update(file->Sync());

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
  WriteFrame({.position = position_}, {}).IgnoreError();
}

absl::StatusOr<uint64_t> Journal::Cut() {
  const absl::MutexLock lock(&mu_);
  if (!last_segment_open_ || segments_.back().name.first_position <= position_) {
    RETURN_IF_ERROR(StartSegment());
  }
  segments_.back().is_anchor = true;
  anchor_ = segments_.back().name;
  return position_;
}

absl::Status Journal::Anchor() {
  std::string path;
  {
    const absl::MutexLock lock(&mu_);
    path = PathOf(anchor_);
  }
  return drive_.Sync(path);
}

absl::Status Journal::Trim(uint64_t position) {
  {
    const absl::MutexLock sync_lock(&sync_mu_);
    const absl::MutexLock lock(&mu_);
    while (!segments_.empty() && segments_.front().name.first_position <= position) {
      segments_.pop_front();
    }
    synced_position_ = std::max(synced_position_, position);
    marked_position_ = std::max(marked_position_, position);
    if (position == position_ && !sync_problem_.ok()) {
      sync_problem_ = absl::OkStatus();
      last_segment_open_ = false;
    }
  }
  ASSIGN_OR_RETURN(const std::vector<SegmentName> names, ListSegments(drive_, folder_));
  for (const SegmentName& name : names) {
    if (name.first_position <= position) RETURN_IF_ERROR(drive_.Remove(PathOf(name)));
  }
  return absl::OkStatus();
}

Journal::State Journal::state() const {
  const absl::MutexLock lock(&mu_);
  State state{.position = position_,
              .synced_position = synced_position_,
              .problem = sync_problem_.ok() ? append_problem_ : sync_problem_,
              .broken = !sync_problem_.ok()};
  for (const Segment& segment : segments_) state.bytes += segment.bytes;
  if (position_ > synced_position_) state.unsynced_age = absl::Now() - unsynced_since_;
  return state;
}

std::string Journal::PathOf(const SegmentName& name) const {
  return absl::StrCat(folder_, "/", name.ToString());
}

}  // namespace embank
