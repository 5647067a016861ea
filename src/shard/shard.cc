#include "src/shard/shard.h"

#include "absl/strings/str_cat.h"
#include "embank/stored/shard.pb.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// More than a compaction can make of these tables.
uint64_t MostFileBytesFor(const std::vector<RowStore::TableState>& tables) {
  constexpr uint64_t kMostBytesPerKey = 40;  // With its parts of the filter and the index.
  uint64_t bytes = 256 * kKiB;
  for (const auto& [table, facts] : tables) {
    for (const RowKind kind : kRowKinds)
      bytes += facts.entries(kind) * (kMostBytesPerKey + Row::kStoredHeaderBytes);
    bytes += facts.rows * table->packing().words() * sizeof(float);
  }
  return bytes + bytes / 64;
}

absl::StatusOr<std::vector<RowStore::TableState>> TablesOf(
    const stored::SnapshotManifest& manifest) {
  std::vector<RowStore::TableState> tables;
  for (const stored::TableState& saved : manifest.tables()) {
    RowStore::TableState& state = tables.emplace_back();
    ASSIGN_OR_RETURN(state.table, Table::Parse(saved.table(), saved.definition()));
    state.facts = TableFacts::Of(saved);
  }
  return tables;
}

}  // namespace

Shard::Shard(const ShardContext& context, const ShardAddress& address,
             const stored::SnapshotManifest& snapshot, std::unique_ptr<LocalDb> db,
             const std::vector<RowStore::TableState>& tables)
    : context_(context),
      name_(address.name),
      format1_journal_folder_(address.format1_journal_folder()),
      folder_(context.files, address.files_folder(), &context.damage),
      db_(std::move(db)),
      rows_(*db_, context.cache, tables),
      pending_(*db_, context.cache, snapshot.pending()),
      snapshot_db_version_(db_->version()),
      reclaims_due_(snapshot.needs_reclaiming() ? 1 : 0) {
  writers_.Restore(snapshot.writers());
  report_.snapshot_bytes = FileBytesIn(snapshot);
}

absl::StatusOr<std::shared_ptr<Shard>> Shard::Create(const ShardContext& context,
                                                     const ShardAddress& address,
                                                     const stored::SnapshotManifest& snapshot,
                                                     std::unique_ptr<LocalDb> db,
                                                     const NamespaceInfo& namespace_info) {
  ASSIGN_OR_RETURN(const auto tables, TablesOf(snapshot));
  auto shard = std::make_shared<Shard>(context, address, snapshot, std::move(db), tables);
  for (const RowStore::TableState& state : tables) {
    if (namespace_info.is_dropped(state.table->number())) shard->DropTable(state.table->number());
  }
  context.cache.Add(shard);
  return shard;
}

void Shard::Own(std::shared_ptr<ShardClaim> claim, std::shared_ptr<ServerJournal> journal,
                std::unique_ptr<SnapshotStore> snapshots) {
  const MutexLock lock(&snapshot_mu_);
  claim_ = std::move(claim);
  journal_ = std::move(journal);
  stream_ = journal_->OpenStreamOf(claim_->key(), claim_->epoch());
  snapshots_ = std::move(snapshots);
  NoteNewestSnapshot();
}

absl::Status Shard::Read(const Table& table, const RowRead& read) {
  const absl::Status outcome =
      read.including != nullptr ? ReadIncluding(table, read) : rows_.Read(table, read);
  // This is checked after the read, because Close empties the cache, and a read that overlaps it
  // would return initial values for rows that exist.
  RETURN_IF_ERROR(CheckOpen());
  return ExplainRead(outcome);
}

absl::StatusOr<std::vector<RowStore::TableState>> Shard::tables() const {
  std::vector<RowStore::TableState> states = rows_.states();
  RETURN_IF_ERROR(CheckOpen());
  return states;
}

absl::StatusOr<ScannedRows> Shard::Scan(const Table& table, const RowScan& scan) {
  if (auto recent = scan.changed_after ? rows_.ScanRecent(table, scan) : std::nullopt) {
    RETURN_IF_ERROR(CheckOpen());
    return *std::move(recent);
  }
  const ReaderMutexLock lock(&flush_mu_);
  RETURN_IF_ERROR(CheckOpen());
  absl::StatusOr<ScannedRows> scanned = rows_.Scan(table, scan);
  RETURN_IF_ERROR(ExplainRead(scanned.status()));
  return scanned;
}

absl::StatusOr<ShardVersion> Shard::VersionOf(uint32_t table) {
  const TableFacts facts = rows_.WatchChanges(table);
  RETURN_IF_ERROR(CheckOpen());
  return ShardVersion{claim_->epoch(), facts.version, facts.restored_version};
}

void Shard::Sweep(bool wait) {
  if (wait) {
    change_mu_.Lock();
  } else if (!change_mu_.TryLock()) {
    return;
  }
  rows_.Sweep();
  change_mu_.Unlock();
}

