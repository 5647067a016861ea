// A cluster's record in the catalog of which drives have a server's journal.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "src/shard/journal_span.h"
#include "storage/catalog/catalog.h"
#include "storage/journal/journal.h"
#include "storage/journal/journal_recovery.h"

namespace embank {
namespace stored {
class JournalRecord;
}  // namespace stored

// Keeps the record for the journal's writer. Its calls are Aborted once the journal is closed.
std::shared_ptr<Journal::Registrar> NewJournalRegistrar(DriveSet& drives, Catalog& catalog,
                                                        uint64_t journal);

// Keeps a journal whose session has ended from starting further segments.
absl::Status CloseJournal(Catalog& catalog, uint64_t journal);

// The groups of drives that have the span's segments.
std::vector<DriveGroup> DrivesOf(const stored::JournalRecord& record, const JournalSpan& span);
// The same from the catalog. A recovery of a span that has no end must `close` the journal.
absl::StatusOr<std::vector<DriveGroup>> DrivesOf(Catalog& catalog, const JournalSpan& span,
                                                 bool close);

}  // namespace embank
