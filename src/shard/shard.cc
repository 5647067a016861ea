#include "src/shard/shard.h"

#include "absl/strings/str_format.h"
#include "embank/stored/shard.pb.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// In interval mode, changes wait for the disk when it has fallen this far behind.
constexpr absl::Duration kLongestUnsynced = absl::Seconds(1);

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

// Returns the callback that records each journal segment's drives in the catalog. Only a cluster
// needs one, because there the next owner may not otherwise know which drives hold the journal.
Journal::Registrar RegistrarOf(DriveSet& drives, std::shared_ptr<ShardClaim> claim) {
  if (!drives.policy().is_shared) return nullptr;
  return [&drives, claim = std::move(claim)](const DriveRefs& holders) {
    std::vector<uint64_t> ids(holders.size());
    std::ranges::transform(holders, ids.begin(),
                           [&](const auto& holder) { return drives.IdOf(holder.index); });
    return claim->RegisterDrives(ids);
  };
}

// Adds a remedy to a DataLoss from reading a shard's newest snapshot.
absl::Status WithRemedy(const absl::Status& outcome) {
  if (!absl::IsDataLoss(outcome)) return outcome;
  return absl::DataLossError(absl::StrCat(
      outcome.message(), "; bring back any drive that has it, or restore the store from a backup"));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Shard>> Shard::Open(const ShardContext& context,
                                                   const ShardAddress& address,
                                                   const std::shared_ptr<ShardClaim>& claim,
                                                   NamespaceInfo namespace_info) {
  auto snapshots =
      SnapshotStore::Open(claim, {context.files, address.files_folder(), &context.damage});
  RETURN_IF_ERROR(WithRemedy(snapshots.status()));
  (*snapshots)->pinned() = std::move(namespace_info.pinned);
  const Newest snapshot{(*snapshots)->newest_name(), (*snapshots)->share_newest()};
  ASSIGN_OR_RETURN(const auto tables, TablesOf(*snapshot.manifest));
  RETURN_IF_ERROR(
      WithRemedy((*snapshots)->folder().CheckOut(*snapshot.manifest, address.work_folder)));
  auto db = LocalDb::Open(address.work_folder, context.blocks, LocalNamesIn(*snapshot.manifest));
  if (absl::IsDataLoss(db.status()))
    return WithRemedy(DiscardDamage(context, address, snapshot, db.status()));
  RETURN_IF_ERROR(db.status());

  auto shard = std::make_shared<Shard>(context, address.name, claim, *std::move(snapshots),
                                       *std::move(db), tables);
  for (const RowStore::TableState& state : tables) {
    if (namespace_info.is_dropped(state.table->number())) shard->DropTable(state.table->number());
  }
  context.cache.Add(shard);
  absl::Status recovered = shard->Recover(address, namespace_info);
  if (recovered.ok()) return shard;
  shard->Close(recovered);
  const absl::Status damage = shard->db_->damage();
  return damage.ok() ? recovered : WithRemedy(DiscardDamage(context, address, snapshot, damage));
}

absl::Status Shard::Recover(const ShardAddress& address, const NamespaceInfo& namespace_info) {
  std::optional<uint64_t> position;
  if (const Newest snapshot = newest(); !snapshot.name.empty())
    position = snapshot.manifest->position();
  // Before its first snapshot, a shard has acknowledged nothing at all.
  const bool was_synced_always = !position || newest().manifest->syncs_always();
  const auto replay = [&](absl::string_view record) { return Replay(record, namespace_info); };
  ASSIGN_OR_RETURN(journal_,
                   Journal::Open(context_.drives, address.journal_folder(), claim_->epoch(),
                                 {position, context_.accept_lost_tail, claim_->found_drives(),
                                  was_synced_always},
                                 replay, RegistrarOf(context_.drives, claim_)));
  pending_.MarkAllRecovered();
  // A shard without a snapshot takes one now, because only then can it tell a lost journal from an
  // empty one. On several drives every opening takes one. That makes the end of the replayed
  // journal final, and restores full redundancy to records that may have lost pieces.
  if (position && context_.drives.policy().has_atomic_segments) return absl::OkStatus();
  return SnapshotAtOpening();
}

absl::Status Shard::CreateFromDb(const ShardContext& context, const ShardAddress& address,
                                 stored::SnapshotManifest manifest, LocalDb& db,
                                 const Origin* origin) {
  // Files shared with `origin` keep their names, which contain an epoch. A shard removes only files
  // of epochs up to its own, so the new shard's epoch must be at least as high as theirs.
  uint64_t epoch = 0;
  for (const auto& file : (origin != nullptr ? origin->manifest : manifest).files()) {
    epoch = std::max(epoch, EpochOf(file.stored_name()).value_or(0));
  }
  // The claim also raises the epoch above that of any earlier attempt to create this shard, so that
  // the files of such an attempt cannot be mistaken for this one's.
  ASSIGN_OR_RETURN(const auto claim, ShardClaim::Take(context.catalog, address.catalog_key,
                                                      {.least_epoch = epoch, .afresh = true}));
  ASSIGN_OR_RETURN(const auto snapshots,
                   SnapshotStore::Open(claim, {context.files, address.files_folder()}));
  if (origin != nullptr) snapshots->LinkFrom(origin->folder, origin->manifest);
  const auto refuse = [](absl::string_view) { return absl::InternalError("the shard is not new"); };
  ASSIGN_OR_RETURN(const auto journal,
                   Journal::Open(context.drives, address.journal_folder(), claim->epoch(), {},
                                 refuse, RegistrarOf(context.drives, claim)));
  ASSIGN_OR_RETURN(const uint64_t position, journal->Cut());
  RETURN_IF_ERROR(journal->Anchor());
  manifest.set_position(position);
  manifest.set_syncs_always(true);  // This opening acknowledges nothing.
  ASSIGN_OR_RETURN(const LocalDb::Files files, db.PinFiles());
  return snapshots->Commit(std::move(manifest), db, files, claim->registrations());
}

Shard::Shard(const ShardContext& context, std::string name, std::shared_ptr<ShardClaim> claim,
             std::unique_ptr<SnapshotStore> snapshots, std::unique_ptr<LocalDb> db,
             const std::vector<RowStore::TableState>& tables)
    : context_(context),
      name_(std::move(name)),
      claim_(std::move(claim)),
      folder_(snapshots->folder()),
      db_(std::move(db)),
      rows_(*db_, context.cache, tables),
      pending_(*db_, context.cache, snapshots->newest().pending()),
      snapshot_db_version_(db_->version()),
      snapshots_(std::move(snapshots)) {
  writers_.Restore(snapshots_->newest().writers());
  reclaims_due_ = snapshots_->newest().needs_reclaiming() ? 1 : 0;
  report_.epoch = claim_->epoch();
  NoteNewestSnapshot();
}

absl::Status Shard::Replay(absl::string_view record, const NamespaceInfo& namespace_info) {
  const auto resolve =
      [&](uint32_t number,
          const std::string& definition) -> absl::StatusOr<std::shared_ptr<const Table>> {
    if (namespace_info.is_dropped(number)) return nullptr;
    if (!definition.empty()) return Table::Parse(number, definition);
    if (auto table = rows_.state(number).table) return table;
    return absl::DataLossError(absl::StrFormat(
        "table number %d was never defined; restore the store from a backup", number));
  };
  // A commit may define a table that the change refers to.
  ASSIGN_OR_RETURN(const Decisions decisions, DecodeDecisions(record));
  RETURN_IF_ERROR(ReplayDecisions(decisions));
  ASSIGN_OR_RETURN(Change change, DecodeChange(record, resolve));
  RETURN_IF_ERROR(context_.cache.MakeRoom());
  const MutexLock lock(&change_mu_);
  if (!change.transaction) return ApplyJournaled(change);
  pending_.Add(std::move(change));
  return absl::OkStatus();
}

absl::Status Shard::ApplyJournaled(const Change& change) {
  std::optional<Change> without_dropped;
  for (const Change::Part& part : change.parts) {
    if (!without_dropped && dropped_tables_.contains(part.table->number()))
      LeaveOutDroppedTables(without_dropped.emplace(change));
  }
  const Change& applied = without_dropped ? *without_dropped : change;
  ASSIGN_OR_RETURN(const RowStore::Prepared prepared,
                   rows_.Prepare(applied, /*was_preloaded=*/true));
  Finish(applied, prepared);
  return absl::OkStatus();
}

WriterSet::Verdict Shard::Classify(std::span<const RequestId> requests) const {
  const ReaderMutexLock lock(&writers_mu_);
  for (const RequestId& request : requests) {
    const WriterSet::Verdict verdict = writers_.Classify(request);
    if (verdict != WriterSet::Verdict::kNew) return verdict;
  }
  return WriterSet::Verdict::kNew;
}

absl::StatusOr<int64_t> Shard::Apply(Change change) {
  RETURN_IF_ERROR(context_.cache.MakeRoom());
  const MutexLock lock(&change_mu_);
  RETURN_IF_ERROR(CheckOpen());
  const WriterSet::Verdict verdict = Classify(change.requests);
  if (verdict == WriterSet::Verdict::kDuplicate) {
    RETURN_IF_ERROR(CheckRepeatable(change));
    return 0;
  }
  if (verdict == WriterSet::Verdict::kForgotten) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the call's writer was forgotten in mid-call; use fewer than %d writers at a time",
        WriterSet::kCapacity));
  }
  RETURN_IF_ERROR(CheckJournalSize());
  LeaveOutDroppedTables(change);
  // The table's step may have advanced since the caller chose the stamp. A reader of changes
  // (Retrieve with since_step) may be past the old stamp already, and would miss this change.
  for (Change::Part& part : change.parts) {
    if (part.action != Change::Action::kStep)
      part.stamp = std::max(part.stamp, rows_.state(part.table->number()).facts.next_step());
  }

  const absl::StatusOr<RowStore::Prepared> prepared = rows_.Prepare(change);
  RETURN_IF_ERROR(ExplainRead(prepared.status()));
  RETURN_IF_ERROR(Append(change));
  return Finish(change, *prepared);
}

