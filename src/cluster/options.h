// How a server takes part in a cluster.

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "src/cluster/etcd/etcd_client.h"
#include "src/transport/credentials.h"

namespace embank {

// The flags of `embank serve` that go with --etcd.
struct NodeOptions {
  EtcdOptions etcd;
  std::string cluster = "embank";
  std::string name;
  std::string advertise;
  std::string zone;
  std::optional<int> servers;  // Without it, a server founds no cluster and waits for one.
  int lease_seconds = 3;
  double rebuild_after_seconds = 30;
  uint64_t rebuild_bytes_per_second = uint64_t{64} << 20;
  bool keeps_standbys = true;
  bool recover_etcd = false;
  std::vector<std::string> recover_without;  // Servers whose pieces were all rebuilt elsewhere.

  // These follow from the other flags.
  std::optional<int> parity;
  Credentials credentials;  // For calling the other servers.
  bool may_found = true;
  bool allow_shared_disks = false;
  absl::Duration drive_timeout = absl::Seconds(5);
  std::function<bool()> interrupted = [] { return false; };  // Ends a start that is waiting.
};

}  // namespace embank
