#include "storage/base/random.h"

#include "absl/random/random.h"
#include "storage/base/simulation.h"

namespace embank {

uint64_t RandomBits() {
  return Simulation::active ? Simulation::active->RandomBits() : absl::BitGen()();
}

}  // namespace embank