absl::Status Shard::CheckRepeatable(const Change& change) {
  if (change.requests.size() == 1) return absl::OkStatus();
  return absl::UnavailableError("a replica has left the round; send the step again");
}

absl::Status Shard::CheckJournalSize() const {
  const uint64_t bytes = journal_->state().bytes;
  if (bytes <= context_.policy.journal_cap_bytes) return absl::OkStatus();
  return absl::UnavailableError(absl::StrFormat(
      "the journal holds %s and must wait for a snapshot; see `embank status` if this lasts",
      HumanBytes(bytes)));
}

void Shard::LeaveOutDroppedTables(Change& change) const {
  std::erase_if(change.parts, [&](const Change::Part& part) ABSL_SHARED_LOCKS_REQUIRED(change_mu_) {
    return dropped_tables_.contains(part.table->number());
  });
}

absl::Status Shard::Append(const Change& change, std::optional<TransactionId> refusal) {
  const auto needs_definition = [&](const Table& table) {
    const std::shared_ptr<const Table> last = rows_.state(table.number()).table;
    return last == nullptr || (last.get() != &table && last->definition() != table.definition());
  };
  const EncodedChange record(change, needs_definition, {unjournaled_commits_, std::move(refusal)});
  RETURN_IF_ERROR(journal_->Append(record.pieces()));
  unjournaled_commits_.clear();
  return absl::OkStatus();
}

