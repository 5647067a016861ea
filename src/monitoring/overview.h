// The facts that the status page shows.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "embank/v1/embank.pb.h"
#include "src/monitoring/disks.h"

namespace embank {

class ObservedServer;

struct Overview {
  struct Space {
    std::string name;
    std::vector<v1::TableInfo> tables;
    std::vector<v1::CheckpointInfo> checkpoints;  // The oldest is first.
  };

  // In a cluster this asks the other servers, and may wait some seconds for one that hangs.
  static Overview Of(const ObservedServer& server);

  absl::Time time;
  absl::Duration uptime;
  uint64_t resident_bytes = 0;
  bool ready = false;
  bool stopping = false;

  // These are empty until the store is open.
  std::optional<v1::GetStatusResponse> status;
  bool writable = false;
  std::vector<Disk> disks;
  std::vector<Space> namespaces;
  bool tables_are_partial = false;  // Some count only this server's shards.
};

}  // namespace embank
