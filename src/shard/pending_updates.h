// The changes that a shard has prepared and not applied yet, and the attempts that it has refused.

#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "src/shard/cache_budget.h"
#include "src/shard/change.h"
#include "storage/base/mutex.h"
#include "storage/rocksdb/local_db.h"

namespace embank {

namespace stored {
class PendingState;
}  // namespace stored

// A prepared change counts against the cache like a dirty row, and a write-back likewise moves it
// to RocksDB. So an update may be larger than the memory, and a snapshot has what is pending. The
// state follows from the journal alone, so a replay rebuilds it. No two pending transactions have a
// request in common.
//
// Thread-safe. But the caller must serialize the journaled changes, from the VoteOn or NextOf that
// they rely on, with each other and with Freeze and Save.
class PendingUpdates {
 public:
  struct Summary {
    TransactionId id;
    std::vector<uint32_t> shards;
    absl::Time last_news;  // When its latest change was prepared here.
    // It was pending when the shard was opened, and may have been applied and acknowledged before.
    bool is_recovered = false;
  };

  // The change of a fully prepared transaction that is to be applied next.
  struct Next {
    uint32_t message = 0;
    std::shared_ptr<const Change> change;
  };

  // The changes that a write-back has to store, by their keys. Null stands for a key to erase.
  using Frozen = std::map<int64_t, std::shared_ptr<const Change>>;

  // `saved` describes what `db` holds.
  PendingUpdates(const LocalDb& db, CacheBudget& budget, const stored::PendingState& saved);

  // The vote on a change that has a transaction, if the pending ones or a refusal decide it.
  // `missing` means that an earlier message is not here.
  std::optional<Votes> VoteOn(const Change& change) const ABSL_LOCKS_EXCLUDED(mu_);

  // The same for a whole transaction.
  std::optional<Votes> VoteOn(const TransactionId& id) const ABSL_LOCKS_EXCLUDED(mu_);

  // The same for a replica, which does not know the other requests of its round.
  std::optional<Votes> VoteOn(RequestId request, uint32_t attempt) const ABSL_LOCKS_EXCLUDED(mu_);

  // Whether this attempt at the update, or a later one, was refused.
  bool WasRefused(const TransactionId& id) const ABSL_LOCKS_EXCLUDED(mu_);

  // Adds a change on which VoteOn has no vote, and forgets earlier attempts at its update.
  void Add(std::shared_ptr<const Change> held) ABSL_LOCKS_EXCLUDED(mu_);

  // Remembers the refusal, and forgets the transaction if it is pending.
  void Refuse(const TransactionId& id) ABSL_LOCKS_EXCLUDED(mu_);

  // Whether a pending transaction has that request.
  bool Has(RequestId request) const ABSL_LOCKS_EXCLUDED(mu_);
  // How many ids the transaction with that request has here.
  size_t IdsOf(RequestId request) const ABSL_LOCKS_EXCLUDED(mu_);

  // nullopt unless a transaction with that request has all its messages here. It may read RocksDB.
  absl::StatusOr<std::optional<Next>> NextOf(RequestId request) const ABSL_LOCKS_EXCLUDED(mu_);

  // Forgets the change that NextOf has returned, and with the last one its transaction. Returns
  // whether any are left.
  bool NoteApplied(RequestId request) ABSL_LOCKS_EXCLUDED(mu_);

  // Sets Summary::is_recovered for all transactions, and clears it for one.
  void MarkAllRecovered() ABSL_LOCKS_EXCLUDED(mu_);
  void NoteUnacknowledged(const TransactionId& id) ABSL_LOCKS_EXCLUDED(mu_);
  bool has_recovered() const { return recovered_ > 0; }

  using Filter = absl::FunctionRef<bool(const TransactionId&)>;
  std::vector<Summary> List(Filter is_chosen) const ABSL_LOCKS_EXCLUDED(mu_);

  // A write-back calls Freeze, then Write, and if that has succeeded NoteWritten. RocksDB then
  // matches what Save gave at the time of the Freeze.
  Frozen Freeze() ABSL_LOCKS_EXCLUDED(mu_);
  static absl::Status Write(const Frozen& frozen, LocalDb::Batch& batch);
  void NoteWritten(const Frozen& frozen) ABSL_LOCKS_EXCLUDED(mu_);
  void Save(stored::PendingState& saved) const ABSL_LOCKS_EXCLUDED(mu_);

  // Frees the memory, for a shard that is closed.
  void Clear() ABSL_LOCKS_EXCLUDED(mu_);

  // Whether RocksDB has a change that is no longer in memory.
  bool has_unloaded_changes() const ABSL_LOCKS_EXCLUDED(mu_);

  uint64_t unwritten_bytes() const { return unwritten_bytes_; }

 private:
  // The change of one message.
  struct Held {
    int64_t key = 0;
    bool may_be_stored = false;
    std::shared_ptr<const Change> change;  // Null once only RocksDB has it.
    uint64_t bytes = 0;                    // Of `change`.
    CacheBudget::Loan memory;
  };

  struct Update : Summary {
    uint32_t prepared() const { return applied + held.size(); }

    uint32_t messages = 0;
    uint32_t applied = 0;
    size_t ids = 0;  // Of the changes that were added since the opening.
    std::deque<Held> held;
  };

  using Updates = std::list<Update>;

  struct Refusal {
    RequestId request;
    uint32_t attempt = 0;
  };

  bool WasRefused(RequestId request, uint32_t attempt) const ABSL_SHARED_LOCKS_REQUIRED(mu_);
  void Unload(Held& held) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Discard(Held& held) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  Updates::iterator Erase(Updates::iterator update) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const LocalDb& db_;
  CacheBudget& budget_;
  std::atomic<uint64_t> unwritten_bytes_ = 0;
  std::atomic<size_t> recovered_ = 0;

  mutable Mutex mu_;  // Never held across a disk access.
  Updates updates_ ABSL_GUARDED_BY(mu_);
  std::deque<Refusal> refusals_ ABSL_GUARDED_BY(mu_);
  std::set<int64_t> obsolete_keys_ ABSL_GUARDED_BY(mu_);  // RocksDB may still have these.
};

}  // namespace embank
