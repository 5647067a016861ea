// The part of Shard that takes snapshots, and keeps those that checkpoints name.

#include "embank/stored/shard.pb.h"
#include "src/shard/replay_cost.h"
#include "src/shard/shard.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr absl::Duration kLongestDeferral = absl::Seconds(10);

void SaveTables(const std::vector<RowStore::TableState>& tables,
                stored::SnapshotManifest& manifest) {
  for (const auto& [table, facts] : tables) {
    stored::TableState& saved = *manifest.add_tables();
    saved.set_table(table->number());
    saved.set_definition(table->definition());
    facts.Save(saved);
  }
}

}  // namespace

absl::Status Shard::Snapshot() {
  const MutexLock lock(&snapshot_mu_);
  const absl::Status stored = Store(TakeAndWriteCut());
  // Otherwise the journal would reach its cap, and stop the other shards too.
  if (const absl::Status loss = Loss();
      !stored.ok() && !loss.ok() &&
      journal_->StateOf(*stream_).pinned_bytes >= context_.policy.journal_cap_bytes / 2)
    journal_->Close(*stream_, loss);
  return closed_ ? absl::OkStatus() : NoteOutcome(stored);
}

absl::Status Shard::ReplaceInheritedJournal() {
  {
    // The snapshot that is in progress may do it.
    const MutexLock lock(&snapshot_mu_);
    if (!has_older_spans_) return absl::OkStatus();
  }
  return Snapshot();
}

void Shard::AwaitSnapshots() {
  const MutexLock snapshot_lock(&snapshot_mu_);
  const MutexLock flush_lock(&flush_mu_);
  const MutexLock report_lock(&report_mu_);
  snapshots_deferred_until_ = Now() + kLongestDeferral;
}

// Clang's thread safety analysis cannot follow locks that are taken in a loop.
absl::StatusOr<std::vector<Shard::Pinned>> Shard::SnapshotTogether(
    std::span<const std::shared_ptr<Shard>> shards, uint64_t pin_revision,
    absl::FunctionRef<void()> cut,
    absl::FunctionRef<void()> stored) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  for (const auto& shard : shards) RETURN_IF_ERROR(shard->CheckUndamaged());
  for (const auto& shard : shards) shard->snapshot_mu_.Lock();
  for (const auto& shard : shards) shard->flush_mu_.Lock();
  std::vector<absl::StatusOr<Cut>> cuts;
  absl::Status outcome;
  for (const auto& shard : shards) outcome.Update(cuts.emplace_back(shard->TakeCut()).status());
  if (outcome.ok()) cut();

  // Every flush_mu_ is released before the first upload begins. Otherwise the updates of tables
  // that are larger than the memory, which need write-backs, would stall until the last upload.
  for (size_t i = 0; i < shards.size(); ++i) {
    cuts[i] = shards[i]->WriteCut(std::move(cuts[i]));
    shards[i]->flush_mu_.Unlock();
  }

  std::vector<Pinned> all;
  for (size_t i = 0; i < shards.size(); ++i) {
    Shard& shard = *shards[i];
    const absl::Status status = shard.Store(std::move(cuts[i]));
    outcome.Update(
        Annotate(shard.closed_ ? status : shard.NoteOutcome(status), "shard " + shard.name_));
    if (outcome.ok()) {
      Pinned& pinned = all.emplace_back(shard.snapshots_->newest_name());
      shard.snapshots_->pinned().insert(pinned.manifest);
      shard.captured_[pinned.manifest] = pin_revision;
      for (const auto& table : shard.snapshots_->newest().tables()) pinned.rows += table.rows();
      pinned.bytes = FileBytesIn(shard.snapshots_->newest());
    }
    shard.snapshot_mu_.Unlock();
    if (outcome.ok()) stored();
  }
  RETURN_IF_ERROR(outcome);
  return all;
}

absl::Status Shard::Pin(std::set<std::string> manifests, uint64_t pin_revision) {
  const MutexLock lock(&snapshot_mu_);
  RETURN_IF_ERROR(CheckOpen());
  if (pin_revision < pin_revision_) return absl::OkStatus();
  pin_revision_ = pin_revision;
  std::erase_if(captured_, [&](const auto& item) { return item.second < pin_revision; });
  for (const auto& [manifest, captured_at] : captured_) manifests.insert(manifest);
  snapshots_->pinned() = std::move(manifests);
  return snapshots_->CollectGarbage();
}

Shard::StoredFiles Shard::stored_files() {
  const MutexLock lock(&snapshot_mu_);
  if (closed_) return {};
  return {folder_.PathOf(""), snapshots_->newest_name(), snapshots_->share_newest(),
          snapshots_->pinned()};
}

absl::StatusOr<Shard::Cut> Shard::TakeCut() {
  const MutexLock order_lock(&order_mu_);
  const MutexLock change_lock(&change_mu_);
  RETURN_IF_ERROR(CheckOpen());
  RETURN_IF_ERROR(ApplyUpTo(accepted_count_));
  JournalCommits();
  ASSIGN_OR_RETURN(SharedJournal::Cut journal, journal_->CutStream(*stream_));
  const auto manifest = std::make_shared<stored::SnapshotManifest>();
  manifest->set_position(journal.count.entries);
  journal_->SpanFrom(*stream_, journal).Save(*manifest->mutable_next());
  manifest->set_needs_reclaiming(reclaims_due_ > reclaims_done_);
  Cut cut{manifest, Freeze(), std::move(journal), activity()};
  SaveTables(rows_.states(), *manifest);
  pending_.Save(*manifest->mutable_pending());
  const ReaderMutexLock writers_lock(&writers_mu_);
  writers_.Save(*manifest->mutable_writers());
  return cut;
}

