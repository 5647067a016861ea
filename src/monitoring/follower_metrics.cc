#include "src/monitoring/follower_metrics.h"

#include <algorithm>

#include "src/monitoring/scrape.h"

namespace embank {

void FollowerMetrics::NotePass(absl::Time start, const std::map<std::string, Progress>& tables) {
  const MutexLock lock(&mu_);
  std::erase_if(tables_, [&](const auto& item) { return !tables.contains(item.first); });
  for (const auto& [name, progress] : tables) {
    Totals& totals = tables_.try_emplace(name, listed_at_).first->second;
    if (progress.is_complete) totals.equal_at = start;
    totals.rows += progress.rows;
    totals.fresh_starts += progress.has_started_again ? 1 : 0;
  }
  listed_at_ = start;
}

std::string FollowerMetrics::Render() const {
  Scrape scrape;
  const MutexLock lock(&mu_);
  absl::Time oldest = listed_at_;
  for (const auto& [name, totals] : tables_) {
    oldest = std::min(oldest, totals.equal_at);
    scrape.Counter("embank_follow_rows_total", "Rows that were copied or evicted.",
                   {{"table", name}}, totals.rows);
    scrape.Counter("embank_follow_full_copies_total", "Times that the whole table was copied.",
                   {{"table", name}}, totals.fresh_starts);
  }
  scrape.Gauge("embank_follow_lag_seconds", "The copies have all changes that are older than this.",
               {}, absl::ToDoubleSeconds(Now() - oldest));
  return scrape.Text();
}

}  // namespace embank
