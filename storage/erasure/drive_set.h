// The drives of a store: which of them are in use, and calls on several at once that outlast a
// drive which fails or hangs.

#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "storage/base/executor.h"
#include "storage/drive/drive.h"
#include "storage/erasure/erasure_file.h"
#include "storage/base/status.h"

namespace embank {

// The first failure among `outcomes`.
absl::Status AllOf(std::span<const absl::Status> outcomes);

// A drive is in use from Join until a write to it fails or any call hangs. It is then *left out*:
// nothing is written to it, and it counts as lost. A lone drive cannot be done without, so it is
// never left out and its calls run on the caller's thread. The drives of a cluster are its servers:
// there may be any number of them, and more are added over time. Thread-safe.
class DriveSet {
 public:
  // A drive during one stretch of being in use or left out.
  struct Holder {
    size_t index = 0;
    uint64_t tenure = 0;
    uint32_t boot = 0;  // Differs after each start of the drive's machine.

    bool operator==(const Holder&) const = default;
  };
  using Holders = std::vector<Holder>;

  enum class Access : uint8_t {
    kWrite,  // Needs the drive in use since the holder was taken. A failure leaves it out.
    kRead,   // Also takes a drive that only failed or filled. For removals too.
    kProbe,  // Takes any drive, but one that is left out only when no call on it is running.
  };

  struct Report {
    std::string path;
    // Why it is left out. NotFound: it is missing. FailedPrecondition: it is not this store's.
    // ResourceExhausted: it is full. DeadlineExceeded: it hung. OutOfRange: it is being drained.
    absl::Status problem;
    uint64_t free_bytes = 0;
    uint64_t departures = 0;
    absl::Time left_at = absl::InfinitePast();  // When it was last left out, or was added.
    bool retired = false;                       // It will never be back.
  };

  // How often drives have come into use and have been left out.
  struct Changes {
    uint64_t joins = 0;
    uint64_t departures = 0;

    bool operator==(const Changes&) const = default;
  };

  // No drive is in use at first. One hangs if a call takes `patience` longer than on all but m
  // drives. `boot` differs after each start of the machine.
  DriveSet(const std::vector<std::shared_ptr<Drive>>& drives, absl::Duration patience,
           uint32_t boot);

  // The same for a cluster, which has no drives at first.
  DriveSet(ErasureLayout layout, absl::Duration patience);

  // For a cluster: adds a drive that is not in use yet, and returns its index. Reports go by
  // `path`.
  size_t Add(std::shared_ptr<Drive> drive, uint64_t id, const std::string& path)
      ABSL_LOCKS_EXCLUDED(mu_);
  void Locate(size_t index, std::string zone, uint32_t boot) ABSL_LOCKS_EXCLUDED(mu_);
  void Retire(size_t index, const absl::Status& reason) ABSL_LOCKS_EXCLUDED(mu_);
  uint64_t IdOf(size_t index) const ABSL_LOCKS_EXCLUDED(mu_);
  bool is_cluster() const { return is_cluster_; }

  // Fixes k and m, before the set is shared. There may be fewer drives than k + m.
  void Shape(ErasureLayout layout) { layout_ = layout; }
  const ErasureLayout& layout() const { return layout_; }
  // Writing takes m + 1 drives, so that it survives m losses, and enough for a start to read it.
  size_t write_quorum() const { return std::max<size_t>(read_quorum(), layout_.m + 1); }
  size_t size() const ABSL_LOCKS_EXCLUDED(mu_);

  // Null unless there is just one drive, and no cluster.
  Drive* lone() const { return lone_; }
  std::string Describe(const std::string& path) const;

  void Join(size_t index, uint64_t free_bytes) ABSL_LOCKS_EXCLUDED(mu_);
  // Leaves the drive out, or changes the reason. Does nothing if its tenure has ended since.
  void Leave(Holder holder, const absl::Status& problem) ABSL_LOCKS_EXCLUDED(mu_);
  void NoteFreeBytes(size_t index, uint64_t free_bytes) ABSL_LOCKS_EXCLUDED(mu_);

  Holders All() const ABSL_LOCKS_EXCLUDED(mu_);
  Holders InUse() const ABSL_LOCKS_EXCLUDED(mu_);
  // The drives in use that a new object goes to, k + m at most. They follow from its `key`, and are
  // spread over the zones as evenly as can be.
  Holders Choose(const std::string& key) const;
  // The same for more pieces of an object that has some on the `taken` drives, in order of merit.
  Holders Rank(const std::string& key, const Holders& taken) const ABSL_LOCKS_EXCLUDED(mu_);
  // How many drives may be lost, if all that is stored has its parity on those in use.
  int margin() const;
  std::vector<Report> reports() const ABSL_LOCKS_EXCLUDED(mu_);
  Changes changes() const ABSL_LOCKS_EXCLUDED(mu_);

