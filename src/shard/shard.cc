#include "src/shard/shard.h"

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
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

void SaveTables(const std::vector<RowStore::TableState>& tables,
                stored::SnapshotManifest& manifest) {
  for (const auto& [table, facts] : tables) {
    stored::TableState& saved = *manifest.add_tables();
    saved.set_table(table->number());
    saved.set_definition(table->definition());
    facts.Save(saved);
  }
}

// Only in a cluster may the next owner not know which drives to ask.
Journal::Registrar RegistrarOf(DriveSet& drives, std::shared_ptr<ShardClaim> claim) {
  if (!drives.is_cluster()) return nullptr;
  return [&drives, claim = std::move(claim)](const DriveSet::Holders& holders) {
    std::vector<uint64_t> ids(holders.size());
    std::ranges::transform(holders, ids.begin(),
                           [&](const auto& holder) { return drives.IdOf(holder.index); });
    return claim->Enrol(ids);
  };
}

}  // namespace

struct Shard::Cut {
  stored::SnapshotManifest manifest;
  RowStore::Frozen frozen;
  uint64_t enrolment = 0;  // That of the segment which follows it.
};

absl::StatusOr<std::shared_ptr<Shard>> Shard::Open(const ShardContext& context,
                                                   const ShardAddress& address,
                                                   const std::shared_ptr<ShardClaim>& claim,
                                                   Setting setting) {
  ASSIGN_OR_RETURN(auto snapshots,
                   SnapshotStore::Open(claim, {context.files, address.files_folder()}));
  snapshots->pinned() = std::move(setting.pinned);
  std::optional<uint64_t> position;
  if (snapshots->has_snapshot()) position = snapshots->newest().position();
  const bool needs_reclaiming = snapshots->newest().needs_reclaiming();
  ASSIGN_OR_RETURN(const auto tables, TablesOf(snapshots->newest()));
  RETURN_IF_ERROR(snapshots->folder().CheckOut(snapshots->newest(), address.work_folder));
  ASSIGN_OR_RETURN(auto db, LocalDb::Open(address.work_folder, context.blocks));

  auto shard = std::make_shared<Shard>(context, address.name, claim, std::move(snapshots),
                                       std::move(db), tables);
  shard->reclaims_due_ = needs_reclaiming ? 1 : 0;
  for (const RowStore::TableState& state : tables) {
    if (setting.is_dropped(state.table->number())) shard->DropTable(state.table->number());
  }
  context.cache.Add(shard);
  const auto replay = [&](absl::string_view record) { return shard->Replay(record, setting); };
  ASSIGN_OR_RETURN(auto journal,
                   Journal::Open(context.drives, address.journal_folder(), claim->epoch(),
                                 {position, context.accept_lost_tail, claim->found_drives()},
                                 replay, RegistrarOf(context.drives, claim)));
  shard->journal_ = std::move(journal);
  // From its first snapshot on, a shard would notice the loss of its journal. On several drives a
  // snapshot also fixes where the journal ended, and gives what was replayed its full protection.
  if (!position || context.drives.lone() == nullptr) {
    const absl::MutexLock lock(&shard->flush_mu_);
    RETURN_IF_ERROR(shard->Commit(shard->TakeCut()));
    shard->untidy_ = true;
  }
  return shard;
}

