// The serving end of the direct lane.

#pragma once

#include <list>

#include "src/transport/credentials.h"
#include "storage/base/mutex.h"
#include "storage/base/thread.h"

namespace embank {

class Metrics;
struct ServerState;

// Each connection has a thread, which takes one call after another. Thread-safe.
class LaneService {
 public:
  // Further callers are turned away, and so use gRPC.
  static constexpr size_t kMostConnections = 1024;

  // `state` and `metrics` outlive the service. If `tls` has a certificate, it takes only callers
  // that speak TLS, and otherwise only those that do not.
  LaneService(ServerState& state, Metrics& metrics, TlsFiles tls);
  // Finishes the calls whose requests have arrived, and hangs up.
  ~LaneService();

  // Takes over a connection whose greeting is unread.
  void Take(int fd) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  class Connection;

  // Sends heartbeats to the callers of long calls, and removes the connections that have ended.
  void Watch() ABSL_LOCKS_EXCLUDED(mu_);

  ServerState& state_;
  Metrics& metrics_;
  const TlsFiles tls_;
  Mutex mu_;
  std::list<Connection> connections_ ABSL_GUARDED_BY(mu_);
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;

  Thread watcher_;
};

}  // namespace embank
