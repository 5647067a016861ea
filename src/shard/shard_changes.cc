// The part of Shard that puts changes into the journal, and applies them in its order.

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "src/shard/shard.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// An entry of the journal, with the change whose arrays it points to.
struct HeldEntry {
  HeldEntry(std::shared_ptr<const Change> held,
            absl::FunctionRef<bool(const Table&)> needs_definition, const Decisions& decisions)
      : change(std::move(held)), encoded(*change, needs_definition, decisions) {}

  const std::shared_ptr<const Change> change;
  const EncodedChange encoded;
};

}  // namespace

WriterSet::Verdict Shard::Classify(std::span<const RequestId> requests) const {
  const ReaderMutexLock lock(&writers_mu_);
  for (const RequestId& request : requests) {
    const WriterSet::Verdict verdict = writers_.Classify(request);
    if (verdict != WriterSet::Verdict::kNew) return verdict;
  }
  return WriterSet::Verdict::kNew;
}

absl::Status Shard::CheckRepeatable(const Change& change) const {
  if (change.requests.size() != 1)
    return absl::UnavailableError("a replica has left the round; send the step again");
  const RequestId request = change.requests.front();
  const ReaderMutexLock lock(&writers_mu_);
  if (!writers_.Contradicts(request, change.Digest())) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("writer %d has used the sequence number %d for other ids or gradients; "
                      "raise it for each new update%s",
                      request.writer, request.sequence,
                      change.transaction ? ". Do not send this one again, since the shards that "
                                           "had no part in the earlier one may apply theirs"
                                         : ""));
}

absl::Status Shard::CheckJournal() const {
  RETURN_IF_ERROR(journal_->CheckWritable());
  const uint64_t bytes = journal_->pinned_bytes();
  if (bytes <= context_.policy.journal_cap_bytes) return absl::OkStatus();
  return absl::UnavailableError(absl::StrFormat(
      "the journal holds %s and must wait for a snapshot; see `embank status` if this lasts",
      HumanBytes(bytes)));
}

absl::Status Shard::Preload(const Change& change) {
  RETURN_IF_ERROR(context_.cache.MakeRoom());
  const MutexLock lock(&change_mu_);
  RETURN_IF_ERROR(CheckOpen());
  return ExplainRead(rows_.Preload(change));
}

// Clang's thread safety analysis cannot follow locks that are taken in a loop.
absl::Status Shard::Accept(std::span<const std::shared_ptr<Staged>> changes)
    ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (changes.empty()) return absl::OkStatus();
  const Shard& first = *changes.front()->shard;
  const absl::Status room = first.CheckJournal();
  for (const auto& staged : changes) staged->shard->order_mu_.Lock();
  const absl::Cleanup unlock = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    for (const auto& staged : changes) staged->shard->order_mu_.Unlock();
  };
  std::vector<std::shared_ptr<Staged>> fresh;
  std::vector<SharedJournal::Entry> entries;
  for (const auto& staged : changes) {
    Shard& shard = *staged->shard;
    RETURN_IF_ERROR(shard.CheckOpen());
    if (shard.journal_ != first.journal_)
      return absl::UnavailableError("the server's session has ended; try again");
    staged->turn = shard.accepted_count_;
    const WriterSet::Verdict verdict = shard.Classify(staged->change.requests);
    if (verdict == WriterSet::Verdict::kForgotten) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "the call's writer was forgotten in mid-call; use fewer than %d writers at a time",
          WriterSet::kCapacity));
    }
    if (verdict == WriterSet::Verdict::kDuplicate) {
      RETURN_IF_ERROR(shard.CheckRepeatable(staged->change));
      continue;
    }
    fresh.push_back(staged);
    entries.push_back(shard.EntryFor({staged, &staged->change}));
  }
  if (fresh.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(room);
  RETURN_IF_ERROR(first.journal_->Append(entries));
  for (const auto& staged : fresh) {
    Shard& shard = *staged->shard;
    shard.unjournaled_commits_.clear();
    shard.NoteOrdered(staged->change, staged->digest);
    staged->turn = ++shard.accepted_count_;
    const MutexLock lock(&shard.accepted_mu_);
    shard.accepted_.push_back(staged);
  }
  return absl::OkStatus();
}

absl::Status Shard::ApplyAccepted(const Staged& staged) {
  // Preload has made room, and an accepted change cannot be refused.
  context_.cache.MakeRoom().IgnoreError();
  const MutexLock lock(&change_mu_);
  return ApplyUpTo(staged.turn);
}

absl::Status Shard::Apply(Change change) {
  const auto staged = std::make_shared<Staged>(this, std::move(change));
  RETURN_IF_ERROR(Preload(staged->change));
  RETURN_IF_ERROR(Accept({&staged, 1}));
  return ApplyAccepted(*staged);
}

