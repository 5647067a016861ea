// One opening's hold on a shard's entry in the catalog.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "storage/catalog/catalog.h"

namespace embank {

// A server of a cluster, during one of its sessions.
struct Tenant {
  std::string name;
  uint64_t session = 0;

  bool operator==(const Tenant&) const = default;
};

// How a shard is to be claimed. On a single server it takes nothing.
struct ClaimTerms {
  Tenant owner;
  Catalog::Transaction transaction;  // Committed with the claim.
  uint64_t least_epoch = 0;          // The new one is above it.
  bool afresh = false;               // Forgets the snapshot and the drives.
};

// Every write is a compare-and-swap. Aborted: a later epoch has begun. Thread-safe.
class ShardClaim {
 public:
  // Raises the epoch.
  static absl::StatusOr<std::shared_ptr<ShardClaim>> Take(Catalog& catalog, std::string key,
                                                          ClaimTerms terms);

  uint64_t epoch() const { return epoch_; }
  // These are as the claim found them.
  const std::string& found_snapshot() const { return found_snapshot_; }
  const std::vector<std::vector<uint64_t>>& found_drives() const { return found_drives_; }

  // Makes sure that the entry lists the drives of a segment that is about to start, so that the
  // next owner knows whom to fence and to ask.
  absl::Status Enrol(std::vector<uint64_t> drives) ABSL_LOCKS_EXCLUDED(mu_);
  // Counts the calls of Enrol.
  uint64_t enrolments() const ABSL_LOCKS_EXCLUDED(mu_);

  // Names the newest snapshot, which needs the journal only from that enrolment on.
  absl::Status Point(const std::string& snapshot, uint64_t enrolment) ABSL_LOCKS_EXCLUDED(mu_);

  // Makes another server the owner, or with no name, none.
  absl::Status HandTo(const Tenant& successor) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Contents {
    Tenant owner;
    std::string snapshot;
    std::map<std::vector<uint64_t>, uint64_t> drives;  // The last enrolment of each group.
  };

  ShardClaim(Catalog& catalog, std::string key) : catalog_(catalog), key_(std::move(key)) {}

  absl::Status Write(Contents contents, Catalog::Transaction transaction)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Write, for a claim that has been made.
  absl::Status Rewrite(const Contents& contents) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  Catalog& catalog_;
  const std::string key_;
  uint64_t epoch_ = 0;  // Set once, by Take, as are the next two.
  std::string found_snapshot_;
  std::vector<std::vector<uint64_t>> found_drives_;

  mutable absl::Mutex mu_;
  Contents contents_ ABSL_GUARDED_BY(mu_);
  uint64_t revision_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t enrolments_ ABSL_GUARDED_BY(mu_) = 0;
  bool in_doubt_ ABSL_GUARDED_BY(mu_) = false;  // The last write failed, and may have taken effect.
};

}  // namespace embank
