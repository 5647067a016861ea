// The part of Shard that prepares, commits and refuses transactions.

#include <algorithm>

#include "src/shard/shard.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// The change itself if there are no stamps.
std::shared_ptr<const Change> Restamped(std::shared_ptr<const Change> change,
                                        std::span<const int64_t> stamps) {
  if (stamps.empty()) return change;
  auto copy = std::make_shared<Change>(*change);
  copy->SetStamps(stamps);
  return copy;
}

}  // namespace

absl::StatusOr<Votes> Shard::PrepareUpdate(Change change) {
  RETURN_IF_ERROR(context_.cache.MakeRoom());
  const absl::Status room = CheckJournal();
  const MutexLock order_lock(&order_mu_);
  const MutexLock lock(&change_mu_);
  RETURN_IF_ERROR(CheckOpen());
  const std::optional<Votes> known = pending_.VoteOn(change);
  if (known && !known->missing) return *known;
  const TransactionId id{change.requests,
                         change.transaction.value_or(Change::Transaction()).attempt};
  // The next message of a pending transaction is taken without these checks.
  if (known || !pending_.VoteOn(id)) {
    const WriterSet::Verdict verdict = Classify(change.requests);
    if (verdict == WriterSet::Verdict::kDuplicate) {
      RETURN_IF_ERROR(CheckRepeatable(change));
      return Votes{.applied = true};
    }
    const bool forgotten = verdict == WriterSet::Verdict::kForgotten;
    if (known || forgotten || pending_.WasRefused(id)) {
      RETURN_IF_ERROR(Refuse(id));
      return Votes{.refused = true, .forgotten = forgotten};
    }
  }
  RETURN_IF_ERROR(room);
  RETURN_IF_ERROR(ExplainRead(rows_.Preload(change)));
  auto held = std::make_shared<const Change>(std::move(change));
  RETURN_IF_ERROR(Append(held));
  pending_.Add(std::move(held));
  ++prepared_count_;
  return Votes{.digest = id.digest()};
}

std::optional<Votes> Shard::VoteForReplica(RequestId request, uint32_t attempt) const {
  // In this order, because a commit records the request before its transaction is forgotten.
  if (const std::optional<Votes> votes = pending_.VoteOn(request, attempt)) return votes;
  if (Classify({&request, 1}) == WriterSet::Verdict::kDuplicate) return Votes{.applied = true};
  return std::nullopt;
}

bool Shard::AwaitPart(RequestId request, absl::Time deadline) {
  const MutexLock lock(&order_mu_);
  while (!pending_.Has(request) && Classify({&request, 1}) != WriterSet::Verdict::kDuplicate) {
    const auto has_news = [this, seen = prepared_count_]() ABSL_SHARED_LOCKS_REQUIRED(order_mu_) {
      return prepared_count_ != seen;
    };
    if (closed_ || !order_mu_.AwaitWithDeadline(absl::Condition(&has_news), deadline)) return false;
  }
  return true;
}

absl::Status Shard::ReadIncluding(const Table& table, const RowRead& read) {
  const RequestId request = read.including->request;
  // No commit comes between reading the rows and amending them.
  const MutexLock lock(&change_mu_);
  RETURN_IF_ERROR(CheckOpen());
  RETURN_IF_ERROR(rows_.Read(table, read));
  if (!pending_.Has(request)) {
    if (Classify({&request, 1}) != WriterSet::Verdict::kDuplicate)
      read.including->is_lacking = true;
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const auto next, pending_.NextOf(request));
  if (!next || next->change->transaction.value_or(Change::Transaction()).messages > 1) {
    read.including->is_lacking = true;
    return absl::OkStatus();
  }
  for (const Change::Part& part : next->change->parts) {
    if (part.table->number() == table.number())
      RETURN_IF_ERROR(rows_.Preview(*next->change, part, read));
  }
  return absl::OkStatus();
}