absl::Status Shard::Seed(const ShardContext& context, const ShardAddress& address,
                         stored::SnapshotManifest manifest, LocalDb& db, const Origin* origin) {
  // Shared files keep their names, and a shard collects only those of epochs up to its own.
  uint64_t epoch = 0;
  for (const auto& file : (origin != nullptr ? origin->manifest : manifest).files()) {
    epoch = std::max(epoch, EpochOf(file.stored_name()).value_or(0));
  }
  // Its epoch is also above that of an earlier attempt, whose files so cannot pass for its own.
  ASSIGN_OR_RETURN(const auto claim, ShardClaim::Take(context.catalog, address.catalog_key,
                                                      {.least_epoch = epoch, .afresh = true}));
  ASSIGN_OR_RETURN(const auto snapshots,
                   SnapshotStore::Open(claim, {context.files, address.files_folder()}));
  if (origin != nullptr) snapshots->Adopt(origin->folder, origin->manifest);
  const auto refuse = [](absl::string_view) { return absl::InternalError("the shard is not new"); };
  ASSIGN_OR_RETURN(const auto journal,
                   Journal::Open(context.drives, address.journal_folder(), claim->epoch(), {},
                                 refuse, RegistrarOf(context.drives, claim)));
  ASSIGN_OR_RETURN(const uint64_t position, journal->Cut());
  RETURN_IF_ERROR(journal->Anchor());
  manifest.set_position(position);
  return snapshots->Commit(std::move(manifest), db, claim->enrolments());
}

Shard::Shard(const ShardContext& context, std::string name, std::shared_ptr<ShardClaim> claim,
             std::unique_ptr<SnapshotStore> snapshots, std::unique_ptr<LocalDb> db,
             const std::vector<RowStore::TableState>& tables)
    : context_(context),
      name_(std::move(name)),
      claim_(std::move(claim)),
      db_(std::move(db)),
      rows_(*db_, context.cache, tables),
      snapshot_db_version_(db_->version()),
      snapshots_(std::move(snapshots)) {
  writers_.Restore(snapshots_->newest().writers());
  report_.epoch = claim_->epoch();
  NoteNewestSnapshot();
}

absl::Status Shard::Replay(absl::string_view record, const Setting& setting) {
  const auto resolve =
      [&](uint32_t number,
          const std::string& definition) -> absl::StatusOr<std::shared_ptr<const Table>> {
    if (setting.is_dropped(number)) return nullptr;
    if (!definition.empty()) return Table::Parse(number, definition);
    if (auto table = rows_.state(number).table) return table;
    return absl::DataLossError(absl::StrFormat(
        "table number %d was never defined; restore the store from a backup", number));
  };
  ASSIGN_OR_RETURN(const Change change, DecodeChange(record, resolve));
  RETURN_IF_ERROR(context_.cache.MakeRoom());
  const absl::MutexLock lock(&change_mu_);
  ASSIGN_OR_RETURN(const RowStore::Prepared prepared, rows_.Prepare(change));
  Finish(change, prepared);
  return absl::OkStatus();
}

WriterSet::Verdict Shard::Judge(std::span<const RequestId> requests) const {
  const absl::ReaderMutexLock lock(&writers_mu_);
  for (const RequestId& request : requests) {
    const WriterSet::Verdict verdict = writers_.Judge(request);
    if (verdict != WriterSet::Verdict::kNew) return verdict;
  }
  return WriterSet::Verdict::kNew;
}

absl::StatusOr<int64_t> Shard::Apply(Change change) {
  RETURN_IF_ERROR(context_.cache.MakeRoom());
  const absl::MutexLock lock(&change_mu_);
  RETURN_IF_ERROR(CheckOpen());
  const WriterSet::Verdict verdict = Judge(change.requests);
  if (verdict == WriterSet::Verdict::kDuplicate) {
    if (change.requests.size() == 1) return 0;
    return absl::UnavailableError("a replica has left the round; send the step again");
  }
  if (verdict == WriterSet::Verdict::kForgotten) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the call's writer was forgotten in mid-call; use fewer than %d writers at a time",
        WriterSet::kCapacity));
  }
  if (const uint64_t bytes = journal_->state().bytes; bytes > context_.policy.journal_cap_bytes) {
    return absl::UnavailableError(absl::StrFormat(
        "the journal holds %s and must wait for a snapshot; see `embank status` if this lasts",
        HumanBytes(bytes)));
  }
  std::erase_if(change.parts, [&](const Change::Part& part) ABSL_SHARED_LOCKS_REQUIRED(change_mu_) {
    return dropped_tables_.contains(part.table->number());
  });

  // Training may have gone on since the caller looked, and a serving copy may have followed it.
  for (Change::Part& part : change.parts) {
    if (part.action != Change::Action::kStep)
      part.stamp = std::max(part.stamp, rows_.state(part.table->number()).facts.next_step());
  }

  ASSIGN_OR_RETURN(const RowStore::Prepared prepared, rows_.Prepare(change));
  const EncodedChange record(change, [&](const Table& table) {
    const std::shared_ptr<const Table> last = rows_.state(table.number()).table;
    return last == nullptr || (last.get() != &table && last->definition() != table.definition());
  });
  RETURN_IF_ERROR(journal_->Append(record.pieces()));
  return Finish(change, prepared);
}

