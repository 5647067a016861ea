#include "src/client/batching.h"

#include <algorithm>

#include "src/table/limits.h"

namespace embank {

std::vector<std::vector<Piece>> PlanMessages(std::span<const FeatureSize> features) {
  std::vector<std::vector<Piece>> messages;
  size_t bytes_left = 0;
  size_t ids_left = 0;
  for (size_t feature = 0; feature < features.size(); ++feature) {
    const auto [rows, bytes_per_row] = features[feature];
    size_t done = 0;
    do {
      if (bytes_left < bytes_per_row || ids_left == 0 ||
          messages.back().size() == kMaxFeaturesPerMessage) {
        messages.emplace_back();
        bytes_left = kPayloadBytesPerMessage;
        ids_left = kMaxIdsPerMessage;
      }
      const size_t count = std::min({rows - done, bytes_left / bytes_per_row, ids_left});
      messages.back().push_back({feature, done, count});
      bytes_left -= count * bytes_per_row;
      ids_left -= count;
      done += count;
    } while (done < rows);
  }
  return messages;
}

}  // namespace embank
