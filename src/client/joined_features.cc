#include "src/client/joined_features.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "src/client/requests.h"
#include "src/table/bags.h"
#include "src/table/encoding.h"
#include "storage/base/bytes.h"

namespace embank {
namespace {

// The gradients as the server will see them, after rounding to their encoding. If they need
// rounding, they are stored in `rounded`.
absl::StatusOr<std::span<const float>> AsSent(const Table& checker, const UpdateFeature& feature,
                                              std::vector<float>& rounded) {
  RETURN_IF_ERROR(CheckGradientEncoding(checker, feature.encoding));
  if (feature.encoding == v1::FLOAT32) return feature.gradients;
  rounded.resize(feature.gradients.size());
  Widen(feature.encoding, AsNumbers<uint16_t>(EncodeFloats(feature.encoding, feature.gradients)),
        rounded);
  return std::span<const float>(rounded);
}

}  // namespace

absl::Status JoinedFeatures::Add(const UpdateFeature& feature, std::optional<int64_t> step,
                                 std::span<const float> rates_by_tag) {
  RETURN_IF_ERROR(checker_->CheckStep(step));
  ASSIGN_OR_RETURN(const float rate, checker_->RateOf(feature.learning_rate, rates_by_tag));
  ASSIGN_OR_RETURN(const float first_rate, checker_->RateOf(learning_rate_, rates_by_tag));
  RETURN_IF_ERROR(checker_->CheckRate(rate, first_rate));
  std::vector<float> rounded;
  ASSIGN_OR_RETURN(const std::span<const float> gradients, AsSent(*checker_, feature, rounded));
  if (feature.bags) return AddBags(*feature.bags, feature.ids, gradients);

  RETURN_IF_ERROR(checker_->CheckRange(feature.ids));
  RETURN_IF_ERROR(checker_->CheckValues("the gradients", feature.ids, AsBytes(gradients)));
  encoding_ = ids_.empty() || encoding_ == feature.encoding ? feature.encoding : v1::FLOAT32;
  for (size_t i = 0; i < feature.ids.size(); ++i) {
    AddRow(feature.ids[i], &gradients[i * checker_->dim()], 1,
           feature.counts.empty() ? 1 : feature.counts[i]);
  }
  return absl::OkStatus();
}

absl::Status JoinedFeatures::AddBags(const BagsView& bags, std::span<const int64_t> ids,
                                     std::span<const float> gradients) {
  const size_t dim = checker_->dim();
  const auto wrong = std::ranges::find_if(gradients, [](float x) { return !std::isfinite(x); });
  if (wrong != gradients.end()) {
    const size_t index = wrong - gradients.begin();
    return checker_->Invalid(
        absl::StrFormat("the gradients hold %g for bag %d, column %d; send only finite values",
                        *wrong, index / dim, index % dim));
  }
  v1::Bags message;
  const std::string id_bytes = PutBags(bags, ids, {.rows = bags.offsets.size() - 1}, message);
  ASSIGN_OR_RETURN(const Bags checked, Bags::Check(*checker_, message, id_bytes));
  encoding_ = v1::FLOAT32;
  checked.ForEach(
      [&](size_t bag, int64_t id, float share) { AddRow(id, &gradients[bag * dim], share, 1); });
  return absl::OkStatus();
}

void JoinedFeatures::AddRow(int64_t id, const float* gradient, float share, uint32_t count) {
  const size_t dim = checker_->dim();
  const size_t place = checker_->rule().sum_duplicates
                           ? places_.try_emplace(id, ids_.size()).first->second
                           : ids_.size();
  if (place == ids_.size()) {
    ids_.push_back(id);
    counts_.push_back(count);
    gradients_.resize(gradients_.size() + dim, -0.0F);  // Adding to this changes no bit.
  } else {
    counts_[place] += std::min(count, std::numeric_limits<uint32_t>::max() - counts_[place]);
    encoding_ = v1::FLOAT32;
  }
  AddShare(share, gradient, dim, &gradients_[place * dim]);
}

UpdateFeature JoinedFeatures::RowsBetween(size_t first, size_t end) const {
  const size_t dim = checker_->dim();
  const std::span<const uint32_t> counts = std::span(counts_).subspan(first, end - first);
  const bool all_once = std::ranges::all_of(counts, [](uint32_t count) { return count == 1; });
  return {.table = table_,
          .ids = std::span(ids_).subspan(first, end - first),
          .gradients = std::span(gradients_).subspan(first * dim, (end - first) * dim),
          .learning_rate = learning_rate_,
          .encoding = encoding_,
          .counts = all_once ? std::span<const uint32_t>() : counts};
}

UpdateFeature JoinedFeatures::OverflowAt(size_t place) {
  const std::span<float> gradient =
      std::span(gradients_).subspan(place * checker_->dim(), checker_->dim());
  std::ranges::fill(gradient, std::numeric_limits<float>::max());
  // The occurrences of a skipped id count only towards its admission.
  const uint32_t occurrences = std::max(1U, std::min(counts_[place], checker_->admit_after()));
  const OverflowingBag& bag =
      overflows_.emplace_back(OverflowingBag{.ids = std::vector<int64_t>(occurrences, ids_[place]),
                                             .weights = std::vector<float>(occurrences, 2),
                                             .offsets = {0, occurrences}});
  return {
      .table = table_,
      .ids = bag.ids,
      .gradients = gradient,
      .learning_rate = learning_rate_,
      .bags = BagsView{.offsets = bag.offsets, .combiner = v1::Bags::SUM, .weights = bag.weights}};
}

void JoinedFeatures::Finish(std::vector<UpdateFeature>& features) {
  const size_t dim = checker_->dim();
  size_t first = 0;
  while (const auto wrong = FindNonFinite(std::span(gradients_).subspan(first * dim))) {
    const size_t place = first + *wrong / dim;
    if (place > first) features.push_back(RowsBetween(first, place));
    features.push_back(OverflowAt(place));
    first = place + 1;
  }
  if (first < ids_.size() || ids_.empty()) features.push_back(RowsBetween(first, ids_.size()));
}

}  // namespace embank
