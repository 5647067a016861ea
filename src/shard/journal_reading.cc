#include "src/shard/journal_reading.h"

#include <algorithm>
#include <map>
#include <set>

#include "src/shard/journal_registration.h"
#include "storage/base/executor.h"
#include "storage/base/thread.h"
#include "storage/journal/shared_journal.h"
#include "storage/journal/stream_ends.h"

namespace embank {
namespace {

// By stream.
using Readings = std::map<uint32_t, SpanReading*>;

// The reading has all its entries up to this record.
uint64_t PositionOf(const SpanReading& reading) {
  return std::max(reading.span.after, reading.progress.bookmark.position);
}

absl::Status NameRecord(const absl::Status& outcome, uint64_t position) {
  return outcome.ok() ? outcome : Annotate(outcome, absl::StrCat("journal record ", position));
}

// Collects the entries of some spans, and replays each batch on other threads.
class Batches {
 public:
  Batches(const Readings& readings, uint64_t batch_bytes)
      : readings_(readings), batch_bytes_(batch_bytes) {}

  void Add(uint64_t position, absl::string_view record) {
    const absl::Status parsed = ForEachEntry(record, [&](uint32_t stream, absl::string_view entry) {
      const auto found = readings_.find(stream);
      if (found == readings_.end() || position <= PositionOf(*found->second)) return;
      batch_[stream].push_back({position, std::string(entry)});
      bytes_ += sizeof(Entry) + entry.size();
    });
    if (!parsed.ok()) {
      Finish();
      for (const auto& [stream, reading] : readings_) {
        if (position > PositionOf(*reading)) reading->outcome.Update(NameRecord(parsed, position));
      }
    }
    if (bytes_ >= batch_bytes_) Start(/*is_last=*/false);
  }

  // Returns once all that was added is replayed.
  void Finish() {
    Start(/*is_last=*/true);
    Await();
  }

 private:
  struct Entry {
    uint64_t position = 0;
    std::string bytes;
  };

  static void Replay(std::vector<Entry>& entries, SpanReading& reading, bool are_last) {
    std::vector<absl::string_view> views(entries.size());
    std::ranges::transform(entries, views.begin(), &Entry::bytes);
    if (reading.outcome.ok()) reading.foresee(views, are_last);
    for (Entry& entry : entries) {
      if (reading.outcome.ok())
        reading.outcome = NameRecord(reading.replay(entry.bytes), entry.position);
      SpanProgress& progress = reading.progress;
      ++progress.entries;
      progress.bytes += entry.bytes.size();
      if (entry.position != progress.newest_position) {
        progress.previous_position = std::exchange(progress.newest_position, entry.position);
        progress.newest_entries.clear();
      }
      progress.newest_entries.push_back(std::move(entry.bytes));
    }
  }

  void Await() {
    if (replaying_)
      std::exchange(replaying_, std::nullopt)->Take().value_or(absl::OkStatus()).IgnoreError();
  }

  void Start(bool is_last) {
    Await();
    started_.assign(std::make_move_iterator(batch_.begin()), std::make_move_iterator(batch_.end()));
    batch_.clear();
    bytes_ = 0;
    if (started_.empty()) return;
    replaying_.emplace([this, is_last] {
      return ParallelFor(started_.size(), CoreCount(), [&](size_t part) {
        Replay(started_[part].second, *readings_.at(started_[part].first), is_last);
        return absl::OkStatus();
      });
    });
  }

