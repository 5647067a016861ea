// Puts RocksDB's clock, random ids and background work under the scheduler's control.

#pragma once

namespace embank::sim {

// For every LocalDb that is opened from now on. Its files stay real. Each compaction then runs in
// one step, a random time after RocksDB has asked for it, or at once when a thread waits for it.
void SimulateRocksDb();

}  // namespace embank::sim
