#include "src/formats/dense_buckets.h"

#include <algorithm>
#include <map>
#include <set>

#include "storage/base/bytes.h"

namespace embank::formats {
namespace {

using Key = std::optional<int64_t>;

// Follows the search for the key of `bucket`, which starts at the key's hash and takes ever longer
// steps. Returns the first bucket for which `stops` holds, or else `bucket` itself.
template <typename Stops>
size_t SearchUntil(const DenseBuckets& buckets, size_t bucket, Stops stops) {
  const size_t mask = buckets.keys.size() - 1;
  size_t at = (buckets.hashes.empty() ? buckets.keys[bucket] : buckets.hashes[bucket]) & mask;
  for (size_t step = 1; at != bucket && !stops(buckets.keys[at]); ++step) at = (at + step) & mask;
  return at;
}

// A fifth of the buckets are always free, so a marker is in a tenth of them or more. An entry
// repeats only if it was written again after a deletion on its path, which is far rarer.
Key FrequentKey(const DenseBuckets& buckets, Key except) {
  std::vector<int64_t> keys = buckets.keys;
  if (except) std::erase(keys, *except);
  std::ranges::sort(keys);
  const size_t enough = std::max<size_t>(buckets.keys.size() / 10, 3);
  for (size_t i = 0; i + enough <= keys.size(); ++i) {
    if (keys[i] == keys[i + enough - 1]) return keys[i];
  }
  return std::nullopt;
}

// What the empty key may be, the likeliest first. nullopt stands for a table with no empty bucket.
std::vector<Key> EmptyKeyCandidates(const DenseBuckets& buckets) {
  if (buckets.empty_key) return {buckets.empty_key};
  std::map<int64_t, int64_t> counts;
  for (size_t i = 0; i < buckets.keys.size(); ++i) {
    if (buckets.zero[i] && buckets.keys[i] != buckets.deleted_key) ++counts[buckets.keys[i]];
  }
  for (size_t i = 0; i < buckets.keys.size(); ++i) {
    if (!buckets.zero[i]) counts.erase(buckets.keys[i]);
  }
  if (counts.empty()) return {std::nullopt};
  // In the smallest tables, one bucket is the free fifth.
  if (counts.size() == 1 && !FrequentKey(buckets, counts.begin()->first)) {
    return {counts.begin()->first};
  }
  std::vector<Key> candidates;
  while (candidates.size() < 2 && !counts.empty()) {
    const auto most = std::ranges::max_element(counts, {}, [](auto& pair) { return pair.second; });
    if (most->second < 2) break;
    candidates.emplace_back(most->first);
    counts.erase(most);
  }
  return candidates;
}

// Jobs choose markers that are unlikely to be ids.
bool LooksLikeMarker(int64_t key) {
  return key == -1 || key == -2 || key <= INT64_MIN + 1 || key >= INT64_MAX - 1;
}

// The markers, if `empty` is one and leaves at most one other key out of reach.
std::optional<std::set<int64_t>> MarkersWith(const DenseBuckets& buckets, Key empty) {
  Key deleted = buckets.deleted_key ? buckets.deleted_key : FrequentKey(buckets, empty);
  for (size_t i = 0; empty && i < buckets.keys.size(); ++i) {
    const int64_t key = buckets.keys[i];
    if (key == empty || key == deleted ||
        SearchUntil(buckets, i, [&](int64_t other) { return other == empty; }) == i) {
      continue;
    }
    if (deleted) return std::nullopt;
    deleted = key;
  }
  // In a small table, a deleted bucket may happen to lie where a search for its key would arrive.
  const auto may_be_deleted = [&](int64_t key) { return key != empty && LooksLikeMarker(key); };
  if (!deleted && std::ranges::any_of(buckets.keys, may_be_deleted)) return std::nullopt;
  std::set<int64_t> markers;
  for (const Key& marker : {empty, deleted}) {
    if (marker) markers.insert(*marker);
  }
  return markers;
}

}  // namespace

// MurmurHash64A with TensorFlow's seed.
uint64_t BucketHash(absl::string_view key) {
  constexpr uint64_t kFactor = 0xc6a4a7935bd1e995;
  const auto fold = [](uint64_t bits) { return bits ^ (bits >> 47); };
  uint64_t hash = 0xdecafcaffe ^ (key.size() * kFactor);
  for (; key.size() >= sizeof(uint64_t); key.remove_prefix(sizeof(uint64_t))) {
    hash = (hash ^ (fold(NumberAt<uint64_t>(key, 0) * kFactor) * kFactor)) * kFactor;
  }
  if (uint64_t tail = 0; !key.empty()) {
    std::memcpy(&tail, key.data(), key.size());
    hash = (hash ^ tail) * kFactor;
  }
  return fold(fold(hash) * kFactor);
}

std::optional<std::vector<int64_t>> LiveBuckets(const DenseBuckets& buckets) {
  for (const Key& empty : EmptyKeyCandidates(buckets)) {
    const std::optional<std::set<int64_t>> markers = MarkersWith(buckets, empty);
    if (!markers) continue;
    std::vector<int64_t> live;
    for (size_t i = 0; i < buckets.keys.size(); ++i) {
      const int64_t key = buckets.keys[i];
      if (!markers->contains(key) &&
          SearchUntil(buckets, i, [&](int64_t other) { return other == key; }) == i) {
        live.push_back(static_cast<int64_t>(i));
      }
    }
    return live;
  }
  return std::nullopt;
}

}  // namespace embank::formats
