// The part of Shard that creates shards, and opens them from their snapshots and the journals.

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "embank/stored/shard.pb.h"
#include "src/shard/early_replay.h"
#include "src/shard/journal_reading.h"
#include "src/shard/shard.h"
#include "storage/base/executor.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// Their work is mostly waiting for drives.
constexpr size_t kMostOpeningThreads = 16;
// A shard of a cluster that has more spans to replay takes a snapshot before it serves.
constexpr size_t kMostInheritedSpans = 2;

// Adds a remedy to a DataLoss from reading a shard's newest snapshot.
absl::Status WithRemedy(const absl::Status& outcome) {
  if (!absl::IsDataLoss(outcome)) return outcome;
  return absl::DataLossError(absl::StrCat(
      outcome.message(), "; bring back any drive that has it, or restore the store from a backup"));
}

}  // namespace

// Takes some shards through the steps of an opening. One that has failed skips the later steps.
class Shard::Opener {
 public:
  Opener(const ShardContext& context, std::span<const Opening> openings)
      : context_(context), is_all_or_none_(!context.drives.policy().is_shared) {
    for (const Opening& opening : openings) tasks_.push_back({&opening});
  }

  std::vector<absl::StatusOr<std::shared_ptr<Shard>>> Run() && {
    ForEach(&Opener::CheckOut);
    ForEach(&Opener::JoinJournal);
    ForEach(&Opener::ReplayFormat1);
    ReplaySpans();
    ForEach(&Opener::PrepareBasis);
    if (is_all_or_none_ && FirstFailure().ok()) {
      const absl::Status committed = Commit(tasks_);
      for (Task& task : tasks_) task.outcome = committed;
    }
    // A damaged working copy is the cause of whatever else has failed, and can be mended.
    for (Task& task : tasks_) {
      if (!task.outcome.ok() && task.shard) task.outcome = Abandon(task);
    }
    const absl::Status common = is_all_or_none_ ? FirstFailure() : absl::OkStatus();
    std::vector<absl::StatusOr<std::shared_ptr<Shard>>> shards;
    for (Task& task : tasks_) {
      task.snapshot.reset();
      if (!common.ok() && task.shard) task.shard->Close(common);
      const absl::Status outcome = common.ok() ? Named(task) : common;
      outcome.ok() ? shards.emplace_back(task.shard) : shards.emplace_back(outcome);
    }
    return shards;
  }

 private:
  struct Task {
    const Opening* opening = nullptr;
    absl::Status outcome;
    std::shared_ptr<Shard> shard;
    SharedJournal::Count count;
    std::vector<JournalSpan> spans;
    SpanProgress early_progress;  // In the first of them.
    // In a cluster: the spans that keep their entries, and the entries that are to be written
    // again.
    std::vector<JournalSpan> complete_spans;
    std::vector<std::string> last_entries;
    bool is_format1 = false;
    SharedJournal::Cut start;  // Of its stream.
    ShardClaim::Basis basis;
    // Set if the opening takes a snapshot.
    std::optional<std::pair<Cut, SnapshotStore::Draft>> snapshot;
  };

  static absl::Status Named(const Task& task) {
    absl::Status named = Annotate(task.outcome, "cannot open shard " + task.opening->address.name);
    task.outcome.ForEachPayload(std::bind_front(&absl::Status::SetPayload, &named));
    return named;
  }

  // One that calls for reopening comes only if there is no other kind.
  absl::Status FirstFailure() const {
    absl::Status first;
    for (const Task& task : tasks_) {
      if (!task.outcome.ok() && (first.ok() || CallsForReopening(first))) first = Named(task);
    }
    return first;
  }

  bool IsHopeless() const { return is_all_or_none_ && !FirstFailure().ok(); }

  void ForEach(absl::Status (Opener::*step)(Task&)) {
    if (IsHopeless()) return;
    ParallelFor(tasks_.size(), kMostOpeningThreads, [&](size_t i) {
      if (tasks_[i].outcome.ok()) tasks_[i].outcome = (this->*step)(tasks_[i]);
      return absl::OkStatus();
    }).IgnoreError();
  }

  absl::StatusOr<std::shared_ptr<Shard>> CreateFrom(const Newest& snapshot,
                                                    const SnapshotFolder& folder,
                                                    const Opening& opening) const {
    const ShardAddress& address = opening.address;
    RETURN_IF_ERROR(WithRemedy(folder.CheckOut(*snapshot.manifest, address.work_folder)));
    auto db = LocalDb::Open(address.work_folder, context_.blocks, LocalNamesIn(*snapshot.manifest),
                            &context_.pause);
    if (absl::IsDataLoss(db.status()))
      return WithRemedy(DiscardDamage(context_, address, snapshot, db.status()));
    RETURN_IF_ERROR(db.status());
    return Create(context_, address, *snapshot.manifest, *std::move(db), opening.namespace_info);
  }

