// Holds a namespace's new changes back while a checkpoint is cut.

#pragma once

#include <cstdint>

#include "absl/time/time.h"
#include "storage/base/mutex.h"

namespace embank {

// It is closed and opened by separate calls from another server, which may die in between. So it is
// no lock, and can open by itself. Thread-safe.
class ChangeGate {
 public:
  // Waits until the gate is open. Close then waits until this object is destroyed.
  class Pass {
   public:
    explicit Pass(ChangeGate& gate);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

   private:
    ChangeGate& gate_;
  };

  // Returns a new ticket once no Pass is left. Earlier tickets no longer count.
  uint64_t Close() ABSL_LOCKS_EXCLUDED(mu_);

  // Sets when the gate opens by itself, which after Close is never. These two do nothing, and
  // return false, unless the gate has stayed closed under that ticket.
  bool OpenAfter(uint64_t ticket, absl::Duration delay) ABSL_LOCKS_EXCLUDED(mu_);
  bool Open(uint64_t ticket) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  Mutex mu_;
  uint64_t ticket_ ABSL_GUARDED_BY(mu_) = 0;  // Zero while the gate is open.
  absl::Duration opening_uptime_ ABSL_GUARDED_BY(mu_);
  int passes_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace embank
