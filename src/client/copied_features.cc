#include "src/client/copied_features.h"

namespace embank {

std::vector<LookupFeature> CopiedFeatures::Copy(std::span<const LookupFeature> features) {
  std::vector<LookupFeature> copies;
  copies.reserve(features.size());
  for (const LookupFeature& feature : features) {
    copies.push_back({.table = Own(feature.table),
                      .ids = CopyArray(feature.ids),
                      .rows = feature.rows,
                      .default_value = CopyArray(feature.default_value),
                      .found = feature.found,
                      .encoding = feature.encoding,
                      .bags = CopyBags(feature.bags)});
  }
  return copies;
}

std::vector<UpdateFeature> CopiedFeatures::Copy(std::span<const UpdateFeature> features) {
  std::vector<UpdateFeature> copies;
  copies.reserve(features.size());
  for (const UpdateFeature& feature : features) {
    copies.push_back({.table = Own(feature.table),
                      .ids = CopyArray(feature.ids),
                      .gradients = CopyArray(feature.gradients),
                      .learning_rate = feature.learning_rate,
                      .encoding = feature.encoding,
                      .bags = CopyBags(feature.bags),
                      .counts = CopyArray(feature.counts)});
  }
  return copies;
}

std::optional<BagsView> CopiedFeatures::CopyBags(std::optional<BagsView> bags) {
  if (bags) {
    bags->offsets = CopyArray(bags->offsets);
    bags->weights = CopyArray(bags->weights);
  }
  return bags;
}

}  // namespace embank
