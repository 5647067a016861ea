#include "storage/journal/shared_journal.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"
#include "storage/journal/stream_ends.h"

namespace embank {
namespace {

constexpr size_t kEntryHeadBytes = 2 * sizeof(uint32_t);
// A record takes no further entries beyond this size, since it is copied whole to be striped.
constexpr uint64_t kFullRecordBytes = 8 * kMiB;
// Without `syncs_always`, acknowledgements wait for the disk when it has fallen this far behind.
constexpr absl::Duration kLongestUnsynced = absl::Seconds(1);

}  // namespace

SharedJournal::SharedJournal(DriveSet& drives, std::string folder, bool syncs_always,
                             std::shared_ptr<Journal::Registrar> registrar)
    : drives_(drives),
      folder_(std::move(folder)),
      syncs_always_(syncs_always),
      journal_(drives, folder_, syncs_always, std::move(registrar)),
      writer_(&SharedJournal::WriteInBackground, this) {}

SharedJournal::~SharedJournal() {
  const MutexLock lock(&mu_);
  stopping_ = true;
}

void SharedJournal::StartFirstSegment() {
  {
    const MutexLock lock(&mu_);
    if (newest_cut_.segment.number != 0) return;
  }
  CutJournal().IgnoreError();
}

std::shared_ptr<SharedJournal::Stream> SharedJournal::OpenStream() {
  const MutexLock lock(&mu_);
  Stream& stream = *streams_.emplace_back(std::make_shared<Stream>());
  stream.number_ = ++streams_opened_;
  stream.covered_.place = newest_cut_;
  // Its first cut has to follow what closed streams have left, as one may be of the same shard.
  stream.last_position_ = written_ + queue_.size();
  return streams_.back();
}

void SharedJournal::Inherit(Stream& stream, Count count) {
  const MutexLock lock(&mu_);
  stream.count_ = count;
  stream.opening_bytes_ = count.bytes;
}

absl::Status SharedJournal::CheckWritable() {
  const MutexLock lock(&mu_);
  if (!write_problem_.ok()) RETURN_IF_ERROR(Write(written_ + queue_.size()));
  return state_.sync_problem;
}

absl::Status SharedJournal::Append(std::span<const Entry> entries) {
  uint64_t bytes = 0;
  for (const Entry& entry : entries) bytes += kEntryHeadBytes + TotalSize(entry.pieces);
  if (bytes > Journal::kMostRecordBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the change takes ", bytes, " bytes, and a journal record holds ",
                     Journal::kMostRecordBytes, "; send smaller batches, or use more shards"));
  }
  const MutexLock lock(&mu_);
  for (const Entry& entry : entries) RETURN_IF_ERROR(entry.stream->closed_);
  if (queue_.empty() || queue_.back().is_sealed || queue_.back().bytes + bytes > kFullRecordBytes)
    queue_.emplace_back();
  Record& record = queue_.back();
  const uint64_t position = written_ + queue_.size();
  record.bytes += bytes;
  for (const Entry& entry : entries) {
    Stream& stream = *entry.stream;
    const auto size = static_cast<uint32_t>(TotalSize(entry.pieces));
    record.pieces.push_back(AsBytes(record.heads.emplace_back(std::array{stream.number_, size})));
    record.pieces.insert(record.pieces.end(), entry.pieces.begin(), entry.pieces.end());
    record.owners.push_back(entry.owner);
    while (!stream.unsynced_.empty() && stream.unsynced_.front().first <= state_.synced_position)
      stream.unsynced_.pop_front();
    stream.unsynced_.emplace_back(position, stream.count_.entries++);
    stream.count_.bytes += size;
    stream.last_position_ = position;
  }
  return absl::OkStatus();
}

absl::Status SharedJournal::Write(uint64_t position) {
  // A caller that has waited for a write which failed makes none of its own.
  const uint64_t failures = failures_;
  const auto has_failed = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return failures_ != failures && !write_problem_.ok() && position >= failed_position_;
  };
  const auto may_go_on = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return written_ >= position || has_failed() ||
           !(state_.position < position ? is_writing_ : is_syncing_);
  };
  while (true) {
    mu_.Await(absl::Condition(&may_go_on));
    if (written_ >= position) return absl::OkStatus();
    if (has_failed()) return write_problem_;
    const uint64_t next = state_.position + 1;
    const absl::Status outcome = next <= position ? WriteNext() : SyncNext();
    if (outcome.ok()) continue;
    // A failed sync takes the journal back to the last synced record.
    failed_position_ = std::min(next, state_.position + 1);
    write_problem_ = outcome;
    ++failures_;
  }
}

absl::Status SharedJournal::WriteNext() {
  const uint64_t position = state_.position + 1;
  Record& record = queue_[position - written_ - 1];
  record.is_sealed = is_writing_ = true;
  mu_.Unlock();
  absl::Status outcome = journal_.AppendAt(position, record.pieces);
  Refresh();
  mu_.Lock();
  is_writing_ = false;
  return outcome;
}

