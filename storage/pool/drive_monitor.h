// Keeps the states in a DriveSet current as drives fail and come back.

#pragma once

#include <string>
#include <vector>

#include "storage/erasure/drive_set.h"

namespace embank {

// Thread-safe.
class DriveMonitor {
 public:
  virtual ~DriveMonitor() = default;

  // Leaves out the drives that have gone, notes the others' free space, and takes back those that
  // work again or were replaced. A drive that keeps failing is tried ever more rarely. `force`
  // tries all of them now.
  virtual void Probe(bool force) = 0;

  // Why a drive may lack pieces, such as "it was empty"; empty if it lacks none.
  virtual std::string HealingReasonOf(size_t /*index*/) const { return ""; }
  // Says that nothing is lacking on the drives that were in use at `as_of`.
  virtual void NoteHealed(DriveChanges /*as_of*/) {}

  // The last known paths of the store's drives that the server was started without.
  virtual std::vector<std::string> omitted_drives() const { return {}; }

  // A message for each drive in use that had a disk of its own, and is not on one now.
  virtual std::vector<std::string> displacements() const { return {}; }
};

}  // namespace embank
