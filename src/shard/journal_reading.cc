#include "src/shard/journal_reading.h"

#include <algorithm>
#include <map>
#include <set>

#include "src/shard/journal_registration.h"
#include "storage/base/bytes.h"
#include "storage/base/executor.h"
#include "storage/base/thread.h"
#include "storage/journal/journal_recovery.h"
#include "storage/journal/shared_journal.h"
#include "storage/journal/stream_ends.h"

namespace embank {
namespace {

constexpr size_t kReplayBytesPerThread = 128 * kKiB;

// By stream.
using Readings = std::map<uint32_t, SpanReading*>;

absl::Status NameRecord(const absl::Status& outcome, uint64_t position) {
  return outcome.ok() ? outcome : Annotate(outcome, absl::StrCat("journal record ", position));
}

void ReplayRecord(const Readings& readings, uint64_t position, absl::string_view record) {
  std::map<uint32_t, std::vector<absl::string_view>> by_stream;
  size_t bytes = 0;
  const absl::Status parsed = ForEachEntry(record, [&](uint32_t stream, absl::string_view entry) {
    const auto found = readings.find(stream);
    if (found == readings.end() || position <= found->second->span.after) return;
    by_stream[stream].push_back(entry);
    bytes += entry.size();
  });
  for (const auto& [stream, reading] : readings) {
    if (position > reading->span.after) reading->outcome.Update(NameRecord(parsed, position));
  }
  const std::vector<std::pair<uint32_t, std::vector<absl::string_view>>> work(by_stream.begin(),
                                                                              by_stream.end());
  const auto replay = [&](size_t part) {
    SpanReading& reading = *readings.at(work[part].first);
    for (const absl::string_view entry : work[part].second) {
      if (reading.outcome.ok()) reading.outcome = NameRecord(reading.replay(entry), position);
      ++reading.entries;
    }
    return absl::OkStatus();
  };
  ParallelFor(work.size(), std::min(CoreCount(), bytes / kReplayBytesPerThread), replay)
      .IgnoreError();
}

// Reads from the start of `first`, which begins no later than the other spans.
absl::Status ReadFrom(DriveSet& drives, Catalog& catalog, bool accept_lost_tail,
                      const JournalSpan& first, const Readings& readings, uint64_t& reached) {
  ReplayOptions options{.after = first.after,
                        .first_segment = first.segment,
                        .last = first.last,
                        .accept_lost_tail = accept_lost_tail,
                        .was_synced_always = first.syncs_always};
  if (drives.policy().is_shared) {
    ASSIGN_OR_RETURN(options.drives, DrivesOf(catalog, first));
  }
  return RecoverJournal(drives, JournalPath(first.journal), options,
                        [&](uint64_t position, absl::string_view record) {
                          ReplayRecord(readings, reached = position, record);
                        });
}

}  // namespace

void ReadSpans(DriveSet& drives, Catalog& catalog, bool accept_lost_tail,
               std::span<SpanReading> readings) {
  std::vector<SpanReading*> left;
  std::map<uint64_t, std::map<uint32_t, uint64_t>> ends;  // By journal.
  for (SpanReading& reading : readings) {
    left.push_back(&reading);
    JournalSpan& span = reading.span;
    if (span.last) continue;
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
    if (is_at_end) along.clear();
    uint64_t reached = first.after;
    const absl::Status outcome = ReadFrom(drives, catalog, accept_lost_tail, first, along, reached);
    if (is_at_end) reached = first.after;
    if (outcome.ok() && !first.last && !drives.policy().is_shared)
      found_ends.emplace(first.journal, reached);
    // A span whose first record was not reached gets a pass of its own, which looks for its anchor.
    std::erase_if(left, [&](SpanReading* reading) {
      if (!is_along(reading) ||
          (reading->span.after >= reached && reading->span.segment != first.segment))
        return false;
      reading->outcome.Update(outcome);
      reading->last = reached;
      return true;
    });
  }
}

absl::Status ReadJournalOfFormat1(DriveSet& drives, const std::string& folder,
                                  const ShardClaim& claim, uint64_t position, bool accept_lost_tail,
                                  absl::FunctionRef<absl::Status(absl::string_view)> replay) {
  absl::Status replayed;
  const absl::Status read = RecoverJournal(drives, folder,
                                           {.after = position,
                                            .accept_lost_tail = accept_lost_tail,
                                            .drives = claim.found_drives(),
                                            .epoch = claim.epoch(),
                                            .alignment = 1},
                                           [&](uint64_t at, absl::string_view record) {
                                             if (replayed.ok())
                                               replayed = NameRecord(replay(record), at);
                                           });
  return replayed.ok() ? read : replayed;
}

}  // namespace embank
