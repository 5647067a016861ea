// Keeps a store at its full redundancy, and knows how far from that it is.

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "src/store/maintenance/inventory.h"
#include "storage/pool/storage.h"

namespace embank {

struct HealerOptions {
  uint64_t scrub_bytes_per_second = 16 * kMiB;  // Zero: no scrubs.
  absl::Duration scrub_interval = absl::Hours(24);
  // For a cluster: how long a drive that is left out has to come back before its pieces are rebuilt
  // unasked, and how fast that goes. Zero: as fast as it can.
  absl::Duration rebuild_after;
  uint64_t rebuild_bytes_per_second = 0;
  bool in_background = true;  // False leaves all to the caller of Heal.
};

// Three threads probe the drives, heal and scrub. A *healing* starts when a drive comes or goes, or
// a read or a scrub meets damage. It has every shard take a snapshot, which replaces journals that
// lack a piece, and then rebuilds what the store's files lack. With a lone drive there is nothing
// to do. Thread-safe.
class Healer {
 public:
  struct Hooks {
    std::function<std::vector<std::shared_ptr<Namespace>>()> namespaces;
    // Writes the catalog, and a snapshot of every shard, to the drives in use.
    std::function<absl::Status()> renew;
  };

  struct Report {
    // How many more drives may be lost. Until a healing has looked, every drive that left and every
    // damaged piece is taken to have hit the weakest file.
    int losses_survived = 0;
    bool healing = false;
    bool due = false;  // A healing has yet to look at something that has happened.
    uint64_t done_bytes = 0;
    uint64_t total_bytes = 0;
    uint64_t lost_files = 0;
    absl::Status problem;  // Why the last healing failed, or a file that it found lost.
    absl::Time last_scrub = absl::UnixEpoch();
  };

  // Spans the writing of files that no namespace lists yet, and that a healing would so miss.
  class Unseen {
   public:
    explicit Unseen(Healer& healer)
        : healer_(healer), before_(healer.storage_.drives().changes()) {}
    Unseen(const Unseen&) = delete;
    Unseen& operator=(const Unseen&) = delete;
    ~Unseen();

   private:
    Healer& healer_;
    const DriveSet::Changes before_;
  };

  // Every shard has taken a snapshot since `storage` was opened. This looks at the headers of all
  // pieces, so the first report is right.
  Healer(Storage& storage, HealerOptions options, Hooks hooks);
  ~Healer() { Stop(); }

  // Ends the threads, interrupting their work.
  void Stop() ABSL_LOCKS_EXCLUDED(mu_);

  // Asks that every drive which is left out be tried and for a thorough healing, unless this ticket
  // has asked before. Returns whether that healing is done.
  bool Request(uint64_t ticket) ABSL_LOCKS_EXCLUDED(mu_);

  // Says that a shard has come from another server, with files that no healing here has seen.
  void NoteArrival() ABSL_LOCKS_EXCLUDED(mu_);

  // One healing, for when none runs in the background. A thorough one reads every byte.
  // Cancelled: a drive came or went; the next one goes on from there.
  absl::Status Heal(bool thorough) ABSL_LOCKS_EXCLUDED(mu_);

  // Says that a checkpoint or a namespace is gone, and so perhaps the need for a lost file.
  void NoteRemoval() ABSL_LOCKS_EXCLUDED(mu_);

  Report report() const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  // What was found of the files, on the drives as they were.
  struct Findings {
    DriveSet::Changes as_of;
    int spare_pieces = 0;
    std::map<std::string, absl::Status> lost;
  };

  absl::StatusOr<Inventory> ListFiles() const;
  void Survey() ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status MendFiles(const Inventory& files, bool thorough, Findings& findings)
      ABSL_LOCKS_EXCLUDED(mu_);
  // Stores again what the working copies have of the lost files, and forgets those not needed.
  absl::Status Salvage(Findings& findings) ABSL_LOCKS_EXCLUDED(mu_);
  absl::StatusOr<Findings> Examine(bool thorough) ABSL_LOCKS_EXCLUDED(mu_);
  // The most pieces that reads have found bad in one file that is not known to be lost.
  int WorstDamage() const ABSL_SHARED_LOCKS_REQUIRED(mu_);
  bool IsDue() const ABSL_SHARED_LOCKS_REQUIRED(mu_);
  // Whether a drive has left so lately that it may well come back.
  bool AwaitsReturn() const;
  void KeepHealing() ABSL_LOCKS_EXCLUDED(mu_);
  void KeepScrubbing() ABSL_LOCKS_EXCLUDED(mu_);
  // False once the threads are to end.
  bool RestUntil(absl::Time time) ABSL_LOCKS_EXCLUDED(mu_);

  Storage& storage_;
  const HealerOptions options_;
  const Hooks hooks_;

  // What thorough healings have read since the last one ended. Only Heal uses it.
  std::set<std::string> read_through_;

  mutable absl::Mutex mu_;
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;
  Findings findings_ ABSL_GUARDED_BY(mu_);  // Of the last healing that ended, or of the survey.
  DriveSet::Changes renewed_ ABSL_GUARDED_BY(mu_);
  // Each counts a reason for a healing, and is matched by how far those have been dealt with.
  uint64_t doubts_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t doubts_cleared_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t requests_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t requests_served_ ABSL_GUARDED_BY(mu_) = 0;
  std::deque<uint64_t> tickets_ ABSL_GUARDED_BY(mu_);  // Of the last requests.
  int unseen_departures_ ABSL_GUARDED_BY(mu_) = 0;     // Until the doubts are cleared.
  Report report_ ABSL_GUARDED_BY(mu_);

  std::vector<std::jthread> threads_;
};

}  // namespace embank
