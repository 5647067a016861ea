#include "src/shard/journal_registration.h"

#include <algorithm>

#include "embank/stored/catalog.pb.h"

namespace embank {
namespace {

using stored::JournalRecord;

class CatalogRegistrar final : public Journal::Registrar {
 public:
  CatalogRegistrar(DriveSet& drives, Catalog& catalog, std::string key)
      : drives_(drives), catalog_(catalog), key_(std::move(key)) {}

  absl::Status Register(const DriveSet::Choice& drives, uint64_t segment,
                        uint64_t oldest) override {
    JournalRecord::Group newest;
    for (const DriveRef ref : drives.refs) newest.add_ids(drives_.IdOf(ref.index));
    std::sort(newest.mutable_ids()->begin(), newest.mutable_ids()->end());
    newest.set_parity(drives.parity);
    const auto is_same = [&](const JournalRecord::Group& other) {
      return std::ranges::equal(other.ids(), newest.ids()) && other.parity() == newest.parity();
    };
    if (is_same(registered_)) return absl::OkStatus();
    registered_.Clear();
    ASSIGN_OR_RETURN(const Catalog::Entry entry, Read());
    ASSIGN_OR_RETURN(const auto before, ParseEntry<JournalRecord>(entry));
    JournalRecord record;
    for (JournalRecord::Group group : before.groups()) {
      if (!group.has_last_segment()) group.set_last_segment(segment - 1);
      if (group.last_segment() >= oldest && !is_same(group))
        *record.add_groups() = std::move(group);
    }
    *record.add_groups() = newest;
    RETURN_IF_ERROR(catalog_
                        .Commit({.expected_revisions = {{key_, entry.revision}},
                                 .puts = {{key_, record.SerializeAsString()}}})
                        .status());
    exists_ = true;
    registered_ = std::move(newest);
    return absl::OkStatus();
  }

  absl::Status Confirm() override { return Read().status(); }

 private:
  absl::StatusOr<Catalog::Entry> Read() {
    ASSIGN_OR_RETURN(Catalog::Entry entry, catalog_.Get(key_));
    ASSIGN_OR_RETURN(const auto record, ParseEntry<JournalRecord>(entry));
    if (!record.closed() && (entry.revision != 0 || !exists_)) return entry;
    return absl::AbortedError(
        absl::StrCat("the catalog's entry ", key_, " says that this server's session has ended"));
  }

  DriveSet& drives_;
  Catalog& catalog_;
  const std::string key_;
  std::atomic<bool> exists_ = false;
  JournalRecord::Group registered_;  // The record's newest group, if that is known.
};

absl::StatusOr<JournalRecord> ReadJournalRecord(Catalog& catalog, uint64_t journal, bool close) {
  while (true) {
    ASSIGN_OR_RETURN(const Catalog::Entry entry, catalog.Get(JournalPath(journal)));
    if (entry.revision == 0) {
      return absl::DataLossError(
          absl::StrCat("the catalog lacks its entry ", entry.key, "; restore a checkpoint's copy"));
    }
    ASSIGN_OR_RETURN(auto record, ParseEntry<JournalRecord>(entry));
    if (record.closed() || !close) return record;
    record.set_closed(true);
    absl::Status closed = catalog
                              .Commit({.expected_revisions = {{entry.key, entry.revision}},
                                       .puts = {{entry.key, record.SerializeAsString()}}})
                              .status();
    if (closed.ok()) return record;
    if (!absl::IsAborted(closed)) return closed;
  }
}

}  // namespace

std::shared_ptr<Journal::Registrar> NewJournalRegistrar(DriveSet& drives, Catalog& catalog,
                                                        uint64_t journal) {
  return std::make_shared<CatalogRegistrar>(drives, catalog, JournalPath(journal));
}

absl::Status CloseJournal(Catalog& catalog, uint64_t journal) {
  return ReadJournalRecord(catalog, journal, /*close=*/true).status();
}

absl::StatusOr<std::vector<DriveGroup>> DrivesOf(Catalog& catalog, const JournalSpan& span,
                                                 bool close) {
  ASSIGN_OR_RETURN(const JournalRecord record, ReadJournalRecord(catalog, span.journal, close));
  return DrivesOf(record, span);
}

std::vector<DriveGroup> DrivesOf(const JournalRecord& record, const JournalSpan& span) {
  std::vector<DriveGroup> groups;
  for (const JournalRecord::Group& group : record.groups()) {
    if (span.last != span.after &&
        (!group.has_last_segment() || group.last_segment() >= span.segment))
      groups.push_back({{group.ids().begin(), group.ids().end()}, group.parity()});
  }
  return groups;
}

}  // namespace embank
