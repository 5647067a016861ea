#include "bench/witness.h"

#include <algorithm>

#include "storage/status.h"

namespace embank::bench {
namespace {

constexpr int64_t kCheckedEvery = 1009;

}  // namespace

Witness::Witness(const Table& table) : table_(table) {
  for (int64_t id = 0; id < table.vocabulary_size(); id += kCheckedEvery) {
    table.Initialize(id, rows_[id] = std::vector<float>(table.floats_per_row()));
  }
}

void Witness::Train(std::span<const int64_t> ids, std::span<const float> gradients, size_t bag) {
  Stepper stepper(table_.rule(), table_.dim(), table_.rule().learning_rate);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] % kCheckedEvery != 0) continue;
    std::vector<float>& row = rows_.at(ids[i]);
    std::ranges::copy(stepper.Step(&gradients[i / bag * table_.dim()], row.data()), row.begin());
  }
}

absl::Status Witness::Check(std::span<const int64_t> ids, std::span<const float> rows) const {
  const size_t dim = table_.dim();
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] % kCheckedEvery != 0) continue;
    if (!std::ranges::equal(rows.subspan(i * dim, dim), std::span(rows_.at(ids[i])).first(dim))) {
      return absl::InternalError(absl::StrCat("the row of id ", ids[i], " is wrong"));
    }
  }
  return absl::OkStatus();
}

absl::Status Witness::CheckAll(Contender& contender) const {
  std::vector<int64_t> ids;
  ids.reserve(rows_.size());
  for (const auto& [id, row] : rows_) ids.push_back(id);
  std::vector<float> rows(ids.size() * table_.dim());
  RETURN_IF_ERROR(contender.Lookup(ids, rows));
  return Check(ids, rows);
}

}  // namespace embank::bench
