// Which drives make up a store: recognises them at a start, and watches them come and go.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "storage/base/backoff.h"
#include "storage/base/mutex.h"
#include "storage/pool/drive_disks.h"
#include "storage/pool/drive_label.h"
#include "storage/pool/drive_monitor.h"

namespace embank {

struct AssemblyOptions {
  std::optional<int> parity;        // By default the store's, or for a new store the usual one.
  absl::Status may_format;          // OK, or why unused drives must not become a new store.
  bool make_folders = true;         // Whether a drive that is missing is replaced by a new folder.
  bool allow_shared_disks = false;  // See DriveDisks.
};

// A drive of this store, current or stale, and an empty one are put to use. Any other is left out
// and never written. Thread-safe.
class LocalDriveMonitor final : public DriveMonitor {
 public:
  // Sets the layout of `drives`, puts those that fit to use, and sets `catalog` to the newest copy
  // that they have, with their present paths. If all are unused it formats them, and the catalog is
  // empty. Unused drives beyond the store's number are added to it. FailedPrecondition: fewer than
  // k have the store's catalog, and the error names the others; or the options do not fit the
  // store. Nothing has changed then.
  static absl::StatusOr<std::unique_ptr<LocalDriveMonitor>> Open(DriveSet& drives,
                                                                 const AssemblyOptions& options,
                                                                 stored::CatalogImage& catalog);

  // The index of the drive that has this number in the store, if it is in use.
  std::optional<size_t> FindInUse(size_t number) const;

  // `force` also replaces a missing drive by a new folder.
  void Probe(bool force) override ABSL_LOCKS_EXCLUDED(probe_mu_, mu_);
  std::string HealingReasonOf(size_t index) const override ABSL_LOCKS_EXCLUDED(mu_);
  void NoteHealed(DriveChanges as_of) override ABSL_LOCKS_EXCLUDED(mu_);
  std::vector<std::string> omitted_drives() const override { return omitted_drives_; }
  std::vector<std::string> displacements() const override ABSL_LOCKS_EXCLUDED(mu_);

 private:
  using DriveScans = std::vector<absl::StatusOr<DriveScan>>;
  // The pause before a drive is tried again also lets someone who is emptying it finish.
  static constexpr absl::Duration kShortestPause = absl::Seconds(1);
  static constexpr absl::Duration kLongestPause = absl::Minutes(1);

  struct Retry {
    bool in_use = true;
    absl::Time at;  // When it came into use, or when to try it next.
    Backoff backoff{kShortestPause, kLongestPause};
  };

  explicit LocalDriveMonitor(DriveSet& drives);

  DriveScans Scan(const DriveRefs& refs, bool create);
  // Creates the folder of a drive that is missing, unless its disk seems not to be mounted.
  absl::StatusOr<DriveScan> MakeFolder(DriveRef ref) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status CheckNewDrive(size_t index, const Filesystem& filesystem) const
      ABSL_LOCKS_EXCLUDED(mu_);
  // Needs `labels_` to be set.
  void RecordDisks(const DriveScans& scans, const AssemblyOptions& options,
                   stored::CatalogImage& catalog) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status Format(const AssemblyOptions& options, stored::CatalogImage& catalog);
  absl::Status Assemble(const DriveScans& scans, const AssemblyOptions& options,
                        stored::CatalogImage& catalog);
  // Makes the drives that were given beyond the store's number its own.
  absl::Status AddDrives(const DriveScans& scans, const AssemblyOptions& options,
                         stored::CatalogImage& catalog) const;
  // Gives each drive its number in the store: by its label, else by its path, else any that is
  // free.
  void Number(const DriveScans& scans, stored::CatalogImage& catalog);
  // Puts a drive to use, or notes why not. `healing_reason` is recorded unless the drive is empty,
  // which is a reason of its own.
  absl::Status Admit(DriveRef ref, const absl::StatusOr<DriveScan>& scan,
                     std::string healing_reason) ABSL_LOCKS_EXCLUDED(mu_);
  void CheckInUse();

  DriveSet& drives_;
  std::vector<DriveLabel> labels_;  // By drive. Fixed by Open, as are the omitted drives.
  std::vector<std::string> omitted_drives_;

  Mutex probe_mu_ ABSL_ACQUIRED_BEFORE(mu_);
  std::vector<Retry> retries_ ABSL_GUARDED_BY(probe_mu_);

  mutable Mutex mu_;
  std::vector<std::string> healing_reasons_ ABSL_GUARDED_BY(mu_);
  DriveDisks disks_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
