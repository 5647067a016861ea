// Reads the entries of shards from the journals that their former owners have written.

#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "src/shard/journal_span.h"
#include "src/shard/shard_claim.h"
#include "storage/erasure/drive_set.h"

namespace embank {

struct SpanReading {
  JournalSpan span;
  // Takes each entry of the span, in order, until it fails. Those of other spans run meanwhile.
  std::function<absl::Status(absl::string_view entry)> replay;

  // ReadSpans sets these.
  absl::Status outcome;  // Errors are those of RecoverJournal and `replay`.
  uint64_t last = 0;     // The position at which the span has ended.
  uint64_t entries = 0;
};

// Reads the overlapping spans of one journal in one pass. See ReplayOptions for `accept_lost_tail`.
void ReadSpans(DriveSet& drives, Catalog& catalog, bool accept_lost_tail,
               std::span<SpanReading> readings);

// Format 1 has a journal for each shard, in `folder`, whose records are single entries. This passes
// those after a snapshot's `position` to `replay`.
absl::Status ReadJournalOfFormat1(DriveSet& drives, const std::string& folder,
                                  const ShardClaim& claim, uint64_t position, bool accept_lost_tail,
                                  absl::FunctionRef<absl::Status(absl::string_view)> replay);

}  // namespace embank
