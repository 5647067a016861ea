// Makes one call on each of several drives at once, and gives up on those that hang.

#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "storage/drive/drive.h"
#include "storage/erasure/drive_policy.h"

namespace embank {

// A drive and the number of calls that are running on it. A call that hangs keeps this alive.
struct DriveHandle {
  std::shared_ptr<Drive> drive;
  std::atomic<int> running = 0;
};

// A call that has been counted in its handle's `running`, or the reason why it was refused.
using AdmittedCall = absl::StatusOr<std::shared_ptr<DriveHandle>>;

// `place` is the position of this call among those that are made together. A call that times out
// goes on running and may return at any later time, so the task must own all that it touches.
using DriveTask = std::function<absl::Status(Drive&, size_t place)>;

struct DriveCallOptions {
  DriveDispatch dispatch = DriveDispatch::kThreadPerCall;  // Not kInline.
  // The calls that are still running time out once all but `most_stragglers` have been done for
  // this long. While more are running, none stands out, and they get six times as long.
  absl::Duration timeout;
  size_t most_stragglers = 0;
};

// Runs `task` for each call that was admitted, and takes it off `running` when it returns. Yields
// the outcome or the refusal of each call, in order. nullopt means that the call timed out.
std::vector<std::optional<absl::Status>> RunDriveCalls(std::vector<AdmittedCall> calls,
                                                       DriveTask task,
                                                       const DriveCallOptions& options);

}  // namespace embank
