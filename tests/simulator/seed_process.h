// One seed's simulation, in a real process of its own.

#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>

#include "tests/simulator/storms.h"

namespace embank::sim {

// A simulation leaves its crashed servers in memory and ends at its first failure, and a bug may
// crash it for real. So it gets a process, and a scratch folder in memory for the working copies.
class SeedProcess {
 public:
  SeedProcess(uint64_t seed, const std::function<Tally()>& simulate);
  SeedProcess(const SeedProcess&) = delete;
  SeedProcess& operator=(const SeedProcess&) = delete;
  // Removes the folder. The process has been waited for.
  ~SeedProcess();

  uint64_t seed() const { return seed_; }
  pid_t pid() const { return pid_; }

  // These two are for after the process has ended.
  const Tally& tally() const { return *tally_; }
  std::string ReadTrace() const;

 private:
  [[noreturn]] void Simulate(const std::function<Tally()>& simulate) const;

  const uint64_t seed_;
  std::string folder_ = "/dev/shm/embank-simulator-XXXXXX";
  Tally* tally_;  // In memory that both processes share.
  pid_t pid_ = 0;
};

}  // namespace embank::sim
