// The simulator's random test: storms of faults on a job, with a check of the store after each.

#pragma once

#include <array>
#include <cstdint>

#include "tests/simulator/faults.h"

namespace embank::sim {

// What one seed has done. It is plain data, since it is passed between real processes.
struct Tally {
  std::array<char, 16> layout{};
  std::array<uint64_t, Faults::kKinds> faults{};
  uint64_t disturbed_messages = 0;
  uint64_t updates = 0;
  uint64_t lookups = 0;
  uint64_t restores = 0;
  uint64_t copies = 0;
  double seconds = 0;  // Of virtual time.

  uint64_t total_faults() const;
  void Add(const Tally& other);
};

// Runs a deployment that the seed picks. After each storm, the store has to serve all its clients
// again and to become whole within a limited time.
Tally RunStorms();

}  // namespace embank::sim
