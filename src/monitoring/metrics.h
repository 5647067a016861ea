// The server's Prometheus metrics. docs/monitoring.md lists them.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace embank {

class ObservedServer;

// Amounts of clients' work, in all or in a second.
struct Traffic {
  double rows_looked_up = 0;
  double rows_updated = 0;
  double calls = 0;
  double failed_calls = 0;
};

// Thread-safe.
class Metrics {
 public:
  // `methods` are the names that RecordCall will be given.
  Metrics(const ObservedServer& server, const std::vector<std::string>& methods);
  ~Metrics();

  // `rows` counts the ids that the call read or wrote.
  void RecordCall(absl::string_view method, absl::StatusCode code, absl::Duration time,
                  uint64_t rows);

  // Of all calls that were recorded.
  Traffic traffic() const;

  // All metrics in Prometheus's text format. Those of the store's state are read just now.
  std::string Render() const;

 private:
  struct Calls;

  const ObservedServer& server_;
  const std::unique_ptr<Calls> calls_;
};

}  // namespace embank
