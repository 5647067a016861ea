// Keeps the row caches of all shards within one limit.

#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "src/shard/page_pool.h"
#include "storage/base/mutex.h"

namespace embank {

// Thread-safe. The limit is checked before rows are added and not while they are, so the caches can
// exceed it by what the calls in flight add. Those calls have reserved that memory separately.
class CacheBudget {
 public:
  // A holder of cached rows.
  class Member {
   public:
    // Memory that Sweep can free without a write-back.
    virtual uint64_t clean_bytes() const = 0;
    // What a write-back would store.
    virtual uint64_t unwritten_bytes() const = 0;
    // Ages a few rows and evicts the coldest. If a change is being applied, it waits for the change
    // if `wait` is true, and otherwise does nothing.
    virtual void Sweep(bool wait) = 0;
    // Writes the dirty rows back, or waits for a write-back that is already running.
    virtual absl::Status WriteBack() = 0;

   protected:
    ~Member() = default;
  };

  // Memory that is taken out of the caches' budget until this is destroyed.
  using Loan = std::shared_ptr<void>;

  explicit CacheBudget(uint64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  void Add(const std::shared_ptr<Member>& member);

  // Brings the caches within the limit, writing rows back if it must. The caller must hold no lock
  // of a member. Fails only if all cached rows are dirty and cannot be written to the disk.
  absl::Status MakeRoom();

  // Reserves memory for something that may hold it for long, such as a replica that waits for its
  // round, and so cannot queue for memory as other calls do. ResourceExhausted: more than half of
  // the limit would be lent.
  absl::StatusOr<Loan> Lend(uint64_t bytes);

  // Counts memory that a member holds outside its pages.
  Loan Charge(uint64_t bytes);

  // Like MakeRoom, but never waits for a change or for the disk. Returns whether there is room.
  bool TryMakeRoom();

  // Writes one member back if MakeRoom would soon have to. Returns whether it did.
  bool WriteBackAhead();

  // What writing all members back would store.
  uint64_t unwritten_bytes() const;

  PagePool& pool() { return pool_; }
  uint64_t used_bytes() const { return pool_.used_bytes() + lent_bytes_ + charged_bytes_; }
  uint64_t limit_bytes() const { return limit_bytes_; }
  // An equal share of the limit.
  uint64_t bytes_per_member() const { return limit_bytes_ / member_count_; }
  uint64_t free_bytes() const { return limit_bytes_ - std::min(limit_bytes_, used_bytes()); }

 private:
  using Members = std::vector<std::shared_ptr<Member>>;

  Members members() const ABSL_LOCKS_EXCLUDED(mu_);
  bool full() const { return used_bytes() > limit_bytes_; }
  void SweepOnce(const Members& members, bool wait);

  const uint64_t limit_bytes_;
  PagePool pool_;
  std::atomic<uint64_t> lent_bytes_ = 0;
  std::atomic<uint64_t> charged_bytes_ = 0;
  std::atomic<size_t> next_swept_ = 0;
  std::atomic<size_t> member_count_ = 1;  // As of the last Add.
  mutable Mutex mu_;
  std::vector<std::weak_ptr<Member>> members_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