  // Counts the calls that a cluster's drives have not answered; see storage/drive/unreachable.h.
  uint64_t silences() const { return silences_; }
  // By index, the drives that have missed a call since that count, unless they are retired. What
  // seemed to be lost meanwhile may be on them.
  using Silent = std::map<size_t, absl::Status>;
  Silent SilentSince(uint64_t silences) const ABSL_LOCKS_EXCLUDED(mu_);

  // Waits until no call runs on a drive that is left out, unless it hangs.
  void AwaitIdle(size_t index) const ABSL_LOCKS_EXCLUDED(mu_);

  // An error that names the drives left out, unless a write quorum is in use.
  absl::Status CheckQuorum() const ABSL_LOCKS_EXCLUDED(mu_);

  // Calls `write` with the drives chosen for `key`, and again with others if it fails for one.
  absl::Status Write(const std::string& key, absl::FunctionRef<absl::Status(const Holders&)> write);

  // Calls `task` on the drives of all holders at once, with each one's place among them. A call
  // that hangs is given up and may return at any later time, so `task` owns all that it touches.
  // An Aborted task leaves no drive out.
  using Task = std::function<absl::Status(Drive&, size_t place)>;
  std::vector<absl::Status> Run(std::span<const Holder> holders, Access access, Task task);

  // The same for tasks with a result.
  template <typename T>
  std::vector<absl::StatusOr<T>> Gather(std::span<const Holder> holders, Access access,
                                        std::function<absl::StatusOr<T>(Drive&, size_t)> task) {
    const auto values = std::make_shared<std::vector<T>>(holders.size());
    const std::vector<absl::Status> outcomes =
        Run(holders, access, [values, task = std::move(task)](Drive& drive, size_t place) {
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

  // The first failure, if more than m of `outcomes` are failures.
  absl::Status AllButParity(std::span<const absl::Status> outcomes) const;

  // The first failure, if too few of a call on all drives have succeeded to speak for the set.
  absl::Status Enough(std::span<const absl::Status> outcomes) const;

  // The names that any drive lists in a folder.
  absl::StatusOr<std::set<std::string>> List(const std::string& folder);
  // Removes from every drive that allows it what `doomed` picks among the names in a folder.
  absl::Status RemoveIf(const std::string& folder, std::function<bool(const std::string&)> doomed);

  // Takes an open file, so that closing it never waits for a drive that hangs. For tasks.
  template <typename File>
  static std::shared_ptr<File> Own(std::unique_ptr<File> file) {
    return {file.release(), [](File* open) { RunInBackground([open] { delete open; }); }};
  }

  // Makes a file of that drive safe to read though the drive may hang. The set outlives the reads.
  std::shared_ptr<const FileReader> Guard(Holder holder, std::shared_ptr<const FileReader> file);

 private:
  struct Member {
    std::shared_ptr<Drive> drive;
    std::atomic<int> running = 0;
  };
  struct Standing {
    std::shared_ptr<Member> member;
    Report report;
    uint64_t tenure = 0;
    uint64_t id = 0;
    uint32_t boot = 0;
    std::string zone;
    absl::Status last_silence;
    uint64_t silent_at = 0;  // The count of silences with that one.
  };
  struct Round;

  // A start on one machine has to find the catalog, which a cluster keeps elsewhere.
  size_t read_quorum() const { return is_cluster_ ? 1 : layout_.k; }
  // Counts a call as running, if `access` allows it.
  absl::StatusOr<std::shared_ptr<Member>> Admit(Holder holder, Access access) const
      ABSL_LOCKS_EXCLUDED(mu_);
  Holder HolderAt(size_t index) const ABSL_SHARED_LOCKS_REQUIRED(mu_);
  void NoteSilence(size_t index, const absl::Status& silence) ABSL_LOCKS_EXCLUDED(mu_);

  const bool is_cluster_;
  Drive* const lone_ = nullptr;
  const absl::Duration patience_;
  ErasureLayout layout_;

  mutable absl::Mutex mu_;
  std::vector<Standing> standings_ ABSL_GUARDED_BY(mu_);
  Changes changes_ ABSL_GUARDED_BY(mu_);
  std::atomic<uint64_t> silences_ = 0;  // Changes under `mu_`.
};

// Unavailable: says `what`, and why each of the drives was silent. OK if there are none.
absl::Status CheckNoneSilent(const DriveSet::Silent& silent, absl::string_view what);

// Whether a drive is left out against the operator's will, and may come back with its pieces.
inline bool IsAway(const DriveSet::Report& drive) {
  return !drive.problem.ok() && !drive.retired && !absl::IsOutOfRange(drive.problem);
}

}  // namespace embank
