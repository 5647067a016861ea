// The shards of a namespace that this server has.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "src/cluster/owner.h"
#include "src/cluster/rounds.h"

namespace embank {

// Aborted: the shard cannot tell whether it has applied this change, and would refuse it.
absl::Status CheckRemembered(const Shard& shard, const Change& change);

// Adds to a shard's error that other shards may have taken their part of the call.
absl::Status PartlyApplied(const Shard& shard, const absl::Status& status);

class LocalShards final : public Owner {
 public:
  // Has none of the `count` shards at first.
  LocalShards(std::string namespace_name, uint32_t count)
      : namespace_name_(std::move(namespace_name)), shards_(count) {}

  // Puts a shard in, or with null takes it out. Returns the one that was there.
  std::shared_ptr<Shard> Exchange(uint32_t index, std::shared_ptr<Shard> shard)
      ABSL_LOCKS_EXCLUDED(mu_);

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
  absl::StatusOr<std::shared_ptr<Shard>> Get(uint32_t index) const;

  const std::string namespace_name_;
  Rounds rounds_;
  mutable absl::Mutex mu_;
  std::vector<std::shared_ptr<Shard>> shards_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
