// Notices two processes that send steps as the same replica.

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "src/store/owner.h"

namespace embank {

// A rank belongs to the process that has come last, since that may be a worker's restart. If the
// earlier one calls again, both are alive. Not thread-safe.
class RankClaims {
 public:
  // FailedPrecondition: another process has taken the rank over.
  absl::Status Claim(const ReplicaInfo& replica);

 private:
  // By job, count and index: the latest processes, and last the one that has the rank.
  std::map<std::tuple<std::string, int, int>, std::vector<uint64_t>> processes_;
};

}  // namespace embank
