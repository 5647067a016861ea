// Which drives make up a store: recognises them at a start, and watches them come and go.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "storage/pool/drive_label.h"
#include "storage/pool/drive_monitor.h"

namespace embank {

struct RollOptions {
  std::optional<int> parity;  // By default the store's, or for a new store the usual one.
  absl::Status may_format;    // OK, or why unused drives must not become a new store.
  bool make_folders = true;   // Whether a drive that is missing is replaced by a new folder.
};

// A drive of this store, current or stale, and an empty one are put to use. Any other is left out
// and never written. Thread-safe.
class DriveRoll final : public Roll {
 public:
  // Shapes `drives`, puts those that fit to use, and sets `catalog` to the newest copy that they
  // have, with their present paths. If all are unused it formats them, and the catalog is empty.
  // FailedPrecondition: fewer than k have the store's catalog, and the error names the others; or
  // the options do not fit the store. Nothing has changed then.
  static absl::StatusOr<std::unique_ptr<DriveRoll>> Open(DriveSet& drives,
                                                         const RollOptions& options,
                                                         stored::CatalogImage& catalog);

  // `insist` also replaces a missing drive by a new folder.
  void Probe(bool insist) override ABSL_LOCKS_EXCLUDED(probe_mu_, mu_);
  std::string ArrivalOf(size_t index) const override ABSL_LOCKS_EXCLUDED(mu_);
  void NoteHealed(DriveSet::Changes as_of) override ABSL_LOCKS_EXCLUDED(mu_);
  std::vector<std::string> absentees() const override { return absentees_; }

 private:
  using Sightings = std::vector<absl::StatusOr<Sighting>>;
  struct Retry {
    bool in_use = true;
    absl::Time at;  // When it came into use, or when to try it next.
    absl::Duration pause;
  };

  explicit DriveRoll(DriveSet& drives);

  Sightings Look(const DriveSet::Holders& holders, bool create);
  absl::Status Format(const RollOptions& options, stored::CatalogImage& catalog);
  absl::Status Assemble(const Sightings& sightings, const RollOptions& options,
                        stored::CatalogImage& catalog);
  void Number(const Sightings& sightings, stored::CatalogImage& catalog);
  // Puts a drive to use, or notes why not. `arrival` is for one that is not empty.
  absl::Status Admit(DriveSet::Holder holder, const absl::StatusOr<Sighting>& sighting,
                     std::string arrival) ABSL_LOCKS_EXCLUDED(mu_);
  void CheckInUse();

  DriveSet& drives_;
  std::vector<DriveLabel> labels_;  // By drive. Fixed by Open, as are the absentees.
  std::vector<std::string> absentees_;

  absl::Mutex probe_mu_ ABSL_ACQUIRED_BEFORE(mu_);
  std::vector<Retry> retries_ ABSL_GUARDED_BY(probe_mu_);

  mutable absl::Mutex mu_;
  std::vector<std::string> arrivals_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
