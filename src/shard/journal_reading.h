// Reads the entries of shards from the journals that their former owners have written.

#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "src/shard/journal_span.h"
#include "src/shard/shard_claim.h"
#include "storage/erasure/drive_set.h"
#include "storage/journal/journal_recovery.h"

namespace embank {

// How much of a span has been replayed.
struct SpanProgress {
  JournalBookmark bookmark;
  uint64_t entries = 0;
  uint64_t bytes = 0;
  // The last record that has some of the entries, those entries, and the record before it that has.
  uint64_t newest_position = 0;
  std::vector<std::string> newest_entries;
  uint64_t previous_position = 0;
};

struct SpanReading {
  JournalSpan span;
  // Is shown the entries that `replay` is about to take, so that it can fetch their rows in bulk.
  // With `are_last` the span has no further entries.
  std::function<void(std::span<const absl::string_view> entries, bool are_last)> foresee;
  // Takes each entry of the span, in order, until it fails. Those of other spans run meanwhile.
  std::function<absl::Status(absl::string_view entry)> replay;
  SpanProgress progress;  // The reading goes on from here, and updates it.

  // ReadSpans sets these, and the span's end if the journal's writer has noted one.
  absl::Status outcome;  // Errors are those of RecoverJournal and `replay`.
  uint64_t last = 0;     // The position at which the span has ended.
};

struct ReadingTerms {
  bool accept_lost_tail = false;  // See ReplayOptions.
  // Entries are replayed in batches of this size, while the next batch is being read.
  uint64_t batch_bytes = 0;
  // Reads as PeekAtJournal does, so that the only errors are those of `replay`.
  bool peeks = false;
};

// Reads the overlapping spans of one journal in one pass.
void ReadSpans(DriveSet& drives, Catalog& catalog, const ReadingTerms& terms,
               std::span<SpanReading> readings);

// Format 1 has a journal for each shard, in `folder`, whose records are single entries. This passes
// those after a snapshot's `position` to `replay`.
absl::Status ReadJournalOfFormat1(DriveSet& drives, const std::string& folder,
                                  const ShardClaim& claim, uint64_t position, bool accept_lost_tail,
                                  absl::FunctionRef<absl::Status(absl::string_view)> replay);

}  // namespace embank
