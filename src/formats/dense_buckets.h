// Tells the entries of a DenseHashTable from its free buckets. TensorFlow saves all buckets, but
// not the two keys that the job has chosen to mark those that are empty and those that were
// deleted.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace embank::formats {

// As the user has typed them.
struct BucketMarkers {
  std::optional<std::string> empty_key;
  std::optional<std::string> deleted_key;
};

struct DenseBuckets {
  std::vector<int64_t> keys;     // Their number is a power of two.
  std::vector<uint64_t> hashes;  // Of string keys. An integer is its own hash.
  std::vector<bool> zero;        // Whether all values are, as they are in an empty bucket.
  // The markers, as far as they are known.
  std::optional<int64_t> empty_key;
  std::optional<int64_t> deleted_key;
};

// The hash that decides a string's bucket.
uint64_t BucketHash(absl::string_view key);

// The buckets that TensorFlow's lookups would find, in order. The empty key is one that repeats
// with zeros, and the deleted key is one that lies where no search for it would arrive. Returns
// nothing if that does not settle the markers.
std::optional<std::vector<int64_t>> LiveBuckets(const DenseBuckets& buckets);

}  // namespace embank::formats
