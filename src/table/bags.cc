#include "src/table/bags.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "embank/v1/embank.pb.h"
#include "src/table/table.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank {
namespace {

absl::Status CheckOffsets(const Table& table, const std::string& bytes, size_t ids) {
  const std::span<const int64_t> offsets = AsNumbers<int64_t>(bytes);
  const auto refuse = [&](const std::string& fault) {
    return table.Invalid(absl::StrFormat(
        "the offsets %s; give one more than there are bags, rising from 0 to the %d ids", fault,
        ids));
  };
  if (offsets.empty()) return refuse("are missing");
  if (offsets.size_bytes() != bytes.size()) return refuse("are no whole number of int64 values");
  if (offsets.front() != 0) return refuse(absl::StrCat("start at ", offsets.front()));
  if (const auto fall = std::ranges::is_sorted_until(offsets); fall != offsets.end()) {
    return refuse(absl::StrFormat("fall from %d to %d in bag %d", *(fall - 1), *fall,
                                  fall - 1 - offsets.begin()));
  }
  if (std::cmp_not_equal(offsets.back(), ids))
    return refuse(absl::StrCat("end at ", offsets.back()));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Bags> Bags::Check(const Table& table, const v1::Bags& message,
                                 const std::string& id_bytes) {
  Bags bags;
  if (message.has_padding_id()) bags.padding_id_ = message.padding_id();
  ASSIGN_OR_RETURN(bags.ids_, table.CheckIds(id_bytes, bags.padding_id_));
  RETURN_IF_ERROR(CheckOffsets(table, message.offsets(), bags.ids_.size()));
  bags.offsets_ = AsNumbers<int64_t>(message.offsets());
  if (message.combiner() == v1::Bags::MEAN) {
    bags.combiner_ = Combiner::kMean;
  } else if (message.combiner() == v1::Bags::SQRTN) {
    bags.combiner_ = Combiner::kSqrtn;
  } else if (message.combiner() != v1::Bags::SUM) {
    return table.Invalid(
        absl::StrFormat("the combiner is %d; use SUM, MEAN or SQRTN", message.combiner()));
  }
  if (!message.weights().empty()) {
    RETURN_IF_ERROR(table.CheckValues("the weights", bags.ids_, message.weights(), Columns{0, 1}));
    bags.weights_ = AsNumbers<float>(message.weights());
  }
  return bags;
}

double Bags::Normalizer(size_t bag) const {
  if (combiner_ == Combiner::kSum) return 1;
  double sum = 0;
  for (int64_t i = offsets_[bag]; i < offsets_[bag + 1]; ++i) {
    const double weight = weights_.empty() ? 1 : weights_[i];
    if (ids_[i] != padding_id_) sum += combiner_ == Combiner::kMean ? weight : weight * weight;
  }
  return combiner_ == Combiner::kMean ? sum : std::sqrt(sum);
}

}  // namespace embank
