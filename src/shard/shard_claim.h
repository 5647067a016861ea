// The right to write a shard's entry in the catalog, which lasts for one epoch.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "src/shard/journal_span.h"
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
  bool afresh = false;               // Discards the entry's snapshot and spans.
};

// Every write is a compare-and-swap. Aborted: a later epoch has begun. Thread-safe.
class ShardClaim {
 public:
  // Claims the shard by raising its epoch, which invalidates all earlier claims.
  static absl::StatusOr<std::shared_ptr<ShardClaim>> Take(Catalog& catalog, std::string key,
                                                          ClaimTerms terms);

  const std::string& key() const { return key_; }
  uint64_t epoch() const { return epoch_; }
  uint64_t session() const { return session_; }
  // The snapshot that the entry named when the claim was taken, and the drives of its journal if
  // that is of format 1.
  const std::string& found_snapshot() const { return found_snapshot_; }
  const std::vector<std::vector<uint64_t>>& found_drives() const { return found_drives_; }
  // As of the last write that has succeeded.
  std::vector<JournalSpan> spans() const ABSL_LOCKS_EXCLUDED(mu_);

  // What a shard is to be recovered from.
  struct Basis {
    ShardClaim* claim = nullptr;
    std::string snapshot;
    std::vector<JournalSpan> spans;
  };
  // Writes all of them, which are of one catalog, in one commit.
  static absl::Status Commit(std::span<const Basis> bases);

  // Makes `successor` the owner. If its name is empty, the shard has no owner. `spans` are spans(),
  // with an end.
  absl::Status HandTo(const OwnerId& successor, std::vector<JournalSpan> spans)
      ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Contents {
    OwnerId owner;
    std::string snapshot;
    std::vector<JournalSpan> spans;
    std::vector<std::vector<uint64_t>> drives;
  };

  ShardClaim(Catalog& catalog, std::string key) : catalog_(catalog), key_(std::move(key)) {}

  // A write is Stage, the commit, and Adopt.
  void Stage(const Contents& contents, Catalog::Transaction& transaction)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Adopt(Contents contents, uint64_t revision) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status Write(Contents contents, Catalog::Transaction transaction)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Like Write, for use after Take. It retries if the conflict is with an earlier write of this
  // claim that reported a failure but took effect.
  absl::Status Rewrite(const Contents& contents) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  Catalog& catalog_;
  const std::string key_;
  uint64_t epoch_ = 0;  // Set once, by Take, as are the next three.
  uint64_t session_ = 0;
  std::string found_snapshot_;
  std::vector<std::vector<uint64_t>> found_drives_;

  mutable Mutex mu_;
  Contents contents_ ABSL_GUARDED_BY(mu_);
  uint64_t revision_ ABSL_GUARDED_BY(mu_) = 0;
  bool in_doubt_ ABSL_GUARDED_BY(mu_) = false;  // The last write failed, and may have taken effect.
};

}  // namespace embank
