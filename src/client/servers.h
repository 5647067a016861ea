// The servers that a client knows, and which of them has each shard.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "embank/v1/cluster.pb.h"
#include "storage/base/mutex.h"

namespace embank {

// Shards that one server has. With nothing set: all shards, and any server.
struct Route {
  std::string address;
  v1::ShardSet only;
};

// The routes that together cover all shards of a namespace.
struct Routes {
  static Routes Of(const v1::ShardMap& map);

  std::vector<Route> routes;
  std::vector<uint32_t> route_of_shard;
};

// Chooses the server for each attempt, and says when to fetch a new shard map. Any server takes any
// call and forwards what it does not own, so a map that is out of date costs only time. The Python
// client follows the same rules; tests/python/test_client_retries.py holds both to them.
// Thread-safe.
class Servers {
 public:
  // `addresses` are separated by commas.
  explicit Servers(const std::string& addresses);

  // Returns `wanted`, unless it is empty or has just failed. Otherwise returns the first address
  // that has never failed, or else the one whose last failure is the oldest.
  std::string Choose(const std::string& wanted) const;
  // Also marks the map as stale.
  void NoteFailure(const std::string& address);
  bool are_several() const;

  // Null if a map must be fetched before the next lookup or update.
  std::shared_ptr<const Routes> routes() const;
  // Whether the list of a cluster's servers, which comes with the map, is missing or stale.
  bool needs_discovery() const;

  std::shared_ptr<const Routes> TakeMap(const v1::ShardMap& map);
  // For a map from the client's options, which NoteTable leaves in place.
  void TakeGivenMap(const v1::ShardMap& map);
  // Shards may have moved. The map stays in use until it is 250 ms old, which limits how often a
  // new one is fetched. Has no effect on the map of a single server.
  void MarkMapStale();
  // The namespace may be a new one with another number of shards, for which the servers would
  // refuse calls that go by the old map.
  void ForgetMap();
  // Forgets the map if the table is new to this client, since its namespace may be new too.
  void NoteTable(const std::string& name, uint64_t uid);

 private:
  absl::Time FailureOf(const std::string& address) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  bool IsRefreshDue() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  mutable Mutex mu_;
  std::vector<std::string> known_ ABSL_GUARDED_BY(mu_);  // Those given, and then those of the map.
  const size_t given_;
  std::map<std::string, absl::Time> failures_ ABSL_GUARDED_BY(mu_);
  std::map<std::string, uint64_t> table_uids_ ABSL_GUARDED_BY(mu_);
  std::shared_ptr<const Routes> routes_ ABSL_GUARDED_BY(mu_);
  absl::Time mapped_at_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
  bool map_is_stale_ ABSL_GUARDED_BY(mu_) = false;
  bool map_is_given_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace embank
