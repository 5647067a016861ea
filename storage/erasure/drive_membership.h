// Which drives a store has, and the state that each is in.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "storage/base/mutex.h"
#include "storage/drive/drive.h"
#include "storage/erasure/drive_calls.h"
#include "storage/erasure/drive_state.h"

namespace embank {

// Only keeps records: it never calls a drive. A drive keeps its index for good, and is in use from
// Join until Leave. Thread-safe.
class DriveMembership {
 public:
  // Adds a drive that is not in use yet, and returns its index. `id` names it in a cluster's
  // catalog, and `path` in reports.
  size_t Add(std::shared_ptr<Drive> drive, uint64_t id, const std::string& path)
      ABSL_LOCKS_EXCLUDED(mu_);
  // Records the drive's zone, and the boot id of its machine.
  void Locate(size_t index, std::string zone, uint32_t boot) ABSL_LOCKS_EXCLUDED(mu_);
  // Puts the drive to use. `device` is that of its Filesystem.
  void Join(size_t index, uint64_t free_bytes, uint64_t device = 0) ABSL_LOCKS_EXCLUDED(mu_);
  // Leaves the drive out, or changes the reason why it is. `state` is not kInUse. Does nothing if
  // the drive has joined or left since `ref` was taken.
  void Leave(DriveRef ref, DriveState state, const absl::Status& problem) ABSL_LOCKS_EXCLUDED(mu_);
  // The same for a drive on which a call has failed with `error`.
  void Leave(DriveRef ref, const absl::Status& error) { Leave(ref, DriveStateAfter(error), error); }
  // Leaves the drive out for good.
  void Retire(size_t index, const absl::Status& reason) ABSL_LOCKS_EXCLUDED(mu_);
  void SetEmptied(size_t index, bool emptied) ABSL_LOCKS_EXCLUDED(mu_);
  void NoteFreeBytes(size_t index, uint64_t free_bytes) ABSL_LOCKS_EXCLUDED(mu_);

  size_t size() const ABSL_LOCKS_EXCLUDED(mu_);
  uint64_t IdOf(size_t index) const ABSL_LOCKS_EXCLUDED(mu_);
  DriveRefs All() const ABSL_LOCKS_EXCLUDED(mu_);
  DriveRefs InUse() const ABSL_LOCKS_EXCLUDED(mu_);
  // RankDrives, for the drives as they are now.
  DriveRefs Rank(const std::string& key, const DriveRefs& taken) const ABSL_LOCKS_EXCLUDED(mu_);
  // By index.
  std::vector<DriveReport> reports() const ABSL_LOCKS_EXCLUDED(mu_);
  DriveChanges changes() const ABSL_LOCKS_EXCLUDED(mu_);

  // Records that a drive has missed a call, and may well come back with its pieces; see
  // storage/drive/unreachable.h.
  void NoteUnreachable(size_t index, const absl::Status& error) ABSL_LOCKS_EXCLUDED(mu_);
  // Counts those calls.
  uint64_t missed_calls() const { return missed_calls_; }
  // The drives that have missed a call since missed_calls() had that value, unless they are
  // retired. A piece that was not found in the meantime may be on one of them.
  UnreachableDrives UnreachableSince(uint64_t missed_calls) const ABSL_LOCKS_EXCLUDED(mu_);

 protected:
  void NoteReshaped() ABSL_LOCKS_EXCLUDED(mu_);
  // Counts a call as running on the drive, if its state allows `access`.
  AdmittedCall Admit(DriveRef ref, DriveAccess access) const ABSL_LOCKS_EXCLUDED(mu_);
  // Whether a call is running on a drive that is not known to hang.
  bool IsBusy(size_t index) const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Member {
    std::shared_ptr<DriveHandle> handle;
    DriveReport report;
    uint64_t incarnation = 0;
    uint64_t id = 0;
    uint32_t boot = 0;
    uint64_t device = 0;
    absl::Status last_miss;  // The error of the last call that it did not answer.
    uint64_t missed_at = 0;  // The value of `missed_calls_` after that call.
  };

  DriveRef RefAt(size_t index) const ABSL_SHARED_LOCKS_REQUIRED(mu_);

  mutable Mutex mu_;
  std::vector<Member> members_ ABSL_GUARDED_BY(mu_);
  DriveChanges changes_ ABSL_GUARDED_BY(mu_);
  std::atomic<uint64_t> missed_calls_ = 0;  // Changes under `mu_`.
};

}  // namespace embank
