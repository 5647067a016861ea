// The values that describe one drive of a DriveSet.

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace embank {

// In every state but kInUse a drive is *left out*: nothing is written to it, and it counts as lost.
enum class DriveState : uint8_t {
  kInUse,
  kMissing,   // Its folder is gone, its server is down, or it has not been probed yet.
  kForeign,   // It is not this store's drive, or no longer is.
  kLocked,    // Another process holds its lock.
  kHung,      // A call on it has timed out.
  kFull,      // It has no room for more writes.
  kDraining,  // The operator is moving the data off its server.
  kFailed,    // A write has failed for any other reason.
};

// The state that a drive is in after a call has failed with `error`, by the codes of drive.h.
DriveState DriveStateAfter(const absl::Status& error);

// Whether the files of a drive in that state may still be read and removed.
bool IsReadable(DriveState state);

// Refers to a drive as it was at one time. The incarnation rises whenever the drive comes into use
// or is left out, so a write through an older reference is refused.
struct DriveRef {
  size_t index = 0;
  uint64_t incarnation = 0;
  uint32_t boot = 0;  // Differs after each start of the drive's machine.

  bool operator==(const DriveRef&) const = default;
};
using DriveRefs = std::vector<DriveRef>;

// What a call is for, which decides the states in which a drive accepts it.
enum class DriveAccess : uint8_t {
  kWrite,  // The drive has been in use since the reference was taken. A failure leaves it out.
  kRead,   // The drive's state is readable. Removals count as reads.
  kProbe,  // Any state, but a drive that is left out must have no call running.
};

struct DriveReport {
  bool in_use() const { return state == DriveState::kInUse; }
  // Whether it is left out against the operator's will, and may come back with its pieces.
  bool is_away() const { return !in_use() && !retired && state != DriveState::kDraining; }

  std::string path;
  DriveState state = DriveState::kInUse;
  absl::Status problem;     // Explains the state to a person. OK while the drive is in use.
  uint64_t free_bytes = 0;  // Drives on one file system have equal shares of its free space.
  uint64_t departures = 0;  // How often it has been left out.
  absl::Time left_at = absl::InfinitePast();  // When it was last left out, or was added.
  bool retired = false;                       // It will never be back.
  bool emptied = false;  // It was drained, and has no piece left that is needed.
  // Counts from 1, and is the same for drives on one file system. Zero while it is left out.
  int disk = 0;
  std::string zone;
};

// How often the drives of a set have come into use and have been left out.
struct DriveChanges {
  uint64_t joins = 0;
  uint64_t departures = 0;
  uint64_t reshapings = 0;  // Changes of k or m.

  bool operator==(const DriveChanges&) const = default;
};

// The drives that have not answered a call, by index, each with the error of that call.
using UnreachableDrives = std::map<size_t, absl::Status>;

// OK if `unreachable` is empty. Otherwise Unavailable, with `what` and each drive's error.
absl::Status CheckAllReachable(const UnreachableDrives& unreachable, absl::string_view what);

}  // namespace embank
