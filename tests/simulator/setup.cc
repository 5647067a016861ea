#include "tests/simulator/setup.h"

#include <array>
#include <tuple>

#include "absl/strings/str_format.h"
#include "tests/simulator/chance.h"

namespace embank::sim {

Setup Setup::Small(bool is_cluster, int drives, int parity) {
  return {.is_cluster = is_cluster,
          .drives = drives,
          .parity = parity,
          .store = {.shards = 3,
                    .memory = MemoryPlan::For(kLeastMemoryBytes),
                    .policy = {.journal_floor_bytes = 4 * kKiB, .longest_age = absl::Seconds(20)},
                    .healer = {.scrub_interval = absl::Seconds(40)}}};
}

Setup Setup::Random() {
  // The small clusters come twice, since they are quick and have the least to spare.
  constexpr auto kLayouts = std::to_array<std::tuple<bool, int, int>>({{false, 1, 0},
                                                                       {false, 3, 1},
                                                                       {false, 4, 2},
                                                                       {false, 6, 2},
                                                                       {true, 2, 0},
                                                                       {true, 2, 1},
                                                                       {true, 3, 1},
                                                                       {true, 3, 1},
                                                                       {true, 4, 1},
                                                                       {true, 4, 2},
                                                                       {true, 4, 2},
                                                                       {true, 5, 2},
                                                                       {true, 6, 1},
                                                                       {true, 6, 2}});
  Setup setup = std::apply(Small, OneOf(kLayouts));
  setup.lease_seconds = Between(2, 4);
  setup.rebuild_after_seconds = Chance(0.5) ? 30 : Between(0, 5);
  setup.store.shards = Between(1, 5);
  setup.store.sync = Chance(0.7) ? SyncMode::kAlways : SyncMode::kInterval;
  setup.store.policy.journal_floor_bytes = kKiB << Between(0, 5);
  if (Chance(0.25)) setup.store.policy.journal_cap_bytes = 256 * kKiB << Between(0, 3);
  if (Chance(0.25)) setup.store.memory.row_cache_bytes = kKiB * Between(32, 160);
  setup.keeps_standbys = Chance(0.7);
  return setup;
}

std::string Setup::layout() const {
  return absl::StrFormat("%s %d+%d", is_cluster ? "cluster" : "server", drives - parity, parity);
}

std::string Setup::ToString() const {
  return absl::StrFormat(
      "%s, %d shards, sync %s, lease %d s, rebuilding after %g s, row cache %s, snapshots at %s",
      layout(), *store.shards, store.sync == SyncMode::kAlways ? "always" : "interval",
      lease_seconds, rebuild_after_seconds, HumanBytes(store.memory.row_cache_bytes),
      HumanBytes(store.policy.journal_floor_bytes));
}

}  // namespace embank::sim
