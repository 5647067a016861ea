// A whole server: a store behind gRPC and the direct lane, with its metrics port.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "src/cluster/options.h"

namespace embank {

// The flags of `embank serve`.
struct ServerOptions {
  std::string data;
  std::vector<std::string> drives;
  std::optional<int> parity;
  std::string listen = "127.0.0.1:7421";
  std::string metrics = "127.0.0.1:9421";
  std::optional<uint32_t> shards;
  uint64_t memory_bytes = uint64_t{2} << 30;
  bool sync_always = true;
  bool create_if_missing = true;
  std::string token_file;
  TlsFiles tls;
  bool client_certs = true;  // With a `tls.ca`, whether callers must show a certificate.
  bool insecure = false;
  bool lane = true;
  double drive_timeout_seconds = 5;
  uint64_t scrub_bytes_per_second = uint64_t{16} << 20;
  double scrub_interval_seconds = 24 * 60 * 60;
  bool accept_lost_tail = false;
  bool allow_shared_disks = false;
  NodeOptions node;

  bool in_cluster() const { return !node.etcd.endpoints.empty(); }
};

class Server {
 public:
  // Binds both ports, and then opens the store; returns when the server takes calls. A port or a
  // folder that is taken is reported before anything is written.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);

  virtual ~Server() = default;

  // HOST:PORT, with the ports that were really bound.
  virtual std::string address() const = 0;
  virtual std::string metrics_address() const = 0;

  // In a cluster, first hands the shards over. Finishes the calls in flight, refusing new ones, and
  // shuts the store down.
  virtual absl::Status Stop() = 0;
};

}  // namespace embank
