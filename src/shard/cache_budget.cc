#include "src/shard/cache_budget.h"

#include <algorithm>
#include <functional>
#include <map>

#include "absl/strings/str_format.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using Member = CacheBudget::Member;
using Members = std::vector<std::shared_ptr<Member>>;

// When less than 1/N of the limit is clean, rows are written back before any are evicted. Sweeps
// would otherwise evict hot clean rows while cold dirty rows stay.
constexpr uint64_t kLeastCleanShare = 16;
// Background write-backs start when the cache is nearly full and less than 1/N of it is clean.
constexpr uint64_t kComfortableCleanShare = 4;
constexpr int kSweepsWithoutWaiting = 8;

uint64_t CleanBytes(const Members& members) {
  uint64_t bytes = 0;
  for (const auto& member : members) bytes += member->clean_bytes();
  return bytes;
}

// Writes back the member with the most unwritten bytes, or the next one if that fails. OutOfRange:
// no member has anything to write.
absl::Status WriteBackOne(const Members& members) {
  std::multimap<uint64_t, Member*, std::greater<>> dirty;
  for (const auto& member : members) {
    if (const uint64_t bytes = member->unwritten_bytes()) dirty.emplace(bytes, member.get());
  }
  absl::Status written = absl::OutOfRangeError("");
  for (const auto& [bytes, member] : dirty) {
    written = member->WriteBack();
    if (written.ok()) break;
  }
  return written;
}

}  // namespace

void CacheBudget::Add(const std::shared_ptr<Member>& member) {
  const MutexLock lock(&mu_);
  std::erase_if(members_, [](const auto& gone) { return gone.expired(); });
  members_.push_back(member);
  member_count_ = members_.size();
}

Members CacheBudget::members() const {
  const ReaderMutexLock lock(&mu_);
  Members alive;
  alive.reserve(members_.size());
  for (const auto& weak : members_) {
    if (auto member = weak.lock()) alive.push_back(std::move(member));
  }
  return alive;
}

void CacheBudget::SweepOnce(const Members& members, bool wait) {
  for (size_t i = 0; i < members.size() && full(); ++i) {
    members[next_swept_++ % members.size()]->Sweep(wait);
  }
}

absl::Status CacheBudget::MakeRoom() {
  absl::Status written;
  while (full()) {
    const Members all = members();
    const uint64_t clean = CleanBytes(all);
    if (clean < limit_bytes_ / kLeastCleanShare && written.ok()) {
      written = WriteBackOne(all);
    } else if (clean > 0) {
      SweepOnce(all, /*wait=*/true);
    } else {
      return absl::IsOutOfRange(written) ? absl::OkStatus() : written;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<CacheBudget::Loan> CacheBudget::Lend(uint64_t bytes) {
  const uint64_t lent = lent_bytes_ += bytes;
  Loan loan(this, [bytes](CacheBudget* budget) { budget->lent_bytes_ -= bytes; });
  if (lent > limit_bytes_ / 2) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "replicas that wait for their round would hold %s, and may hold %s; send smaller batches, "
        "or raise --memory",
        HumanBytes(lent), HumanBytes(limit_bytes_ / 2)));
  }
  RETURN_IF_ERROR(MakeRoom());
  return loan;
}

CacheBudget::Loan CacheBudget::Charge(uint64_t bytes) {
  charged_bytes_ += bytes;
  return {this, [bytes](CacheBudget* budget) { budget->charged_bytes_ -= bytes; }};
}

bool CacheBudget::TryMakeRoom() {
  for (int i = 0; i < kSweepsWithoutWaiting && full(); ++i) {
    const Members all = members();
    if (CleanBytes(all) < limit_bytes_ / kLeastCleanShare) break;
    SweepOnce(all, /*wait=*/false);
  }
  return !full();
}

bool CacheBudget::WriteBackAhead() {
  const Members all = members();
  // While the cache has free space there is no need: snapshots write rows back often enough.
  if (free_bytes() > limit_bytes_ / kLeastCleanShare ||
      CleanBytes(all) >= limit_bytes_ / kComfortableCleanShare) {
    return false;
  }
  return WriteBackOne(all).ok();
}

uint64_t CacheBudget::unwritten_bytes() const {
  uint64_t bytes = 0;
  for (const auto& member : members()) bytes += member->unwritten_bytes();
  return bytes;
}

}  // namespace embank