absl::Status Shard::WriteBack() {
  const uint64_t unwritten = unwritten_bytes();
  const MutexLock lock(&flush_mu_);
  // Its rows are about to be freed. After OK the caller would ask again until they are.
  if (closed_) return absl::OutOfRangeError("a closed shard has nothing to write");
  // If another write-back held the lock meanwhile, it has probably written most of the rows.
  if (unwritten_bytes() < unwritten / 2) return absl::OkStatus();
  db_->AwaitCompaction();
  Frozen frozen;
  {
    const MutexLock change_lock(&change_mu_);
    frozen = Freeze();
  }
  frozen.rows.hints.stays_unread = false;  // The rows are about to be evicted.
  return NoteOutcome(WriteFrozen(std::move(frozen)));
}

Shard::Frozen Shard::Freeze() {
  Frozen frozen{rows_.Freeze(), pending_.Freeze()};
  if (pending_.has_unloaded_changes()) frozen.rows.hints.replaces_all = false;
  return frozen;
}

absl::Status Shard::WriteFrozen(Frozen frozen) {
  if (!frozen.pending.empty()) {
    frozen.rows.write_first = [&](LocalDb::Batch& batch) {
      return PendingUpdates::Write(frozen.pending, batch);
    };
  }
  RETURN_IF_ERROR(rows_.WriteBack(std::move(frozen.rows)));
  pending_.NoteWritten(frozen.pending);
  return absl::OkStatus();
}

void Shard::DropTable(uint32_t table) {
  const MutexLock flush_lock(&flush_mu_);
  const MutexLock change_lock(&change_mu_);
  dropped_tables_.insert(table);
  if (rows_.state(table).table != nullptr) ++reclaims_due_;
  rows_.Drop(table);
}

absl::StatusOr<bool> Shard::Warm() { return closed_ || !db_->damage().ok() ? false : rows_.Warm(); }

absl::Status Shard::Reclaim(bool disk_low) {
  db_->StartCompacting();
  const bool is_due = reclaims_due_ != reclaims_done_ ||
                      (disk_low && file_bytes() > MostFileBytesFor(rows_.states()));
  return closed_ || !is_due || !db_->damage().ok() ? absl::OkStatus() : Compact();
}

absl::Status Shard::Compact() {
  const uint64_t due = reclaims_due_;
  // The first snapshot deletes the rows from RocksDB. The second, after the compaction, releases
  // the stored files that held them.
  RETURN_IF_ERROR(Snapshot());
  RETURN_IF_ERROR(db_->Compact());
  reclaims_done_ = due;
  RETURN_IF_ERROR(Snapshot());
  return CheckOpen();
}

void Shard::StopServing(absl::Status reason) {
  if (closed_) return;
  close_reason_ = std::move(reason);
  closed_ = true;
}

void Shard::StopWriting(absl::Status reason) {
  StopServing(std::move(reason));
  const MutexLock snapshot_lock(&snapshot_mu_);
  const MutexLock order_lock(&order_mu_);
  if (stream_) journal_->Close(*stream_, close_reason_);
}

void Shard::Close(absl::Status reason) {
  StopWriting(std::move(reason));
  const MutexLock snapshot_lock(&snapshot_mu_);
  const MutexLock flush_lock(&flush_mu_);
  const MutexLock order_lock(&order_mu_);
  const MutexLock change_lock(&change_mu_);
  {
    const MutexLock lock(&accepted_mu_);
    accepted_.clear();
  }
  for (const RowStore::TableState& state : rows_.states()) rows_.Drop(state.table->number());
  pending_.Clear();
  db_->Close();
  const MutexLock report_lock(&report_mu_);
  if (!diagnosis_ || !diagnosis_->lost.empty()) return;
  // A failure is ignored, because a damaged file that stays is found again during or after the next
  // opening.
  std::exchange(diagnosis_, std::nullopt)->RemoveReplaceable().IgnoreError();
  ++context_.rebuilt_working_copies;
}

Shard::Report Shard::report() const {
  Report report;
  {
    const MutexLock lock(&report_mu_);
    report = report_;
  }
  report.epoch = claim_->epoch();
  report.journal = journal_->StateOf(*stream_);
  report.cache = rows_.counters();
  report.problem.Update(report.journal.problem);
  report.damage = db_->damage();
  for (const RowStore::TableState& state : rows_.states()) report.rows += state.facts.rows;
  return report;
}

absl::Status Shard::NoteOutcome(const absl::Status& outcome) {
  const MutexLock lock(&report_mu_);
  if (outcome.code() != report_.problem.code()) {
    LogWarning(absl::StrCat("shard ", name_,
                            outcome.ok() ? " writes again" : " cannot write: ", outcome.message()));
  }
  if (!outcome.ok()) ++report_.failed_writes;
  report_.problem = outcome;
  return outcome;
}

absl::Status Shard::CheckOpen() const { return closed_ ? close_reason_ : absl::OkStatus(); }

}  // namespace embank
