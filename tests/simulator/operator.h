// What an operator does with `embank status`, `heal`, `parity` and `drain`.

#pragma once

#include "tests/simulator/world.h"

namespace embank::sim {

// Waits until the status has no problem, and says that all of the parity may be lost. With
// `thorough` it first has every byte read, which alone finds all rot.
void AwaitHealth(World& world, bool thorough);

// Asks for World::parity until all that is stored has it.
void ChangeParity(World& world);

// Drains a server. As soon as the cluster says that it can do without it, the machine is switched
// off for good and forgotten. With `undo_after`, the drain is called off after that time instead.
void Drain(World& world, Machine& machine, std::optional<absl::Duration> undo_after);

}  // namespace embank::sim
