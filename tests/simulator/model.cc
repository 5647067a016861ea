#include "tests/simulator/model.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/table/partition.h"
#include "tests/simulator/scheduler.h"

namespace embank::sim {

std::optional<int> Model::TakeColumn() {
  return has_free_column() ? std::optional(taken_columns_++) : std::nullopt;
}

int Model::Begin(int column, const Update& update) {
  const int number = ++begun_[column];
  for (const auto& [id, amount] : update) {
    std::vector<Change>& changes = changes_[id][column];
    changes.push_back({number, (changes.empty() ? 0 : changes.back().value) + amount});
  }
  return number;
}

std::pair<int, int> Model::Explain(const std::string& what, int64_t id, int column, float value,
                                   const Bounds& bounds) const {
  const std::vector<Change>& changes = changes_[id][column];
  const auto value_after = [&](int updates) {
    const auto next = std::ranges::upper_bound(changes, updates, {}, &Change::update);
    return next == changes.begin() ? 0 : std::prev(next)->value;
  };
  const auto next = std::ranges::upper_bound(changes, value, {}, &Change::value);
  const Change last = next == changes.begin() ? Change() : *std::prev(next);
  const int least = std::max(last.update, bounds.least[column]);
  const int most =
      std::min(next == changes.end() ? begun_[column] : next->update - 1, bounds.most[column]);
  if (static_cast<float>(last.value) == value && least <= most) return {least, most};
  const int lowest = value_after(bounds.least[column]);
  Fail(absl::StrFormat(
      "%s: an update of worker%d is %s: row %d has %g, and should have %d after the %d updates "
      "that were acknowledged, or up to %d after the %d that were sent",
      what, column, value < static_cast<float>(lowest) ? "missing" : "doubled or wrong", id, value,
      lowest, bounds.least[column], value_after(bounds.most[column]), bounds.most[column]));
}

void Model::CheckLookup(const std::string& what, std::span<const int64_t> ids,
                        std::span<const float> rows, const Bounds& bounds) const {
  for (size_t i = 0; i < ids.size(); ++i) {
    for (int column = 0; column < kColumns; ++column)
      Explain(what, ids[i], column, rows[i * kColumns + column], bounds);
  }
}

void Model::CheckCheckpoint(const std::string& what, std::span<const int64_t> ids,
                            std::span<const float> rows, const Bounds& bounds,
                            uint32_t shards) const {
  CheckLookup(what, ids, rows, bounds);
  std::vector<Bounds> by_shard(shards, bounds);
  for (size_t i = 0; i < ids.size(); ++i) {
    Bounds& narrowed = by_shard[ShardOf(ids[i], shards)];
    for (int column = 0; column < kColumns; ++column) {
      std::tie(narrowed.least[column], narrowed.most[column]) =
          Explain(what + ", going by the shard's other rows", ids[i], column,
                  rows[i * kColumns + column], narrowed);
    }
  }
}

}  // namespace embank::sim
