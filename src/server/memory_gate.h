// Bounds the memory that calls in flight take.

#pragma once

#include <cstdint>
#include <list>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "storage/base/mutex.h"

namespace embank {

// Hands out shares of a fixed amount, first come first served. Thread-safe.
class MemoryGate {
 public:
  // Gives its share back when it is destroyed.
  class Reservation {
   public:
    Reservation(Reservation&& other) noexcept
        : gate_(other.gate_), bytes_(std::exchange(other.bytes_, 0)) {}
    Reservation& operator=(Reservation&&) = delete;
    ~Reservation() { Release(); }

    void Release();

   private:
    friend class MemoryGate;
    Reservation(MemoryGate& gate, uint64_t bytes) : gate_(&gate), bytes_(bytes) {}

    MemoryGate* gate_;
    uint64_t bytes_;
  };

  explicit MemoryGate(uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  // Takes all of `bytes` at once. More than the capacity counts as the capacity: such a call runs
  // alone. Unavailable: the deadline came first, or too many are waiting.
  absl::StatusOr<Reservation> Reserve(uint64_t bytes, absl::Time deadline);

  uint64_t used_bytes() const;
  bool has_waiters() const;

 private:
  const uint64_t capacity_bytes_;
  mutable Mutex mu_;
  uint64_t used_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  std::list<uint64_t> waiting_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