SharedJournal::Entry Shard::EntryFor(std::shared_ptr<const Change> change,
                                     std::optional<TransactionId> refusal) const {
  const auto needs_definition = [&](const Table& table) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_mu_) {
    const auto last = ordered_tables_.find(table.number());
    return last == ordered_tables_.end() ||
           (last->second.get() != &table && last->second->definition() != table.definition());
  };
  auto held = std::make_shared<const HeldEntry>(
      std::move(change), needs_definition, Decisions{unjournaled_commits_, std::move(refusal)});
  return {stream_.get(), held->encoded.pieces(), std::move(held)};
}

absl::Status Shard::Append(std::shared_ptr<const Change> change,
                           std::optional<TransactionId> refusal) {
  RETURN_IF_ERROR(journal_->Append({{EntryFor(std::move(change), std::move(refusal))}}));
  unjournaled_commits_.clear();
  return absl::OkStatus();
}

void Shard::NoteOrdered(const Change& change, uint64_t digest) {
  for (const Change::Part& part : change.parts) {
    std::shared_ptr<const Table>& last = ordered_tables_[part.table->number()];
    if (last != part.table) last = part.table;
  }
  const MutexLock lock(&writers_mu_);
  for (const RequestId& request : change.requests) writers_.Record(request, digest);
}

absl::Status Shard::ApplyUpTo(uint64_t turn) {
  for (; applied_count_ < turn; ++applied_count_) {
    RETURN_IF_ERROR(CheckOpen());
    std::shared_ptr<Staged> next;
    {
      const MutexLock lock(&accepted_mu_);
      next = accepted_.front();
    }
    ASSIGN_OR_RETURN(next->evicted_rows, ApplyToRows(next->change));
    const MutexLock lock(&accepted_mu_);
    accepted_.pop_front();
  }
  return absl::OkStatus();
}

absl::Status Shard::ApplyInOrder(const Change& change) {
  RETURN_IF_ERROR(ApplyUpTo(accepted_count_));
  RETURN_IF_ERROR(ApplyToRows(change).status());
  NoteOrdered(change, change.Digest());
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Shard::ApplyToRows(const Change& change) {
  const auto is_dropped = [&](const Change::Part& part) ABSL_SHARED_LOCKS_REQUIRED(change_mu_) {
    return dropped_tables_.contains(part.table->number());
  };
  if (std::ranges::any_of(change.parts, is_dropped)) {
    Change rest = change;
    std::erase_if(rest.parts, is_dropped);
    return ApplyToRows(rest);
  }
  const absl::StatusOr<RowStore::Prepared> prepared = rows_.Prepare(change);
  RETURN_IF_ERROR(ExplainRead(prepared.status()));
  const std::vector<TableFacts> added = rows_.Apply(change, *prepared);
  int64_t evicted_rows = 0;
  for (size_t i = 0; i < added.size(); ++i) {
    const Change::Part& part = change.parts[i];
    if (part.action != Change::Action::kEvict) continue;
    evicted_rows -= added[i].rows;
    evicted_bytes_ += -added[i].entries(part.kind) * (sizeof(RowKey) + Row::kStoredHeaderBytes) +
                      -added[i].rows * part.table->packing().words() * sizeof(float);
    const MutexLock lock(&report_mu_);
    if (evicted_bytes_ > report_.snapshot_bytes / 8) {
      evicted_bytes_ = 0;
      ++reclaims_due_;
    }
  }
  return evicted_rows;
}

void Shard::CatchUp() {
  const MutexLock order_lock(&order_mu_);
  // While updates keep coming, their entries carry the commits.
  if (!std::exchange(has_recent_commits_, false)) JournalCommits();
  if (!change_mu_.TryLock()) return;
  // A failure is damage to the working copy, which shows in the report.
  if (db_->damage().ok()) ApplyUpTo(accepted_count_).IgnoreError();
  change_mu_.Unlock();
}

absl::Status Shard::MakeDurable() {
  {
    const MutexLock lock(&order_mu_);
    RETURN_IF_ERROR(CheckOpen());
    if (!unjournaled_commits_.empty()) RETURN_IF_ERROR(Append(std::make_shared<const Change>()));
  }
  if (!journal_->syncs_always()) RETURN_IF_ERROR(journal_->Sync());
  return AwaitDurable();
}

absl::Status Shard::Sync() {
  RETURN_IF_ERROR(CheckOpen());
  CatchUp();
  RETURN_IF_ERROR(journal_->Sync());
  journal_->NoteSyncedPosition();
  return absl::OkStatus();
}

}  // namespace embank
