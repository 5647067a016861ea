#include "src/store/rank_claims.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/table/limits.h"

namespace embank {
namespace {

constexpr size_t kMostRanks = size_t{4} * kMaxReplicas;
constexpr size_t kMostProcessesPerRank = 8;

}  // namespace

absl::Status RankClaims::Claim(const ReplicaInfo& replica) {
  if (replica.process == 0 || replica.count == 1) return absl::OkStatus();
  if (processes_.size() > kMostRanks) processes_.clear();
  std::vector<uint64_t>& latest = processes_[{replica.job, replica.count, replica.index}];
  if (!latest.empty() && latest.back() == replica.process) return absl::OkStatus();
  if (std::ranges::count(latest, replica.process) > 0) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "another process has since sent steps as replica %d of %d; give each worker a number of "
        "its own, and each job a name of its own",
        replica.index, replica.count));
  }
  latest.push_back(replica.process);
  if (latest.size() > kMostProcessesPerRank) latest.erase(latest.begin());
  return absl::OkStatus();
}

}  // namespace embank
