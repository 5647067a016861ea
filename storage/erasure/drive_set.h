// The drives of a store, and calls on several at once that survive a drive which fails or hangs.

#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "storage/base/executor.h"
#include "storage/base/status.h"
#include "storage/drive/drive.h"
#include "storage/erasure/drive_calls.h"
#include "storage/erasure/drive_membership.h"
#include "storage/erasure/drive_policy.h"
#include "storage/erasure/erasure_file.h"
#include "storage/erasure/quorum.h"

namespace embank {

// Connects the membership with the calls: it refuses a call that the drive's state does not allow,
// and leaves a drive out when a write to it fails or any call on it times out. A DriveMonitor puts
// drives to use. Thread-safe.
class DriveSet : public DriveMembership {
 public:
  // For the drives of one machine, none of which is in use at first. A drive hangs if a call takes
  // `timeout` longer on it than on all but m drives. `boot` differs after each start of the
  // machine.
  DriveSet(const std::vector<std::shared_ptr<Drive>>& drives, absl::Duration timeout,
           uint32_t boot);

  // For a cluster, whose servers are added as they become known.
  DriveSet(ErasureLayout layout, absl::Duration timeout);

  // Sets k and m for what is written from now on. There may be fewer drives than k + m.
  void Shape(ErasureLayout layout);

  const DrivePolicy& policy() const { return policy_; }
  ErasureLayout layout() const {
    const auto [k, m] = pieces_.load();
    return {k, m};
  }
  Quorum quorum() const {
    const auto [k, m] = pieces_.load();
    return {k, m, policy_.holds_catalog};
  }

  // The one drive of a set whose policy does not stripe data. Otherwise null.
  Drive* unstriped_drive() const { return unstriped_drive_; }
  // Where `path` is, for messages.
  std::string Describe(const std::string& path) const;

  // Where a new object goes: to k + m of the drives in use at most, of which `parity` get parity.
  struct Choice {
    DriveRefs refs;
    int parity = 0;

    bool operator==(const Choice&) const = default;
  };
  Choice Choose(const std::string& key) const;
  // Quorum::Margin and Quorum::CheckWritable, for the drives as they are now.
  int margin() const { return quorum().Margin(InUse().size()); }
  absl::Status CheckQuorum() const;

  // Calls `write` with the drives chosen for `key`. If it fails and the choice has changed, as when
  // the failure left a drive out, calls it again with the new choice.
  absl::Status Write(const std::string& key, absl::FunctionRef<absl::Status(const Choice&)> write);

  // Calls `task` on all these drives at once, and returns the outcomes in the order of `refs`. A
  // write that fails with Aborted was refused by a working drive, which stays in use.
  std::vector<absl::Status> Run(std::span<const DriveRef> refs, DriveAccess access,
                                DriveTask task) {
    return Dispatch(refs, access, std::move(task), policy_.dispatch);
  }

  // The same for writes that wait for the disk, and so gain nothing from sharing a thread.
  std::vector<absl::Status> RunSyncs(std::span<const DriveRef> refs, DriveTask task) {
    return Dispatch(refs, DriveAccess::kWrite, std::move(task), DriveDispatch::kThreadPerCall);
  }

  // Run for tasks with a result.
  template <typename T>
  std::vector<absl::StatusOr<T>> Gather(std::span<const DriveRef> refs, DriveAccess access,
                                        std::function<absl::StatusOr<T>(Drive&, size_t)> task) {
    const auto values = std::make_shared<std::vector<T>>(refs.size());
    const std::vector<absl::Status> outcomes =
        Run(refs, access, [values, task = std::move(task)](Drive& drive, size_t place) {
          ASSIGN_OR_RETURN((*values)[place], task(drive, place));
          return absl::OkStatus();
        });
    std::vector<absl::StatusOr<T>> results;
    results.reserve(outcomes.size());
    for (size_t place = 0; place < outcomes.size(); ++place) {
      results.push_back(outcomes[place].ok() ? absl::StatusOr<T>(std::move((*values)[place]))
                                             : outcomes[place]);
    }
    return results;
  }

  // Waits until no call is running on the drive, for the timeout at most. Returns at once if the
  // drive is known to hang.
  void AwaitIdle(size_t index) const;

  // The names that any drive lists in a folder.
  absl::StatusOr<std::set<std::string>> List(const std::string& folder);
  // Removes the chosen entries of a folder from every drive that can be read.
  absl::Status RemoveIf(const std::string& folder,
                        std::function<bool(const std::string&)> should_remove);

  // Wraps an open file of that drive so that its reads go through Run, and so time out. The set
  // outlives the reads.
  std::shared_ptr<const FileReader> WithTimeout(DriveRef ref,
                                                std::shared_ptr<const FileReader> file);

 private:
  std::vector<absl::Status> Dispatch(std::span<const DriveRef> refs, DriveAccess access,
                                     DriveTask task, DriveDispatch dispatch);

  // Leaves out a drive whose call has timed out, and returns the outcome of that call.
  absl::Status HandleTimeout(size_t index, DriveAccess access);

  const DrivePolicy policy_;
  Drive* const unstriped_drive_ = nullptr;
  const absl::Duration timeout_;
  std::atomic<std::array<int, 2>> pieces_ = std::array{1, 0};  // k and m.
};

// Takes over an open file, and has another thread close it when the last owner lets go. So closing
// never waits for a drive that hangs.
template <typename File>
std::shared_ptr<File> CloseInBackground(std::unique_ptr<File> file) {
  return {file.release(), [](File* open) { RunInBackground([open] { delete open; }); }};
}

}  // namespace embank