absl::StatusOr<Shard::Cut> Shard::WriteCut(absl::StatusOr<Cut> cut) {
  RETURN_IF_ERROR(cut.status());
  RETURN_IF_ERROR(WriteFrozen(std::move(cut->frozen)));
  cut->db_version = db_->version();
  ASSIGN_OR_RETURN(cut->files, db_->PinFiles());
  return cut;
}

absl::StatusOr<Shard::Cut> Shard::TakeAndWriteCut() {
  const MutexLock lock(&flush_mu_);
  rows_.CompleteDirtyRows();
  return WriteCut(TakeCut());
}

absl::StatusOr<LocalDb::Files> Shard::PinFiles() {
  const MutexLock lock(&flush_mu_);
  return db_->PinFiles();
}

absl::Status Shard::RemoveObsoleteFiles() {
  const MutexLock lock(&snapshot_mu_);
  if (closed_) return absl::OkStatus();
  if (std::exchange(has_obsolete_files_, false)) RETURN_IF_ERROR(NoteOutcome(RemoveReplaced()));
  // What a failure leaves is removed after the next opening.
  const auto left = context_.drives.List(format1_journal_folder_);
  if (left.ok() && !left->empty()) context_.files.Remove(format1_journal_folder_).IgnoreError();
  return absl::OkStatus();
}

absl::Status Shard::Store(absl::StatusOr<Cut> cut) {
  has_obsolete_files_ = false;
  RETURN_IF_ERROR(cut.status());
  ASSIGN_OR_RETURN(SnapshotStore::Draft draft, Upload(*cut));
  RETURN_IF_ERROR(ShardClaim::Commit({{snapshots_->BasisOf(draft)}}));
  NoteCommitted(*cut, std::move(draft));
  cut->files = {};
  return RemoveReplaced();
}

absl::StatusOr<SnapshotStore::Draft> Shard::Upload(const Cut& cut) {
  RETURN_IF_ERROR(CheckOpen());
  RETURN_IF_ERROR(journal_->Anchor(cut.journal));
  return snapshots_->Write(std::move(*cut.manifest), *db_, cut.files);
}

void Shard::NoteCommitted(const Cut& cut, SnapshotStore::Draft draft) {
  snapshots_->Adopt(std::move(draft));
  journal_->NoteCovered(*stream_, cut.journal);
  has_older_spans_ = false;
  snapshot_db_version_ = cut.db_version;
  NoteNewestSnapshot();
  const MutexLock lock(&report_mu_);
  ++report_.snapshots;
  covered_activity_ = cut.activity;
}

absl::Status Shard::RemoveReplaced() {
  RETURN_IF_ERROR(journal_->Trim());
  return snapshots_->CollectGarbage();
}

absl::Duration Shard::ReplayWork() const {
  const Activity now = activity();
  const MutexLock lock(&report_mu_);
  const Activity& covered = covered_activity_;
  absl::Duration loading =
      replay_cost::OfFetching(now.changed_rows - std::min(now.changed_rows, covered.changed_rows));
  // Making a row again costs as much as reading it from the snapshot.
  if (rows_.uncached_bytes() == 0) {
    loading = std::min(loading, replay_cost::OfScanning(
                                    std::max(report_.snapshot_bytes, rows_.unwritten_bytes())));
  }
  return loading + replay_cost::OfApplying(now.ids - std::min(now.ids, covered.ids));
}

double Shard::SnapshotUrgency(bool disk_low, double crowding) const {
  const absl::Duration work = crowding * ReplayWork();
  const SharedJournal::StreamState journal = journal_->StateOf(*stream_);
  const bool compacted = db_->version() != snapshot_db_version_;
  const MutexLock lock(&report_mu_);
  const bool faulty = journal.broken || !report_.problem.ok();
  // A checkpoint that keeps failing must not put off the snapshot that updates are waiting for.
  const bool can_wait =
      !faulty && !disk_low && journal.pinned_bytes < context_.policy.journal_cap_bytes / 2;
  if (can_wait && (Now() < snapshots_deferred_until_ || context_.pause.IsOn(Uptime()))) return 0;
  const double urgency = context_.policy.Urgency(
      {.journal_bytes = journal.bytes,
       .pinned_bytes = journal.pinned_bytes,
       .unwritten_bytes = unwritten_bytes(),
       .replay_time = work + replay_cost::OfReadingJournal(journal.pinned_bytes,
                                                           context_.drives.policy().is_remote),
       .age = Now() - report_.snapshot_time,
       .changed = journal.position > report_.snapshot_position || journal.is_behind || compacted,
       .faulty = faulty,
       .disk_low = disk_low});
  // Earlier journals take disk space that the cap does not count.
  return has_older_spans_ ? std::max(urgency, 1.0) : urgency;
}

void Shard::NoteNewestSnapshot() {
  const stored::SnapshotManifest& newest = snapshots_->newest();
  const MutexLock lock(&report_mu_);
  report_.snapshot_position = newest.position();
  report_.snapshot_time = Now();
  snapshots_deferred_until_ = absl::InfinitePast();
  report_.snapshot_bytes = FileBytesIn(newest);
  newest_ = {snapshots_->newest_name(), snapshots_->share_newest()};
}

Shard::Newest Shard::newest() const {
  const MutexLock lock(&report_mu_);
  return newest_;
}

uint64_t Shard::unstored_bytes() const {
  if (db_->version() == snapshot_db_version_) return 0;
  const std::set<std::string> stored = LocalNamesIn(*newest().manifest);
  uint64_t total = 0;
  for (const auto& [name, table] : db_->tables()) total += stored.contains(name) ? 0 : table.bytes;
  return total;
}

}  // namespace embank