int64_t Shard::Finish(const Change& change, const RowStore::Prepared& prepared) {
  const std::vector<TableFacts> added = rows_.Apply(change, prepared);
  {
    const MutexLock lock(&writers_mu_);
    for (const RequestId& request : change.requests) writers_.Record(request);
  }
  int64_t evicted_rows = 0;
  for (size_t i = 0; i < added.size(); ++i) {
    const Change::Part& part = change.parts[i];
    if (part.action != Change::Action::kEvict) continue;
    evicted_rows -= added[i].rows;
    evicted_bytes_ += -added[i].entries(part.kind) * (sizeof(RowKey) + Row::kStoredHeaderBytes) +
                      -added[i].rows * part.table->floats_per_row() * sizeof(float);
    const MutexLock lock(&report_mu_);
    if (evicted_bytes_ > report_.snapshot_bytes / 8) {
      evicted_bytes_ = 0;
      ++reclaims_due_;
    }
  }
  return evicted_rows;
}

bool Shard::MustAwaitDisk() const {
  return context_.sync == SyncMode::kAlways || journal_->state().unsynced_age > kLongestUnsynced;
}

absl::Status Shard::AwaitDurable() {
  if (!MustAwaitDisk()) return absl::OkStatus();
  RETURN_IF_ERROR(journal_->Sync());
  if (context_.sync == SyncMode::kInterval) return absl::OkStatus();
  // A drive that has missed the sync may lose its piece to a loss of power, and the record would
  // then survive one loss fewer than promised. A snapshot has its whole parity on the other drives.
  const uint64_t underprotected = journal_->state().underprotected_position;
  return underprotected == 0 ? absl::OkStatus() : SnapshotUpTo(underprotected);
}