absl::Status SharedJournal::SyncNext() {
  is_syncing_ = true;
  mu_.Unlock();
  absl::Status outcome = SyncWritten();
  mu_.Lock();
  is_syncing_ = false;
  return outcome;
}

void SharedJournal::Refresh() {
  std::vector<Record> done;  // They are freed without the locks.
  const MutexLock refresh_lock(&refresh_mu_);
  Journal::State state = journal_.state();
  const MutexLock lock(&mu_);
  state_ = std::move(state);
  for (; written_ < (syncs_always_ ? state_.synced_position : state_.position); ++written_) {
    done.push_back(std::move(queue_.front()));
    queue_.pop_front();
    if (written_ + 1 >= failed_position_) write_problem_ = absl::OkStatus();
  }
}

void SharedJournal::StartWriting() {
  const MutexLock lock(&mu_);
  wanted_ = written_ + queue_.size();
}

void SharedJournal::WriteInBackground() {
  const auto has_work = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return stopping_ || wanted_ > written_;
  };
  const MutexLock lock(&mu_);
  // After a failure the next caller tries again, and sees the error.
  while (true) {
    mu_.Await(absl::Condition(&has_work));
    if (stopping_) return;
    if (!Write(written_ + 1).ok()) wanted_ = 0;
  }
}

absl::Status SharedJournal::Await(uint64_t position) {
  {
    const MutexLock lock(&mu_);
    RETURN_IF_ERROR(Write(position));
    if (position <= state_.synced_position) return absl::OkStatus();
    RETURN_IF_ERROR(state_.sync_problem);
    if (Now() - state_.unsynced_since <= kLongestUnsynced) return absl::OkStatus();
  }
  return SyncWritten();
}

absl::Status SharedJournal::Await(const Stream& stream) {
  uint64_t position = 0;
  {
    const MutexLock lock(&mu_);
    position = stream.last_position_;
  }
  RETURN_IF_ERROR(Await(position));
  const MutexLock lock(&mu_);
  return position > stream.closed_at_ ? stream.closed_ : absl::OkStatus();
}

absl::Status SharedJournal::SyncWritten() {
  absl::Status synced = journal_.Sync();
  Refresh();
  return synced;
}

absl::Status SharedJournal::Sync() {
  absl::Status outcome;
  {
    const MutexLock lock(&mu_);
    outcome = Write(written_ + queue_.size());
  }
  if (!syncs_always_) outcome.Update(SyncWritten());
  return outcome;
}

void SharedJournal::NoteSyncedPosition() {
  journal_.SaveSyncedPosition();
  {
    // While updates keep coming, their frames carry the position.
    const MutexLock lock(&mu_);
    if (!queue_.empty()) return;
  }
  journal_.Mark();
}

absl::StatusOr<SharedJournal::Cut> SharedJournal::CutStream(Stream& stream) {
  Cut cut;
  {
    const MutexLock lock(&mu_);
    RETURN_IF_ERROR(stream.closed_);
    RETURN_IF_ERROR(Write(stream.last_position_));
    cut.count = stream.count_;
  }
  ASSIGN_OR_RETURN(cut.place, CutJournal());
  const MutexLock lock(&mu_);
  stream.last_position_ = cut.place.after();
  return cut;
}

absl::StatusOr<Journal::Place> SharedJournal::CutJournal() {
  absl::StatusOr<Journal::Place> place = journal_.Cut();
  Refresh();
  const MutexLock lock(&mu_);
  if (place.ok() && place->segment.number > newest_cut_.segment.number) newest_cut_ = *place;
  return place;
}

absl::Status SharedJournal::Anchor(const Cut& cut) {
  // Otherwise a loss of power could leave an update in this snapshot alone. If the sync fails,
  // only snapshots can mend the journal.
  if (!syncs_always_) SyncWritten().IgnoreError();
  return journal_.Anchor(cut.place);
}

const SharedJournal::Cut* SharedJournal::OldestCut() const {
  const Cut* oldest = nullptr;
  for (const auto& stream : streams_) {
    if (stream->closed_.ok() &&
        (oldest == nullptr || stream->covered_.place.segment < oldest->place.segment))
      oldest = &stream->covered_;
  }
  return oldest;
}

void SharedJournal::NoteCovered(Stream& stream, const Cut& cut) {
  const MutexLock lock(&mu_);
  stream.covered_ = cut;
  oldest_cut_bytes_.reset();
}

void SharedJournal::Close(Stream& stream, const absl::Status& reason) {
  bool is_synced = false;
  {
    const MutexLock lock(&mu_);
    if (!stream.closed_.ok()) return;
    stream.closed_ = reason;
    stream.closed_at_ = stream.last_position_;
    oldest_cut_bytes_.reset();
    if (!stream.unsynced_.empty()) Write(stream.last_position_).IgnoreError();
    stream.closed_at_ = written_;
    is_synced = stream.unsynced_.empty() || stream.last_position_ <= state_.synced_position;
  }
  if (!is_synced && !syncs_always_) SyncWritten().IgnoreError();
}

