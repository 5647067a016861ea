// The shards of a namespace that this server has.

#pragma once

#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "src/store/owner.h"
#include "src/store/rounds.h"

namespace embank {

// Aborted: the shard cannot tell whether it has applied this change, and would refuse it.
absl::Status CheckRemembered(const Shard& shard, const Change& change);

// Adds to a shard's error that other shards may have taken their part of the call.
absl::Status PartlyApplied(const Shard& shard, const absl::Status& status);

class LocalShards final : public Owner {
 public:
  // Has none of the `count` shards at first.
  explicit LocalShards(uint32_t count) : shards_(count), absences_(count) {}

  // False: Close has been called, and the shard is left to the caller.
  bool Put(uint32_t index, std::shared_ptr<Shard> shard) ABSL_LOCKS_EXCLUDED(mu_);
  // Returns the shard, if it is here. Calls on it then fail with `reason`, if that is an error.
  std::shared_ptr<Shard> Take(uint32_t index, absl::Status reason = {}) ABSL_LOCKS_EXCLUDED(mu_);
  // Takes and closes them all, for good.
  void Close(const absl::Status& reason) ABSL_LOCKS_EXCLUDED(mu_);

  absl::StatusOr<std::shared_ptr<Shard>> Get(uint32_t index) const ABSL_LOCKS_EXCLUDED(mu_);
  // Why a shard could not be opened here; OK if it was, or has not been tried.
  absl::Status absence(uint32_t index) const ABSL_LOCKS_EXCLUDED(mu_);
  // The indexes of those that are here.
  std::vector<uint32_t> indexes() const ABSL_LOCKS_EXCLUDED(mu_);
  // Null if it is not here.
  std::shared_ptr<Shard> at(uint32_t index) const ABSL_LOCKS_EXCLUDED(mu_);
  // Those that are here, in order.
  std::vector<std::shared_ptr<Shard>> all() const ABSL_LOCKS_EXCLUDED(mu_);

  absl::Status ReadRows(std::span<const Read> reads) override;
  absl::StatusOr<int64_t> Apply(std::vector<Write> writes) override;
  absl::Status ApplyInRound(const Seat& seat, std::vector<Write> writes) override;
  absl::StatusOr<ScannedRows> Scan(uint32_t shard, const Table& table, const RowScan& scan,
                                   StepFilter filter) override;
  absl::StatusOr<Sampler::Result> Sample(Shards shards, const Table& table,
                                         const Sampler::Settings& settings) override;
  absl::StatusOr<FactsByTable> Facts(Shards shards) override;
  absl::Status Sync(Shards shards) override;
  absl::StatusOr<std::vector<Shard::Pinned>> Capture(Shards shards, uint64_t turn,
                                                     absl::FunctionRef<void()> cut,
                                                     absl::FunctionRef<void()> stored) override;

 private:
  Rounds rounds_;
  mutable absl::Mutex mu_;
  std::vector<std::shared_ptr<Shard>> shards_ ABSL_GUARDED_BY(mu_);
  std::vector<absl::Status> absences_ ABSL_GUARDED_BY(mu_);
  absl::Status closed_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