int64_t Shard::Finish(const Change& change, const RowStore::Prepared& prepared) {
  const std::vector<TableFacts> added = rows_.Apply(change, prepared);
  {
    const absl::MutexLock lock(&writers_mu_);
    for (const RequestId& request : change.requests) writers_.Record(request);
  }
  int64_t evicted_rows = 0;
  for (size_t i = 0; i < added.size(); ++i) {
    const Change::Part& part = change.parts[i];
    if (part.action != Change::Action::kEvict) continue;
    evicted_rows -= added[i].rows;
    evicted_bytes_ += -added[i].entries(part.kind) * (sizeof(RowKey) + Row::kStoredHeaderBytes) +
                      -added[i].rows * part.table->floats_per_row() * sizeof(float);
    const absl::MutexLock lock(&report_mu_);
    if (evicted_bytes_ > report_.snapshot_bytes / 8) {
      evicted_bytes_ = 0;
      ++reclaims_due_;
    }
  }
  return evicted_rows;
}

absl::Status Shard::Settle() {
  const bool wait =
      context_.sync == SyncMode::kAlways || journal_->state().unsynced_age > kLongestUnsynced;
  return wait ? journal_->Sync() : absl::OkStatus();
}

absl::Status Shard::Sync() {
  RETURN_IF_ERROR(journal_->Sync());
  const absl::MutexLock lock(&change_mu_);
  if (!closed_) journal_->Mark();
  return absl::OkStatus();
}

absl::Status Shard::Read(const Table& table, const RowRead& read) {
  absl::Status outcome = rows_.Read(table, read);
  // Closing empties the cache, and what is read from then on passes for rows never written.
  RETURN_IF_ERROR(CheckOpen());
  return outcome;
}

absl::StatusOr<std::vector<RowStore::TableState>> Shard::tables() const {
  std::vector<RowStore::TableState> states = rows_.states();
  RETURN_IF_ERROR(CheckOpen());
  return states;
}

absl::StatusOr<ScannedRows> Shard::Scan(const Table& table, const RowScan& scan) {
  const absl::ReaderMutexLock lock(&flush_mu_);
  RETURN_IF_ERROR(CheckOpen());
  return rows_.Scan(table, scan);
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
  const absl::MutexLock lock(&flush_mu_);
  // Whoever held the lock has probably done the work.
  if (closed_ || unwritten_bytes() < unwritten / 2) return absl::OkStatus();
  db_->AwaitCompaction();
  RowStore::Frozen frozen;
  {
    const absl::MutexLock change_lock(&change_mu_);
    frozen = rows_.Freeze();
  }
  return NoteOutcome(rows_.WriteBack(std::move(frozen)));
}

absl::Status Shard::Snapshot() {
  const absl::MutexLock lock(&flush_mu_);
  return closed_ ? absl::OkStatus() : NoteOutcome(Store(TakeCut()));
}

