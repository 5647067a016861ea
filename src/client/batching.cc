#include "src/client/batching.h"

#include <algorithm>

#include "src/table/limits.h"

namespace embank {
namespace {

// The room that is left in a message.
struct Room {
  size_t bytes = kPayloadBytesPerMessage;
  size_t ids = kMaxIdsPerMessage;
};

// Returns how many rows from `first` on fit, and takes their room.
size_t Take(const FeatureSize& feature, size_t first, Room& room) {
  if (feature.offsets.empty()) {
    const size_t count =
        std::min({feature.rows - first, room.bytes / feature.bytes_per_row, room.ids});
    room = {room.bytes - count * feature.bytes_per_row, room.ids - count};
    return count;
  }
  // An id travels with its weight, and its row counts towards the limit of pooled bytes.
  const size_t bytes_per_id =
      std::max(sizeof(int64_t) + sizeof(float),
               feature.bytes_per_row * kPayloadBytesPerMessage / kMaxPooledBytes + 1);
  size_t bag = first;
  for (; bag < feature.rows; ++bag) {
    const size_t ids = feature.offsets[bag + 1] - feature.offsets[bag];
    const size_t bytes = feature.bytes_per_row + ids * bytes_per_id;
    if (bytes > room.bytes || ids > room.ids) break;
    room = {room.bytes - bytes, room.ids - ids};
  }
  return bag - first;
}

}  // namespace

std::vector<std::vector<Piece>> PlanMessages(std::span<const FeatureSize> features) {
  std::vector<std::vector<Piece>> messages;
  Room room{0, 0};
  for (size_t index = 0; index < features.size(); ++index) {
    const FeatureSize& feature = features[index];
    size_t done = 0;
    do {
      size_t count = Take(feature, done, room);
      const auto is_stuck = [&] { return count == 0 && done < feature.rows; };
      if (is_stuck() || messages.empty() || messages.back().size() == kMaxFeaturesPerMessage) {
        messages.emplace_back();
        room = {};
        count = Take(feature, done, room);
      }
      if (is_stuck()) {
        count = 1;
        room = {0, 0};
      }
      messages.back().push_back({index, done, count});
      done += count;
    } while (done < feature.rows);
  }
  return messages;
}

}  // namespace embank
