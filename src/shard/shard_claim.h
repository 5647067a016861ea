// The right to write a shard's entry in the catalog, which lasts for one epoch.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "storage/base/mutex.h"
#include "storage/catalog/catalog.h"

namespace embank {

// A server of a cluster, during one of its sessions.
struct OwnerId {
  std::string name;
  uint64_t session = 0;

  bool operator==(const OwnerId&) const = default;
};

// Options for ShardClaim::Take. A single server leaves `owner` empty.
struct ClaimTerms {
  OwnerId owner;
  Catalog::Transaction transaction;  // Committed with the claim.
  uint64_t least_epoch = 0;          // The new epoch is higher than this.
  bool afresh = false;               // Discards the entry's snapshot and journal drives.
};

// Every write is a compare-and-swap. Aborted: a later epoch has begun. Thread-safe.
class ShardClaim {
 public:
  // Claims the shard by raising its epoch, which invalidates all earlier claims.
  static absl::StatusOr<std::shared_ptr<ShardClaim>> Take(Catalog& catalog, std::string key,
                                                          ClaimTerms terms);

  uint64_t epoch() const { return epoch_; }
  // The snapshot and the journal's drives that the entry listed when the claim was taken.
  const std::string& found_snapshot() const { return found_snapshot_; }
  const std::vector<std::vector<uint64_t>>& found_drives() const { return found_drives_; }

  // Makes sure that the entry lists the drives of a journal segment that is about to start, so that
  // the next owner knows which drives to fence and to read.
  absl::Status RegisterDrives(std::vector<uint64_t> drives) ABSL_LOCKS_EXCLUDED(mu_);
  // The number of calls of RegisterDrives so far, which identifies the latest registration.
  uint64_t registrations() const ABSL_LOCKS_EXCLUDED(mu_);

  // Makes `snapshot` the newest snapshot. `registration` is the value that registrations() had at
  // the snapshot's cut. Groups of drives that were last registered before that hold no journal that
  // the snapshot needs, and are removed from the entry.
  absl::Status CommitSnapshot(const std::string& snapshot, uint64_t registration)
      ABSL_LOCKS_EXCLUDED(mu_);

  // Makes `successor` the owner. If its name is empty, the shard has no owner.
  absl::Status HandTo(const OwnerId& successor) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Contents {
    OwnerId owner;
    std::string snapshot;
    // Maps each group of drive ids to the number of its last registration.
    std::map<std::vector<uint64_t>, uint64_t> drives;
  };

  ShardClaim(Catalog& catalog, std::string key) : catalog_(catalog), key_(std::move(key)) {}

  absl::Status Write(Contents contents, Catalog::Transaction transaction)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Like Write, for use after Take. It retries if the conflict is with an earlier write of this
  // claim that reported a failure but took effect.
  absl::Status Rewrite(const Contents& contents) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  Catalog& catalog_;
  const std::string key_;
  uint64_t epoch_ = 0;  // Set once, by Take, as are the next two.
  std::string found_snapshot_;
  std::vector<std::vector<uint64_t>> found_drives_;

  mutable Mutex mu_;
  Contents contents_ ABSL_GUARDED_BY(mu_);
  uint64_t revision_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t registrations_ ABSL_GUARDED_BY(mu_) = 0;
  bool in_doubt_ ABSL_GUARDED_BY(mu_) = false;  // The last write failed, and may have taken effect.
};

}  // namespace embank