// The analysis cannot follow locks that are taken in a loop.
absl::StatusOr<std::vector<Shard::Pinned>> Shard::SnapshotTogether(
    std::span<const std::shared_ptr<Shard>> shards, uint64_t turn, absl::FunctionRef<void()> cut,
    absl::FunctionRef<void()> stored) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  // Write-backs in progress end before the first cut, so that the cuts follow each other closely.
  for (const auto& shard : shards) shard->flush_mu_.Lock();
  std::vector<absl::StatusOr<Cut>> cuts;
  absl::Status outcome;
  for (const auto& shard : shards) outcome.Update(cuts.emplace_back(shard->TakeCut()).status());
  if (outcome.ok()) cut();

  std::vector<Pinned> all;
  for (size_t i = 0; i < shards.size(); ++i) {
    Shard& shard = *shards[i];
    const absl::Status status = shard.Store(std::move(cuts[i]));
    outcome.Update(
        Annotate(shard.closed_ ? status : shard.NoteOutcome(status), "shard " + shard.name_));
    if (outcome.ok()) {
      Pinned& pinned = all.emplace_back(shard.snapshots_->newest_name());
      shard.snapshots_->pinned().insert(pinned.manifest);
      shard.captured_[pinned.manifest] = turn;
      for (const auto& table : shard.snapshots_->newest().tables()) pinned.rows += table.rows();
      for (const auto& file : shard.snapshots_->newest().files()) pinned.bytes += file.bytes();
    }
    shard.flush_mu_.Unlock();
    if (outcome.ok()) stored();
  }
  RETURN_IF_ERROR(outcome);
  return all;
}

absl::Status Shard::Pin(std::set<std::string> manifests, uint64_t turn) {
  const absl::MutexLock lock(&flush_mu_);
  RETURN_IF_ERROR(CheckOpen());
  if (turn < pinned_turn_) return absl::OkStatus();
  pinned_turn_ = turn;
  std::erase_if(captured_, [&](const auto& item) { return item.second < turn; });
  for (const auto& [manifest, its_turn] : captured_) manifests.insert(manifest);
  snapshots_->pinned() = std::move(manifests);
  return snapshots_->CollectGarbage();
}

Shard::Holdings Shard::holdings() {
  const absl::MutexLock lock(&flush_mu_);
  Holdings holdings;
  if (closed_) return holdings;
  const SnapshotFolder& folder = snapshots_->folder();
  holdings.files[folder.PathOf(snapshots_->newest_name())] = 0;
  for (const auto& file : snapshots_->newest().files()) {
    holdings.files[folder.PathOf(file.stored_name())] = file.bytes();
  }
  for (const std::string& name : snapshots_->pinned()) holdings.pinned.insert(folder.PathOf(name));
  return holdings;
}

absl::Status Shard::Restock(const std::set<std::string>& paths) {
  const absl::MutexLock lock(&flush_mu_);
  return closed_ ? absl::OkStatus() : snapshots_->Restock(paths, *db_);
}

absl::StatusOr<Shard::Cut> Shard::TakeCut() {
  const absl::MutexLock change_lock(&change_mu_);
  const absl::ReaderMutexLock writers_lock(&writers_mu_);
  RETURN_IF_ERROR(CheckOpen());
  ASSIGN_OR_RETURN(const uint64_t position, journal_->Cut());
  Cut cut{.frozen = rows_.Freeze(), .enrolment = claim_->enrolments()};
  cut.manifest.set_position(position);
  cut.manifest.set_needs_reclaiming(reclaims_due_ > reclaims_done_);
  SaveTables(rows_.states(), cut.manifest);
  writers_.Save(*cut.manifest.mutable_writers());
  return cut;
}

absl::Status Shard::Tidy() {
  const absl::MutexLock lock(&flush_mu_);
  return closed_ || !std::exchange(untidy_, false) ? absl::OkStatus()
                                                   : NoteOutcome(RemoveReplaced());
}

absl::Status Shard::Store(absl::StatusOr<Cut> cut) {
  untidy_ = false;
  RETURN_IF_ERROR(Commit(std::move(cut)));
  return RemoveReplaced();
}

