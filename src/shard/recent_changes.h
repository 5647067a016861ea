// The ids that a shard's latest changes have touched, so that listing them need not read a table.

#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "src/shard/cache_budget.h"
#include "src/shard/row_access.h"
#include "storage/base/mutex.h"

namespace embank {

// It is only in memory. The oldest changes give way once the shard has used its share of a
// sixteenth of the budget. Thread-safe.
class RecentChanges {
 public:
  explicit RecentChanges(CacheBudget& budget) : budget_(budget) {}

  // Notes the change that has brought a table to `version`. Once called for a table, it must be
  // called for each of its later versions, in order.
  void Add(uint32_t table, uint64_t version, std::vector<int64_t> ids) ABSL_LOCKS_EXCLUDED(mu_);

  void Drop(uint32_t table) ABSL_LOCKS_EXCLUDED(mu_);

  // Answers a scan that has `changed_after`. nullopt: it does not go back so far.
  std::optional<ScannedRows> List(uint32_t table, const RowScan& scan) const
      ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Run {
    uint32_t table = 0;
    uint64_t version = 0;
    std::vector<int64_t> ids;
    CacheBudget::Loan memory;

    uint64_t bytes() const;
  };

  CacheBudget& budget_;
  mutable Mutex mu_;
  std::deque<std::shared_ptr<const Run>> runs_ ABSL_GUARDED_BY(mu_);
  uint64_t bytes_ ABSL_GUARDED_BY(mu_) = 0;
  // For each table, the version after which `runs_` has all its changes.
  std::map<uint32_t, uint64_t> complete_after_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
