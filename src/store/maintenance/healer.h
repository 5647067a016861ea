// Keeps a store at its full redundancy, and knows how far from that it is.

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "src/store/maintenance/damage_survey.h"
#include "src/store/maintenance/file_checker.h"
#include "src/store/maintenance/inventory.h"
#include "storage/base/mutex.h"
#include "storage/base/thread.h"
#include "storage/pool/storage.h"

namespace embank {

struct HealerOptions {
  uint64_t scrub_bytes_per_second = 16 * kMiB;  // Zero: no scrubs.
  absl::Duration scrub_interval = absl::Hours(24);
  // For a cluster: how long a drive that is left out has to come back before its pieces are rebuilt
  // without a request, and the rate of that rebuilding. A rate of zero means no limit.
  absl::Duration rebuild_after;
  uint64_t rebuild_bytes_per_second = 0;
  bool in_background = true;  // False leaves all to the caller of Heal.
};

// Three threads probe the drives, heal and scrub. A *healing* starts when a drive comes or goes,
// the parity changes, or a read or a scrub meets damage. It has every shard take a snapshot, which
// replaces journals that lack a piece, and then rebuilds what the store's files lack, from their
// parity or else from the working copies. What it cannot rebuild stays in the DamageRegistry.
// Thread-safe.
class Healer {
 public:
  struct Hooks {
    std::function<std::vector<std::shared_ptr<Namespace>>()> namespaces;
    // Writes the catalog, and a snapshot of every shard, to the drives in use.
    std::function<absl::Status()> rewrite;
    // Rebuilds the working copies that are known to be damaged, as far as that can be done now.
    std::function<void()> rebuild_working_copies;
  };

  struct Report {
    // How many more drives may be lost. Until a healing has looked, every drive that left and every
    // damaged piece is taken to have hit the weakest file.
    int losses_survived = 0;
    bool healing = false;
    bool due = false;  // A healing has yet to look at something that has happened.
    uint64_t done_bytes = 0;
    uint64_t total_bytes = 0;
    absl::Status problem;  // Why the last healing failed.
    absl::Time last_scrub = absl::UnixEpoch();
  };

  // Hold one while writing files or opening shards that no namespace lists yet, which a healing
  // would miss. If a drive has left or the parity has changed in the meantime, its destructor
  // schedules another healing, with new snapshots.
  class UnlistedWrites {
   public:
    explicit UnlistedWrites(Healer& healer)
        : healer_(healer), before_(healer.storage_.drives().changes()) {}
    UnlistedWrites(const UnlistedWrites&) = delete;
    UnlistedWrites& operator=(const UnlistedWrites&) = delete;
    ~UnlistedWrites();

   private:
    Healer& healer_;
    const DriveChanges before_;
  };

  // Every shard has taken a snapshot since `storage` was opened. This looks at the headers of all
  // pieces, so the first report is right. For `scratch_folder` see FileChecker.
  Healer(Storage& storage, HealerOptions options, std::string scratch_folder, Hooks hooks);
  ~Healer() { Stop(); }

  // Ends the threads, interrupting their work.
  void Stop() ABSL_LOCKS_EXCLUDED(mu_);

  // Asks that every drive which is left out be tried and for a thorough healing, unless this ticket
  // has asked before. Returns whether that healing is done.
  bool Request(uint64_t ticket) ABSL_LOCKS_EXCLUDED(mu_);

  // Says that a shard has come from another server, with files that no healing here has seen.
  void NoteArrival() ABSL_LOCKS_EXCLUDED(mu_);

  // One healing, for when none runs in the background. A thorough one reads every byte.
  // Cancelled: a drive came or went; the next one goes on from there. DataLoss: a file is lost.
  absl::Status Heal(bool thorough) ABSL_LOCKS_EXCLUDED(mu_);

  // Says that a checkpoint or a namespace is gone, and so perhaps the need for a lost file.
  void NoteRemoval() ABSL_LOCKS_EXCLUDED(mu_);

  Report report() const ABSL_LOCKS_EXCLUDED(mu_);

  // As DamageSurvey::Of.
  std::vector<DamagedFile> DamagedFiles(bool may_ask_catalog) {
    return survey_.Of(hooks_.namespaces(), may_ask_catalog);
  }

 private:
  // What was found of the files, on the drives as they were.
  struct Findings {
    DriveChanges as_of;
    int spare_pieces = 0;
    uint64_t listed_damage = 0;  // DamageRegistry::additions at the start.
    std::map<std::string, absl::Status> lost;
  };

  absl::StatusOr<Inventory> ListFiles() const;
  void ReadHeaders() ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status RepairFiles(const Inventory::Files& files, bool thorough, Findings& findings)
      ABSL_LOCKS_EXCLUDED(mu_);
  // Stores again what the working copies have of the lost files, and forgets those not needed.
  absl::Status RecoverFromWorkingCopies(Findings& findings) ABSL_LOCKS_EXCLUDED(mu_);
  // Deals with the damage that reads have met in files outside this server's inventory.
  void RepairOthersFiles(const std::set<std::string>& suspects, const Inventory::Files& own);
  // Takes the files that nothing needs out of the DamageRegistry.
  void ForgetUnneededDamage();
  void ScrubWorkingCopies(Pace pace);
  absl::StatusOr<Findings> CheckAndRepair(bool thorough) ABSL_LOCKS_EXCLUDED(mu_);
  // The most pieces that reads have found bad in one file that is not known to be lost.
  int WorstDamage() const ABSL_SHARED_LOCKS_REQUIRED(mu_);
  bool IsDue() const ABSL_SHARED_LOCKS_REQUIRED(mu_);
  // Whether a drive has left so recently that it may well come back.
  bool AwaitsReturn() const;
  void KeepHealing() ABSL_LOCKS_EXCLUDED(mu_);
  void KeepScrubbing() ABSL_LOCKS_EXCLUDED(mu_);
  // Sleeps until that time. Returns false, and at once, if the healer is stopping.
  bool WaitUntil(absl::Time time) ABSL_LOCKS_EXCLUDED(mu_);

  Storage& storage_;
  const HealerOptions options_;
  const Hooks hooks_;
  const std::unique_ptr<const FileChecker> checker_;
  DamageSurvey survey_;

  // What thorough healings have read since the last one ended. Only Heal uses it.
  std::set<std::string> fully_read_;

  mutable Mutex mu_;
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;
  Findings findings_ ABSL_GUARDED_BY(mu_);  // Of the last healing that ended, or of the survey.
  // The drives as they were when Hooks::rewrite last succeeded.
  DriveChanges rewritten_ ABSL_GUARDED_BY(mu_);
  // Two pairs of counters, of events that call for a healing and of operators' requests. The second
  // of each is the value that the first had when the last finished healing began.
  uint64_t pending_checks_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t finished_checks_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t requests_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t requests_served_ ABSL_GUARDED_BY(mu_) = 0;
  std::deque<uint64_t> tickets_ ABSL_GUARDED_BY(mu_);  // Of the last requests.
  // The most that changed during an UnlistedWrites, until the pending checks are finished.
  DriveChanges unlisted_ ABSL_GUARDED_BY(mu_);
  Report report_ ABSL_GUARDED_BY(mu_);

  std::vector<Thread> threads_;
};

}  // namespace embank
