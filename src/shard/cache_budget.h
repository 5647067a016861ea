// Keeps the row caches of all shards within one limit.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "src/shard/page_pool.h"

namespace embank {

// Thread-safe. The limit is checked before rows are added, not while, so the caches pass it by
// what the calls in flight add. Those calls have reserved that memory elsewhere.
class CacheBudget {
 public:
  // A holder of cached rows.
  class Member {
   public:
    // Memory that sweeps alone can free.
    virtual uint64_t clean_bytes() const = 0;
    // What a write-back would store.
    virtual uint64_t unwritten_bytes() const = 0;
    // Ages a few rows and evicts the coldest. Unless `wait`, does nothing if a change is running.
    virtual void Sweep(bool wait) = 0;
    // Makes the changed rows clean, or waits while someone else does so.
    virtual absl::Status WriteBack() = 0;

   protected:
    ~Member() = default;
  };

  // Memory that the caches do without while this lives.
  using Loan = std::shared_ptr<void>;

  explicit CacheBudget(uint64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  void Add(const std::shared_ptr<Member>& member);

  // Brings the caches within the limit, writing rows back if it must. The caller holds no lock
  // of a member. Fails only if the memory is all changed rows and the disk does not take them.
  absl::Status MakeRoom();

  // For what may be held for long, and so cannot queue for memory like a call. ResourceExhausted:
  // more than half the limit would be lent.
  absl::StatusOr<Loan> Lend(uint64_t bytes);

  // MakeRoom without waiting for a change or for the disk. False: there is no room.
  bool TryMakeRoom();

  // Writes a member back if MakeRoom would soon have to. True: it did.
  bool WriteBackAhead();

  // What writing all members back would store.
  uint64_t unwritten_bytes() const;

  PagePool& pool() { return pool_; }
  uint64_t used_bytes() const { return pool_.used_bytes() + lent_bytes_; }
  uint64_t limit_bytes() const { return limit_bytes_; }

 private:
  using Members = std::vector<std::shared_ptr<Member>>;

  Members members() const ABSL_LOCKS_EXCLUDED(mu_);
  bool full() const { return used_bytes() > limit_bytes_; }
  void SweepOnce(const Members& members, bool wait);

  const uint64_t limit_bytes_;
  PagePool pool_;
  std::atomic<uint64_t> lent_bytes_ = 0;
  std::atomic<size_t> next_swept_ = 0;
  mutable absl::Mutex mu_;
  std::vector<std::weak_ptr<Member>> members_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