absl::Status Shard::Sync() {
  {
    // While updates keep coming, their records carry the commits.
    const MutexLock lock(&change_mu_);
    if (!std::exchange(has_recent_commits_, false)) JournalCommits();
  }
  RETURN_IF_ERROR(journal_->Sync());
  journal_->SaveSyncedPosition();
  const MutexLock lock(&change_mu_);
  if (!closed_) journal_->Mark();
  return absl::OkStatus();
}

absl::Status Shard::Read(const Table& table, const RowRead& read) {
  const absl::Status outcome = rows_.Read(table, read);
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
  const ReaderMutexLock lock(&flush_mu_);
  RETURN_IF_ERROR(CheckOpen());
  absl::StatusOr<ScannedRows> scanned = rows_.Scan(table, scan);
  RETURN_IF_ERROR(ExplainRead(scanned.status()));
  return scanned;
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
  // If another write-back held the lock meanwhile, it has probably written most of the rows.
  if (closed_ || unwritten_bytes() < unwritten / 2) return absl::OkStatus();
  db_->AwaitCompaction();
  Frozen frozen;
  {
    const MutexLock change_lock(&change_mu_);
    frozen = {rows_.Freeze(), pending_.Freeze()};
  }
  return NoteOutcome(WriteFrozen(std::move(frozen)));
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

absl::Status Shard::Reclaim() {
  const uint64_t due = reclaims_due_;
  if (closed_ || due == reclaims_done_ || !db_->damage().ok()) return absl::OkStatus();
  // The first snapshot deletes the rows from RocksDB. The second, after the compaction, releases
  // the stored files that held them.
  RETURN_IF_ERROR(Snapshot());
  RETURN_IF_ERROR(db_->Compact());
  reclaims_done_ = due;
  return Snapshot();
}

void Shard::StopServing(absl::Status reason) {
  if (closed_) return;
  close_reason_ = std::move(reason);
  closed_ = true;
}

void Shard::Close(absl::Status reason) {
  StopServing(std::move(reason));
  const MutexLock snapshot_lock(&snapshot_mu_);
  const MutexLock flush_lock(&flush_mu_);
  const MutexLock change_lock(&change_mu_);
  for (const RowStore::TableState& state : rows_.states()) rows_.Drop(state.table->number());
  pending_.Clear();
  db_->Close();
  if (journal_) journal_->Close(close_reason_);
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
  report.journal = journal_->state();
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