absl::StatusOr<Votes> Shard::CommitUpdate(RequestId request, Stamper stamps_of) {
  while (true) {
    RETURN_IF_ERROR(context_.cache.MakeRoom());
    const MutexLock order_lock(&order_mu_);
    const MutexLock lock(&change_mu_);
    RETURN_IF_ERROR(CheckOpen());
    const absl::StatusOr<std::optional<PendingUpdates::Next>> found = pending_.NextOf(request);
    RETURN_IF_ERROR(ExplainRead(found.status()));
    const std::optional<PendingUpdates::Next>& next = *found;
    if (!next) {
      const bool is_new = Classify({&request, 1}) == WriterSet::Verdict::kNew;
      return Votes{.applied = !is_new, .missing = is_new};
    }
    std::vector<int64_t> stamps = stamps_of(*next->change);
    if (stamps == next->change->stamps()) stamps.clear();
    RETURN_IF_ERROR(ApplyInOrder(*Restamped(next->change, stamps)));
    unjournaled_commits_.push_back({request, next->message, std::move(stamps)});
    has_recent_commits_ = true;
    if (!pending_.NoteApplied(request)) return Votes{.applied = true};
  }
}

absl::StatusOr<Votes> Shard::QueryUpdate(const TransactionId& id, bool refuse_if_missing) {
  const MutexLock order_lock(&order_mu_);
  const MutexLock lock(&change_mu_);
  RETURN_IF_ERROR(CheckOpen());
  const std::optional<Votes> known = pending_.VoteOn(id);
  if (known && !known->missing) return *known;
  const WriterSet::Verdict verdict = Classify({id.requests.data(), 1});
  if (!known && verdict == WriterSet::Verdict::kDuplicate) return Votes{.applied = true};
  if (refuse_if_missing) RETURN_IF_ERROR(Refuse(id));
  if (pending_.WasRefused(id)) return Votes{.refused = true};
  const bool forgotten = !known && verdict == WriterSet::Verdict::kForgotten;
  return Votes{.missing = !forgotten, .forgotten = forgotten};
}

absl::Status Shard::AbortUpdate(const TransactionId& id) {
  const MutexLock order_lock(&order_mu_);
  const MutexLock lock(&change_mu_);
  RETURN_IF_ERROR(CheckOpen());
  // Whether or not the record can be written, the update is known not to have been acknowledged.
  pending_.NoteUnacknowledged(id);
  const std::optional<Votes> known = pending_.VoteOn(id);
  return known && !known->applied ? Refuse(id) : absl::OkStatus();
}

absl::Status Shard::Refuse(const TransactionId& id) {
  if (pending_.WasRefused(id) && !pending_.VoteOn(id)) return absl::OkStatus();
  RETURN_IF_ERROR(Append(std::make_shared<const Change>(), id));
  pending_.Refuse(id);
  return absl::OkStatus();
}

void Shard::JournalCommits() {
  // A recovery without them asks the other shards.
  if (!closed_ && !unjournaled_commits_.empty())
    Append(std::make_shared<const Change>()).IgnoreError();
}

absl::Status Shard::ReplayDecisions(const Decisions& decisions) {
  for (const Decisions::Commit& commit : decisions.commits) {
    RETURN_IF_ERROR(context_.cache.MakeRoom());
    const MutexLock order_lock(&order_mu_);
    const MutexLock lock(&change_mu_);
    ASSIGN_OR_RETURN(const auto next, pending_.NextOf(commit.request));
    // The snapshot has the commit already if it could not be journaled before the cut.
    if (!next || next->message != commit.message) continue;
    RETURN_IF_ERROR(ApplyInOrder(*Restamped(next->change, commit.stamps)));
    pending_.NoteApplied(commit.request);
  }
  const MutexLock order_lock(&order_mu_);
  const MutexLock lock(&change_mu_);
  if (decisions.refusal) pending_.Refuse(*decisions.refusal);
  return absl::OkStatus();
}

}  // namespace embank
