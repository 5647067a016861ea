// The servers that a client knows, and which of them has each shard.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "embank/v1/cluster.pb.h"

namespace embank {

// Shards that one server has. With nothing set: all shards, and any server.
struct Route {
  std::string address;
  v1::ShardSet only;
};

// A route to every shard of a namespace.
struct Routes {
  static Routes Of(const v1::ShardMap& map);

  std::vector<Route> routes;
  std::vector<uint32_t> route_of_shard;
};

// Any server takes any call, so what is known here only saves time. Thread-safe.
class Servers {
 public:
  // `addresses` are parted by commas.
  explicit Servers(const std::string& addresses);

  // `wanted`, unless it is empty or has just failed. Otherwise the address that failed longest ago.
  std::string Choose(const std::string& wanted) const;
  void NoteFailure(const std::string& address);
  bool are_several() const;

  // Null if it is time to ask for a map.
  std::shared_ptr<const Routes> routes() const;
  std::shared_ptr<const Routes> TakeMap(const v1::ShardMap& map);
  bool has_had_map() const;
  void DoubtMap();
  // For a namespace that is new, and may have another number of shards.
  void ForgetMap();

 private:
  absl::Time FailureOf(const std::string& address) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  mutable absl::Mutex mu_;
  std::vector<std::string> known_ ABSL_GUARDED_BY(mu_);  // Those given, and then those of the map.
  const size_t given_;
  std::map<std::string, absl::Time> failures_ ABSL_GUARDED_BY(mu_);
  std::shared_ptr<const Routes> routes_ ABSL_GUARDED_BY(mu_);
  absl::Time mapped_at_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
  bool doubted_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace embank