  absl::Status CheckOut(Task& task) {
    const auto& [address, claim, namespace_info, early] = *task.opening;
    std::shared_ptr<Shard> shard;
    absl::Cleanup close_unowned = [&] {
      if (shard) shard->Close(absl::UnavailableError("its opening has failed"));
    };
    if (early != nullptr)
      std::tie(shard, task.early_progress) = early->Finish(claim->found_snapshot(), claim->spans());
    ASSIGN_OR_RETURN(auto journal, context_.journals.JournalOf(claim->session()));
    auto snapshots =
        SnapshotStore::Open(claim, {context_.files, address.files_folder(), &context_.damage});
    RETURN_IF_ERROR(WithRemedy(snapshots.status()));
    (*snapshots)->pinned() = namespace_info.pinned;
    const Newest snapshot{(*snapshots)->newest_name(), (*snapshots)->share_newest()};
    if (!shard) {
      ASSIGN_OR_RETURN(shard, CreateFrom(snapshot, (*snapshots)->folder(), *task.opening));
    }
    std::move(close_unowned).Cancel();
    if (task.early_progress.entries > 0) {
      LogInfo(absl::StrCat("shard ", address.name, " goes on from ", task.early_progress.entries,
                           " entries that were replayed early"));
    }
    shard->Own(claim, std::move(journal), *std::move(snapshots));
    task.shard = std::move(shard);
    task.count.entries = snapshot.manifest->position();
    // Before its first snapshot, a shard has acknowledged nothing at all.
    task.is_format1 = !snapshot.name.empty() && !snapshot.manifest->has_next();
    return absl::OkStatus();
  }

  absl::Status JoinJournal(Task& task) {
    Shard& shard = *task.shard;
    ASSIGN_OR_RETURN(task.start, shard.journal_->CutStream(*shard.stream_));
    // A journal is removed only after it is closed, and if no claim of its session is left by then.
    RETURN_IF_ERROR(shard.journal_->Confirm());
    task.spans = shard.claim_->spans();
    shard.journal_->EndSpans(task.spans);
    return absl::OkStatus();
  }

  absl::Status ReplayFormat1(Task& task) {
    if (!task.is_format1) return absl::OkStatus();
    return ReadJournalOfFormat1(context_.drives, task.shard->format1_journal_folder_,
                                *task.shard->claim_, task.count.entries, context_.accept_lost_tail,
                                [&](absl::string_view entry) {
                                  ++task.count.entries;
                                  task.count.bytes += entry.size();
                                  return task.shard->Replay(entry, task.opening->namespace_info);
                                });
  }

  // Leaves each task with those of its spans that have entries, and gives them their ends.
  void ReplaySpans() {
    size_t rounds = 0;
    for (const Task& task : tasks_) rounds = std::max(rounds, task.spans.size());
    for (; rounds > 0 && !IsHopeless(); --rounds) {
      std::vector<Task*> readers;
      std::vector<SpanReading> readings;
      for (Task& task : tasks_) {
        if (!task.outcome.ok() || task.spans.size() < rounds) continue;
        readers.push_back(&task);
        readings.push_back(task.shard->ReadingOf(task.spans[task.spans.size() - rounds],
                                                 task.opening->namespace_info));
        readings.back().progress = std::exchange(task.early_progress, {});
      }
      Shard::ReplaySpans(context_, readings, /*peeks=*/false);
      for (size_t i = 0; i < readers.size(); ++i) {
        readers[i]->outcome = readings[i].outcome;
        readers[i]->count.entries += readings[i].progress.entries;
        readers[i]->count.bytes += readings[i].progress.bytes;
        if (readings[i].progress.entries == 0) continue;
        JournalSpan& kept = readers[i]->basis.spans.emplace_back(readings[i].span);
        kept.last = readings[i].last;
        kept.syncs_always = true;  // Reading it has synced it.
        SplitOffLastRecord(readings[i], *readers[i]);
      }
    }
  }

  // A record is begun only once the one before it is whole on the disks, so only the last record of
  // a journal whose writer has died can lack pieces.
  static void SplitOffLastRecord(SpanReading& reading, Task& task) {
    JournalSpan span = reading.span;
    SpanProgress& progress = reading.progress;
    const bool may_lack_pieces = !span.last && progress.newest_position == reading.last;
    span.last = may_lack_pieces ? progress.previous_position : progress.newest_position;
    if (span.last != 0) task.complete_spans.push_back(span);
    if (may_lack_pieces) task.last_entries = std::move(progress.newest_entries);
  }

  // Whether a shard of a cluster can serve from its former owners' journals. That takes journals
  // which sync each record, and of which only the last has no known end.
  bool MayInherit(const Task& task) const {
    const std::vector<JournalSpan>& spans = task.spans;
    return !is_all_or_none_ && !task.is_format1 && task.shard->journal_->syncs_always() &&
           !spans.empty() && spans.size() <= kMostInheritedSpans &&
           std::ranges::all_of(spans, &JournalSpan::syncs_always) &&
           std::all_of(spans.begin(), spans.end() - 1,
                       [](const JournalSpan& span) { return span.last.has_value(); });
  }

