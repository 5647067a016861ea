#include "tests/simulator/model.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "src/table/partition.h"
#include "tests/simulator/scheduler.h"

namespace embank::sim {

int Model::Begin(int column, const Update& update) {
  const int number = ++begun_[column];
  for (const auto& [id, amount] : update) {
    std::vector<Change>& changes = changes_[id][column];
    changes.push_back({number, (changes.empty() ? 0 : changes.back().value) + amount});
  }
  return number;
}

int Model::ValueAfter(int64_t id, int column, int updates) const {
  const std::vector<Change>& changes = changes_[id][column];
  const auto next = std::ranges::upper_bound(changes, updates, {}, &Change::update);
  return next == changes.begin() ? 0 : std::prev(next)->value;
}

void Model::CheckLookup(const std::string& what, std::span<const int64_t> ids,
                        std::span<const float> rows, const Bounds& bounds) const {
  for (size_t i = 0; i < rows.size(); ++i) {
    const int64_t id = ids[i / kColumns];
    const int column = static_cast<int>(i % kColumns);
    const auto is_after = [&](int updates) {
      return static_cast<float>(ValueAfter(id, column, updates)) == rows[i];
    };
    int updates = bounds.least[column];
    while (updates <= bounds.most[column] && !is_after(updates)) ++updates;
    if (updates <= bounds.most[column]) continue;
    const int lowest = ValueAfter(id, column, bounds.least[column]);
    Fail(absl::StrFormat(
        "%s: an update of worker%d is %s: row %d has %g, and should have %d after the %d updates "
        "that were acknowledged, or up to %d after the %d that were sent",
        what, column, rows[i] < static_cast<float>(lowest) ? "missing" : "doubled or wrong", id,
        rows[i], lowest, bounds.least[column], ValueAfter(id, column, bounds.most[column]),
        bounds.most[column]));
  }
}

std::optional<int> Model::UpdatesIn(std::span<const float> rows, int column,
                                    const Bounds& bounds) const {
  for (int updates = bounds.least[column]; updates <= bounds.most[column]; ++updates) {
    int64_t id = 0;
    while (id < kRows &&
           rows[id * kColumns + column] == static_cast<float>(ValueAfter(id, column, updates)))
      ++id;
    if (id == kRows) return updates;
  }
  return std::nullopt;
}

bool Model::IsWhole(std::span<const float> rows, std::span<const int> columns,
                    const Bounds& bounds) const {
  return std::ranges::all_of(columns, [&](int column) {
    const std::optional<int> updates = UpdatesIn(rows, column, bounds);
    return updates && std::ranges::all_of(pairs_, [&](const auto& pair) {
             return pair.first != column || UpdatesIn(rows, pair.second, bounds) == updates;
           });
  });
}

void Model::CheckCheckpoint(const std::string& what, std::span<const float> rows,
                            const Bounds& bounds) const {
  std::array<int64_t, kRows> ids{};
  std::iota(ids.begin(), ids.end(), 0);
  CheckLookup(what, ids, rows, bounds);
  for (int column = 0; column < kColumns; ++column) {
    if (!IsWhole(rows, {&column, 1}, bounds))
      Fail(absl::StrFormat("%s: an update of worker%d is there in part", what, column));
  }
}

}  // namespace embank::sim
