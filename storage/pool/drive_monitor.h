// Keeps a DriveSet true to the drives as they come and go.

#pragma once

#include <string>
#include <vector>

#include "storage/erasure/drive_set.h"

namespace embank {

// Thread-safe.
class Roll {
 public:
  virtual ~Roll() = default;

  // Leaves out the drives that have gone, notes the others' free space, and takes back those that
  // work again or were replaced. A drive that keeps failing is tried ever more rarely. `insist`
  // tries all at once.
  virtual void Probe(bool insist) = 0;

  // Why a drive may lack pieces, such as "it was empty"; or nothing.
  virtual std::string ArrivalOf(size_t /*index*/) const { return ""; }
  // Says that nothing is lacking on the drives that were in use at `as_of`.
  virtual void NoteHealed(DriveSet::Changes /*as_of*/) {}

  // Where the store's drives were last seen that are not in the set at all.
  virtual std::vector<std::string> absentees() const { return {}; }
};

}  // namespace embank