  // Commits a manifest with the files of the snapshot that was found, and with where each span
  // ends. That makes those ends final, and writes no rows.
  static absl::Status Inherit(Shard& shard, Task& task)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.snapshot_mu_) {
    ServerJournal& journal = *shard.journal_;
    SharedJournal::Count count = task.count;
    count.entries -= task.last_entries.size();
    for (const std::string& entry : task.last_entries) count.bytes -= entry.size();
    journal.Inherit(*shard.stream_, count);
    for (std::string& entry : task.last_entries) {
      const auto held = std::make_shared<const std::string>(std::move(entry));
      RETURN_IF_ERROR(journal.Append({{{shard.stream_.get(), {{*held}}, held}}}));
    }
    RETURN_IF_ERROR(journal.Await(*shard.stream_));
    RETURN_IF_ERROR(journal.Anchor(task.start));
    ASSIGN_OR_RETURN(SnapshotStore::Draft draft,
                     shard.snapshots_->Continue(task.complete_spans,
                                                journal.SpanFrom(*shard.stream_, task.start)));
    RETURN_IF_ERROR(ShardClaim::Commit({{shard.snapshots_->BasisOf(draft)}}));
    shard.snapshots_->Adopt(std::move(draft));
    journal.NoteCovered(*shard.stream_, task.start);
    shard.has_older_spans_ = !task.complete_spans.empty();
    shard.has_obsolete_files_ = true;
    shard.NoteNewestSnapshot();
    return absl::OkStatus();
  }

  absl::Status PrepareBasis(Task& task) {
    Shard& shard = *task.shard;
    shard.pending_.MarkAllRecovered();
    const MutexLock lock(&shard.snapshot_mu_);
    if (MayInherit(task)) return Inherit(shard, task);
    shard.journal_->Inherit(*shard.stream_, task.count);
    // On several drives any other opening takes a snapshot. That makes the end of the replayed
    // journal final, and restores full redundancy to records that may have lost pieces.
    if (context_.drives.policy().has_atomic_segments && shard.snapshots_->has_snapshot() &&
        !task.is_format1) {
      shard.has_older_spans_ = !task.basis.spans.empty();
      task.basis.claim = shard.claim_.get();
      task.basis.snapshot = shard.snapshots_->newest_name();
      task.basis.spans.push_back(shard.journal_->SpanFrom(*shard.stream_, task.start));
      return shard.journal_->Anchor(task.start);
    }
    ASSIGN_OR_RETURN(Cut cut, shard.TakeAndWriteCut());
    ASSIGN_OR_RETURN(SnapshotStore::Draft draft, shard.Upload(cut));
    task.basis = shard.snapshots_->BasisOf(draft);
    if (is_all_or_none_) {
      task.snapshot.emplace(std::move(cut), std::move(draft));
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(ShardClaim::Commit({&task.basis, 1}));
    shard.NoteCommitted(cut, std::move(draft));
    shard.has_obsolete_files_ = true;
    return absl::OkStatus();
  }

  static absl::Status Commit(std::span<Task> tasks) {
    std::vector<ShardClaim::Basis> bases;
    bases.reserve(tasks.size());
    for (const Task& task : tasks) bases.push_back(task.basis);
    if (!bases.empty()) RETURN_IF_ERROR(ShardClaim::Commit(bases));
    for (Task& task : tasks) {
      Shard& shard = *task.shard;
      const MutexLock lock(&shard.snapshot_mu_);
      if (task.snapshot) {
        shard.NoteCommitted(task.snapshot->first, std::move(task.snapshot->second));
        shard.has_obsolete_files_ = true;
        task.snapshot.reset();
      } else {
        shard.journal_->NoteCovered(*shard.stream_, task.start);
      }
    }
    return absl::OkStatus();
  }

  // Closes a shard whose opening has failed, and returns the error to report.
  absl::Status Abandon(Task& task) const {
    task.snapshot.reset();
    const std::shared_ptr<Shard> shard = std::exchange(task.shard, nullptr);
    shard->Close(task.outcome);
    const absl::Status damage = shard->db_->damage();
    if (damage.ok()) return task.outcome;
    return WithRemedy(DiscardDamage(context_, task.opening->address, shard->newest(), damage));
  }

  const ShardContext& context_;
  const bool is_all_or_none_;
  std::vector<Task> tasks_;
};

std::vector<absl::StatusOr<std::shared_ptr<Shard>>> Shard::Open(const ShardContext& context,
                                                                std::span<const Opening> openings) {
  return Opener(context, openings).Run();
}

absl::StatusOr<std::string> Shard::CreateFromDb(const ShardContext& context,
                                                const ShardAddress& address,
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
  manifest.mutable_next()->Clear();
  manifest.clear_inherited();
  for (stored::TableState& table : *manifest.mutable_tables()) {
    table.set_restored_version(table.version());
    table.clear_merger();  // It may be a writer of another store.
  }
  ASSIGN_OR_RETURN(const LocalDb::Files files, db.PinFiles());
  RETURN_IF_ERROR(snapshots->Commit(std::move(manifest), db, files));
  return snapshots->newest_name();
}

}  // namespace embank
