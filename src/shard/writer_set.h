// What a shard remembers in order to apply each request once.

#pragma once

#include <cstdint>
#include <list>

#include "absl/container/flat_hash_map.h"
#include "src/shard/change.h"

namespace embank {
namespace stored {
class WriterState;
}  // namespace stored

// The last sequence number of the most recently active writers. Its state follows from the
// journal alone, so a replay rebuilds it exactly. Not thread-safe.
class WriterSet {
 public:
  static constexpr size_t kCapacity = 4096;

  enum class Verdict : uint8_t {
    kNew,
    kDuplicate,  // Already applied, or superseded by a later request of the same writer.
    kForgotten,  // The writer may have been dropped from the set, so this may be a duplicate.
  };

  Verdict Classify(RequestId request) const;

  // Whether this request is known to have been applied with another Change::Digest.
  bool Contradicts(RequestId request, uint64_t digest) const;

  // Notes that a request was applied. Digests are not saved, and zero stands for none.
  void Record(RequestId request, uint64_t digest = 0);

  void Save(stored::WriterState& state) const;
  void Restore(const stored::WriterState& state);

 private:
  struct Last : RequestId {
    uint64_t digest = 0;
  };

  std::list<Last> by_activity_;  // The longest idle first.
  absl::flat_hash_map<uint64_t, std::list<Last>::iterator> by_number_;
  uint64_t highest_forgotten_ = 0;
};

}  // namespace embank
