// The shape and the settings of a simulated deployment.

#pragma once

#include <string>

#include "src/store/store.h"

namespace embank::sim {

struct Setup {
  // Small budgets and short intervals, so that a few rows bring about write-backs and snapshots.
  static Setup Small(bool is_cluster, int drives, int parity);
  // The seed picks the layout and varies the settings.
  static Setup Random();

  // Such as "cluster 4+2".
  std::string layout() const;
  std::string ToString() const;

  bool is_cluster = false;
  int drives = 1;  // In a cluster, each has a server of its own.
  int parity = 0;
  int lease_seconds = 3;
  double rebuild_after_seconds = 30;
  bool keeps_standbys = true;
  absl::Duration drive_timeout = absl::Seconds(5);  // In a cluster.
  StoreOptions store;
};

}  // namespace embank::sim
