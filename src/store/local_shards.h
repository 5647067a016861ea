// The shards of a namespace that are open on this server.

#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "src/store/change_gate.h"
#include "src/store/owner.h"
#include "src/store/rounds.h"
#include "storage/base/mutex.h"

namespace embank {

// The error, with the code Aborted, for a request whose writer a shard has forgotten.
absl::Status WriterHasExpired(RequestId request);

// Aborted: the shard may have forgotten the change's writer, so it cannot tell whether the change
// is a duplicate, and Shard::Apply would refuse it.
absl::Status CheckRemembered(const Shard& shard, const Change& change);

// Marks a shard's error as in doubt, because the call may take effect in this shard or in others.
// OK stays OK.
absl::Status InDoubt(const Shard& shard, const absl::Status& status);

// The error for calls on a shard that is closed while its working copy is rebuilt.
absl::Status BeingRebuilt(const Shard& shard);

class LocalShards final : public Owner {
 public:
  // The namespace has `count` shards, of which none is open here at first. `settle_pending` commits
  // or refuses all transactions that are pending here.
  LocalShards(uint32_t count, std::function<absl::Status()> settle_pending)
      : settle_pending_(std::move(settle_pending)), shards_(count), absences_(count) {}

  // Returns false if TakeAll has been called. The caller must then close the shard.
  bool Put(uint32_t index, std::shared_ptr<Shard> shard) ABSL_LOCKS_EXCLUDED(mu_);
  // Removes the shard and returns it, or null if it is not here. If `reason` is an error, later
  // calls for that index fail with it.
  std::shared_ptr<Shard> Take(uint32_t index, absl::Status reason = {}) ABSL_LOCKS_EXCLUDED(mu_);
  // Removes all shards, calls Shard::StopServing on each, and makes every later Put fail. The
  // caller must close the shards.
  std::vector<std::shared_ptr<Shard>> TakeAll(const absl::Status& reason) ABSL_LOCKS_EXCLUDED(mu_);

  absl::StatusOr<std::shared_ptr<Shard>> Get(uint32_t index) const ABSL_LOCKS_EXCLUDED(mu_);
  // The `reason` of the last Take or of TakeAll, such as why the shard could not be opened. OK if
  // the shard is open here, or no reason was given.
  absl::Status absence(uint32_t index) const ABSL_LOCKS_EXCLUDED(mu_);
  // The indexes of the shards that are open here.
  std::vector<uint32_t> indexes() const ABSL_LOCKS_EXCLUDED(mu_);
  // Null if it is not here.
  std::shared_ptr<Shard> at(uint32_t index) const ABSL_LOCKS_EXCLUDED(mu_);
  // The shards that are open here, in order of index.
  std::vector<std::shared_ptr<Shard>> all() const ABSL_LOCKS_EXCLUDED(mu_);

  // Apply, but it returns as soon as lookups see the changes, while they are being written.
  absl::Status ApplyWithoutWaiting(std::vector<Write> writes);

  absl::Status ReadRows(std::span<const Read> reads) override;
  absl::StatusOr<int64_t> Apply(std::vector<Write> writes) override;
  absl::StatusOr<Votes> Prepare(std::vector<Write> writes) override;
  absl::StatusOr<Votes> Commit(Shards shards, RequestId request) override;
  absl::StatusOr<Votes> Query(Shards shards, const TransactionId& id,
                              bool refuse_if_missing) override;
  absl::StatusOr<Votes> JoinRound(const ReplicaInfo& replica_info,
                                  std::vector<Write> writes) override;
  absl::StatusOr<ScannedRows> Scan(uint32_t shard, const Table& table, const RowScan& scan,
                                   StepFilter filter) override;
  absl::StatusOr<Sampler::Result> Sample(Shards shards, const Table& table,
                                         const Sampler::Settings& settings) override;
  absl::StatusOr<FactsByTable> Facts(Shards shards) override;
  absl::Status NoteSteps(const std::map<uint32_t, int64_t>& steps) override;
  absl::StatusOr<std::vector<ShardVersion>> Versions(Shards shards, const Table& table,
                                                     bool durable) override;
  absl::Status Sync(Shards shards) override;
  absl::Status Compact(Shards shards) override;
  absl::Status AwaitSnapshots(Shards shards) override;
  absl::StatusOr<uint64_t> Hold(Shards shards) override;
  absl::Status Release(uint64_t ticket) override;
  absl::StatusOr<std::vector<Shard::Pinned>> Capture(Shards shards, uint64_t ticket,
                                                     uint64_t pin_revision,
                                                     absl::FunctionRef<void()> cut,
                                                     absl::FunctionRef<void()> stored) override;

  // Commit for one of these shards.
  absl::StatusOr<Votes> CommitIn(Shard& shard, RequestId request);

 private:
  // Like Get, but waits a moment for a shard that has just been opened, until it knows the outcome
  // of its pending transactions.
  absl::StatusOr<std::shared_ptr<Shard>> GetCurrent(uint32_t index) const ABSL_LOCKS_EXCLUDED(mu_);
  absl::StatusOr<std::vector<std::shared_ptr<Shard>>> GetAll(Shards shards) const
      ABSL_LOCKS_EXCLUDED(mu_);

  // Applies the changes as one journal record, and with `wait` waits for that.
  absl::StatusOr<int64_t> ApplyTogether(std::vector<Write> writes, bool wait);

  const std::function<absl::Status()> settle_pending_;
  ChangeGate gate_;  // For all changes but commits and refusals.
  StepOrder steps_;
  Rounds rounds_{gate_, steps_};

  mutable Mutex mu_;
  std::vector<std::shared_ptr<Shard>> shards_ ABSL_GUARDED_BY(mu_);
  std::vector<absl::Status> absences_ ABSL_GUARDED_BY(mu_);
  absl::Status closed_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