bool SharedJournal::IsClosed(const Stream& stream) const {
  const MutexLock lock(&mu_);
  return !stream.closed_.ok();
}

uint64_t SharedJournal::EndOf(const Stream& stream) const {
  const MutexLock lock(&mu_);
  return std::min(stream.last_position_, written_);
}

absl::Status SharedJournal::Shorten(Stream& stream) {
  uint64_t last = 0;
  {
    const MutexLock lock(&mu_);
    last = stream.last_position_;
    if (stream.needed_until_ || last > written_) return absl::OkStatus();
  }
  RETURN_IF_ERROR(WriteStreamEnd(drives_, folder_, stream.number_, last));
  const MutexLock lock(&mu_);
  stream.needed_until_ = last;
  return absl::OkStatus();
}

absl::Status SharedJournal::Release(const Stream& stream) {
  {
    const MutexLock lock(&mu_);
    std::erase_if(streams_, [&](const auto& other) { return other.get() == &stream; });
    if (!stream.needed_until_) return absl::OkStatus();
  }
  return RemoveStreamEnd(drives_, folder_, stream.number_);
}

bool SharedJournal::KeepsRecordsUpTo(uint64_t position) const {
  const MutexLock lock(&mu_);
  return std::ranges::any_of(
      streams_, [&](const auto& stream) { return stream->covered_.place.after() < position; });
}

absl::Status SharedJournal::Trim() {
  bool is_abandoned = false;
  {
    const MutexLock lock(&mu_);
    is_abandoned = OldestCut() == nullptr && written_ > newest_cut_.after();
  }
  // No snapshot will end the last segment.
  if (is_abandoned) RETURN_IF_ERROR(CutJournal().status());
  std::vector<Journal::Stretch> needed;
  uint64_t before = 0;
  uint64_t covered = 0;
  {
    const MutexLock lock(&mu_);
    // A stream that is opened meanwhile needs nothing older.
    before = newest_cut_.segment.number;
    for (const auto& stream : streams_)
      needed.push_back({stream->covered_.place.segment.number, stream->needed_until_});
    const Cut* oldest = OldestCut();
    covered = oldest != nullptr ? oldest->place.after() : written_;
  }
  if (!syncs_always_) {
    journal_.NoteCovered(covered);
    Refresh();
  }
  return journal_.Trim(before, needed);
}

uint64_t SharedJournal::end() const {
  const MutexLock lock(&mu_);
  return written_ + queue_.size();
}

uint64_t SharedJournal::queued_bytes() const {
  const MutexLock lock(&mu_);
  uint64_t bytes = 0;
  for (const Record& record : queue_) bytes += record.bytes;
  return bytes;
}

uint64_t SharedJournal::pinned_bytes() const {
  const MutexLock lock(&mu_);
  if (!oldest_cut_bytes_) {
    const Cut* oldest = OldestCut();
    if (oldest == nullptr) return 0;
    oldest_cut_bytes_ = oldest->place.bytes;
  }
  return state_.bytes - std::min(state_.bytes, *oldest_cut_bytes_);
}

SharedJournal::StreamState SharedJournal::StateOf(const Stream& stream) const {
  const MutexLock lock(&mu_);
  const Journal::Place& covered = stream.covered_.place;
  StreamState state{.position = stream.count_.entries,
                    .synced_position = stream.count_.entries,
                    .bytes = stream.count_.bytes - stream.covered_.count.bytes,
                    .written_bytes = stream.count_.bytes - stream.opening_bytes_,
                    .pinned_bytes = state_.bytes - std::min(state_.bytes, covered.bytes),
                    .is_behind = written_ > covered.after(),
                    .problem = state_.sync_problem.ok() ? write_problem_ : state_.sync_problem,
                    .broken = !state_.sync_problem.ok() && written_ > covered.after()};
  const auto unsynced =
      std::ranges::upper_bound(stream.unsynced_, std::max(state_.synced_position, covered.after()),
                               {}, &std::pair<uint64_t, uint64_t>::first);
  if (unsynced == stream.unsynced_.end()) return state;
  state.synced_position = unsynced->second;
  state.unsynced_age =
      Now() - std::min(state_.unsynced_since, queue_.empty() ? Now() : queue_.front().since);
  return state;
}

absl::Status ForEachEntry(absl::string_view record,
                          absl::FunctionRef<void(uint32_t, absl::string_view)> visit) {
  while (!record.empty()) {
    if (record.size() < kEntryHeadBytes ||
        NumberAt<uint32_t>(record, sizeof(uint32_t)) > record.size() - kEntryHeadBytes)
      return absl::DataLossError("the record is malformed; restore the store from a backup");
    const absl::string_view entry =
        record.substr(kEntryHeadBytes, NumberAt<uint32_t>(record, sizeof(uint32_t)));
    visit(NumberAt<uint32_t>(record, 0), entry);
    record.remove_prefix(kEntryHeadBytes + entry.size());
  }
  return absl::OkStatus();
}

}  // namespace embank
