#include "src/shard/recent_changes.h"

#include <algorithm>
#include <ranges>

namespace embank {
namespace {

constexpr uint64_t kBudgetBytesPerListedByte = 16;
constexpr uint64_t kBytesPerRun = 160;  // With its loan, and what the allocator adds.

// Sorts the ids without repeats. If there are more than `limit`, cuts them off and lowers `last`.
void KeepLowestIds(std::vector<int64_t>& ids, size_t limit, int64_t& last) {
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  if (ids.size() <= limit) return;
  ids.resize(limit);
  last = ids.back();
}

}  // namespace

uint64_t RecentChanges::Run::bytes() const {
  return kBytesPerRun + ids.capacity() * sizeof(int64_t);
}

void RecentChanges::Add(uint32_t table, uint64_t version, std::vector<int64_t> ids) {
  const auto run = std::make_shared<Run>(table, version, std::move(ids));
  run->memory = budget_.Charge(run->bytes());
  const uint64_t most_bytes = budget_.bytes_per_member() / kBudgetBytesPerListedByte;
  const MutexLock lock(&mu_);
  complete_after_.try_emplace(table, version - 1);
  if (run->ids.empty()) return;
  bytes_ += run->bytes();
  for (runs_.push_back(run); bytes_ > most_bytes; runs_.pop_front()) {
    bytes_ -= runs_.front()->bytes();
    complete_after_[runs_.front()->table] = runs_.front()->version;
  }
}

void RecentChanges::Drop(uint32_t table) {
  const MutexLock lock(&mu_);
  if (complete_after_.erase(table) == 0) return;
  for (const auto& run : runs_) bytes_ -= run->table == table ? run->bytes() : 0;
  std::erase_if(runs_, [&](const auto& run) { return run->table == table; });
}

std::optional<ScannedRows> RecentChanges::List(uint32_t table, const RowScan& scan) const {
  const uint64_t since = scan.changed_after.value_or(0);
  std::vector<std::shared_ptr<const Run>> runs;
  {
    const ReaderMutexLock lock(&mu_);
    const auto known = complete_after_.find(table);
    if (known == complete_after_.end() || since < known->second) return std::nullopt;
    for (const auto& run : std::views::reverse(runs_)) {
      if (run->table != table) continue;
      if (run->version <= since) break;
      runs.push_back(run);
    }
  }
  ScannedRows listed;
  std::vector<int64_t> ids;
  for (const auto& run : runs) {
    for (const int64_t id : run->ids) {
      if (id < scan.first || id > listed.last) continue;
      ids.push_back(id);
      if (ids.size() == 4 * scan.limit) KeepLowestIds(ids, scan.limit, listed.last);
    }
  }
  KeepLowestIds(ids, scan.limit, listed.last);
  for (const int64_t id : ids) listed.entries.push_back({id});
  return listed;
}

}  // namespace embank