  const Readings& readings_;
  const uint64_t batch_bytes_;
  std::map<uint32_t, std::vector<Entry>> batch_;  // By stream.
  uint64_t bytes_ = 0;
  std::vector<std::pair<uint32_t, std::vector<Entry>>> started_;
  std::optional<Future<absl::Status>> replaying_;
};

// Reads on from `bookmark` in `first`, which begins no later than the other spans.
absl::Status ReadFrom(DriveSet& drives, Catalog& catalog, const ReadingTerms& terms,
                      const JournalSpan& first, const Readings& readings,
                      JournalBookmark& bookmark) {
  ReplayOptions options{.after = first.after,
                        .first_segment = first.segment,
                        .last = first.last,
                        .accept_lost_tail = terms.accept_lost_tail,
                        .was_synced_always = first.syncs_always,
                        .bookmark = &bookmark};
  if (drives.policy().is_shared) {
    ASSIGN_OR_RETURN(options.drives,
                     DrivesOf(catalog, first, /*close=*/!first.last && !terms.peeks));
  }
  Batches batches(readings, terms.batch_bytes);
  const auto add = std::bind_front(&Batches::Add, &batches);
  absl::Status read;
  if (terms.peeks) {
    PeekAtJournal(drives, JournalPath(first.journal), options, add);
  } else {
    read = RecoverJournal(drives, JournalPath(first.journal), options, add);
  }
  batches.Finish();
  return read;
}

// The place from which a pass gives each of these readings all that it lacks.
JournalBookmark EarliestBookmark(const Readings& readings) {
  const auto position = [](const auto& item) { return item.second->progress.bookmark.position; };
  return std::ranges::min_element(readings, {}, position)->second->progress.bookmark;
}

// A record whose write failed may be legible, although its writer has ended the span before it.
absl::Status CheckWithinSpan(const SpanReading& reading) {
  const uint64_t newest = reading.progress.newest_position;
  if (newest <= reading.span.last.value_or(newest)) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "journal record ", newest, " was replayed early, and then not acknowledged; try again"));
}

}  // namespace

void ReadSpans(DriveSet& drives, Catalog& catalog, const ReadingTerms& terms,
               std::span<SpanReading> readings) {
  std::vector<SpanReading*> left;
  std::map<uint64_t, std::map<uint32_t, uint64_t>> ends;  // By journal.
  for (SpanReading& reading : readings) {
    left.push_back(&reading);
    JournalSpan& span = reading.span;
    if (span.last || terms.peeks) continue;
    const auto [known, is_new] = ends.try_emplace(span.journal);
    if (is_new) known->second = ReadStreamEnds(drives, JournalPath(span.journal));
    if (known->second.contains(span.stream)) span.last = known->second[span.stream];
  }
  // Outside a cluster all shards must agree on a journal's end, so a later pass does not go past
  // one.
  std::set<std::pair<uint64_t, uint64_t>> found_ends;
  std::ranges::sort(left, {}, [](const SpanReading* reading) {
    return std::pair(reading->span.segment, reading);
  });
  while (!left.empty()) {
    const JournalSpan first = left.front()->span;
    const auto is_along = [&](const SpanReading* reading) {
      return reading->span.journal == first.journal && reading->span.last == first.last;
    };
    Readings along;
    for (SpanReading* reading : left) {
      if (is_along(reading)) along[reading->span.stream] = reading;
    }
    const bool is_at_end = found_ends.contains({first.journal, first.after});
    JournalBookmark bookmark = EarliestBookmark(along);
    if (is_at_end) along.clear();
    const absl::Status outcome = ReadFrom(drives, catalog, terms, first, along, bookmark);
    if (is_at_end) bookmark = {};
    const uint64_t reached = std::max(first.after, bookmark.position);
    if (outcome.ok() && !first.last && !drives.policy().is_shared)
      found_ends.emplace(first.journal, reached);
    // A span whose first record was not reached gets a pass of its own, which looks for its anchor.
    std::erase_if(left, [&](SpanReading* reading) {
      if (!is_along(reading) ||
          (reading->span.after >= reached && reading->span.segment != first.segment))
        return false;
      if (!terms.peeks) reading->outcome.Update(outcome);
      reading->outcome.Update(CheckWithinSpan(*reading));
      if (reached > PositionOf(*reading)) reading->progress.bookmark = bookmark;
      reading->last = PositionOf(*reading);
      return true;
    });
  }
}

absl::Status ReadJournalOfFormat1(DriveSet& drives, const std::string& folder,
                                  const ShardClaim& claim, uint64_t position, bool accept_lost_tail,
                                  absl::FunctionRef<absl::Status(absl::string_view)> replay) {
  // The parity cannot be changed while such a journal is left.
  std::vector<DriveGroup> groups;
  for (const std::vector<uint64_t>& ids : claim.found_drives())
    groups.push_back({ids, drives.layout().m});
  absl::Status replayed;
  const absl::Status read = RecoverJournal(drives, folder,
                                           {.after = position,
                                            .accept_lost_tail = accept_lost_tail,
                                            .drives = std::move(groups),
                                            .epoch = claim.epoch(),
                                            .alignment = 1},
                                           [&](uint64_t at, absl::string_view record) {
                                             if (replayed.ok())
                                               replayed = NameRecord(replay(record), at);
                                           });
  return replayed.ok() ? read : replayed;
}

}  // namespace embank