absl::Status Shard::Commit(absl::StatusOr<Cut> cut) {
  RETURN_IF_ERROR(cut.status());
  RETURN_IF_ERROR(rows_.WriteBack(std::move(cut->frozen)));
  RETURN_IF_ERROR(journal_->Anchor());
  const uint64_t db_version = db_->version();
  RETURN_IF_ERROR(snapshots_->Commit(std::move(cut->manifest), *db_, cut->enrolment));
  snapshot_db_version_ = db_version;
  NoteNewestSnapshot();
  const absl::MutexLock lock(&report_mu_);
  ++report_.snapshots;
  return absl::OkStatus();
}

absl::Status Shard::RemoveReplaced() {
  RETURN_IF_ERROR(journal_->Trim(snapshots_->newest().position()));
  return snapshots_->CollectGarbage();
}

double Shard::SnapshotUrgency(bool disk_low) const {
  const Journal::State journal = journal_->state();
  const bool compacted = db_->version() != snapshot_db_version_;
  const absl::MutexLock lock(&report_mu_);
  return context_.policy.Urgency(
      {.journal_bytes = journal.bytes,
       .unwritten_bytes = unwritten_bytes(),
       .age = absl::Now() - report_.snapshot_time,
       .changed = journal.position > report_.snapshot_position || compacted,
       .faulty = journal.broken || !report_.problem.ok(),
       .disk_low = disk_low});
}

void Shard::DropTable(uint32_t table) {
  const absl::MutexLock flush_lock(&flush_mu_);
  const absl::MutexLock change_lock(&change_mu_);
  dropped_tables_.insert(table);
  if (rows_.state(table).table != nullptr) ++reclaims_due_;
  rows_.Drop(table);
}

absl::Status Shard::Reclaim() {
  const uint64_t due = reclaims_due_;
  if (closed_ || due == reclaims_done_) return absl::OkStatus();
  // The first snapshot erases the rows, and the second lets go of the files that held them.
  RETURN_IF_ERROR(Snapshot());
  RETURN_IF_ERROR(db_->Compact());
  reclaims_done_ = due;
  return Snapshot();
}

void Shard::Close(absl::Status reason) {
  close_reason_ = std::move(reason);
  closed_ = true;
  const absl::MutexLock flush_lock(&flush_mu_);
  const absl::MutexLock change_lock(&change_mu_);
  for (const RowStore::TableState& state : rows_.states()) rows_.Drop(state.table->number());
  db_->Close();
  journal_->Close(close_reason_);
}

Shard::Report Shard::report() const {
  Report report;
  {
    const absl::MutexLock lock(&report_mu_);
    report = report_;
  }
  report.journal = journal_->state();
  report.cache = rows_.counters();
  report.problem.Update(report.journal.problem);
  for (const RowStore::TableState& state : rows_.states()) report.rows += state.facts.rows;
  return report;
}

void Shard::NoteNewestSnapshot() {
  const stored::SnapshotManifest& newest = snapshots_->newest();
  const absl::MutexLock lock(&report_mu_);
  report_.snapshot_position = newest.position();
  report_.snapshot_time = absl::Now();
  report_.snapshot_bytes = 0;
  stored_tables_.clear();
  for (const auto& file : newest.files()) {
    report_.snapshot_bytes += file.bytes();
    stored_tables_.insert(file.local_name());
  }
}

uint64_t Shard::unstored_bytes() const {
  if (db_->version() == snapshot_db_version_) return 0;
  const std::map<std::string, uint64_t> tables = db_->TableSizes();
  const absl::MutexLock lock(&report_mu_);
  uint64_t total = 0;
  for (const auto& [name, bytes] : tables) total += stored_tables_.contains(name) ? 0 : bytes;
  return total;
}

absl::Status Shard::NoteOutcome(const absl::Status& outcome) {
  const absl::MutexLock lock(&report_mu_);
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
