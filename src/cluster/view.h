// The cluster as the catalog had it at one moment.

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embank/stored/cluster.pb.h"
#include "src/cluster/etcd/etcd_catalog.h"
#include "src/shard/shard_claim.h"

namespace embank {

// The keys that only a cluster has. src/store/layout.h has the others.
namespace layout {

inline constexpr char kClusterKey[] = "cluster";
// These are followed by a server's name.
inline constexpr char kMemberKeys[] = "members/";
inline constexpr char kLiveKeys[] = "live/";
inline constexpr char kRecoveryKeys[] = "recovery/";
// This is followed by a namespace's name.
inline constexpr char kLockKeys[] = "locks/";
// Says why a server does not trust the catalog, so that no other does.
inline constexpr char kDistrustKey[] = "distrust";

std::string FetchKey(const stored::NamespaceRecord& space, uint32_t index);

}  // namespace layout

struct ClusterView {
  struct Server {
    std::string name;
    stored::MemberRecord member;
    std::optional<stored::LiveRecord> live;

    Tenant tenant() const { return {name, live ? live->session() : 0}; }
    bool is_in(stored::LiveRecord::State state) const { return live && live->state() == state; }
  };
  struct ShardEntry {
    stored::ShardRecord record;
    uint64_t revision = 0;
    const Server* owner = nullptr;  // Null if the shard is free.
  };

  static absl::StatusOr<std::shared_ptr<const ClusterView>> Of(
      std::shared_ptr<const EtcdCatalog::Image> image);

  // Null if there is none.
  const Server* Named(const std::string& name) const;
  const Server* WithDrive(uint64_t drive) const;
  absl::StatusOr<ShardEntry> ShardAt(const stored::NamespaceRecord& space, uint32_t index) const;

  // The names of the servers that can take shards.
  std::vector<std::string> Takers() const;
  // Whether these are enough to write, so that moving a shard to one does any good.
  bool AllowsMoves() const { return std::ssize(Takers()) > cluster.parity_pieces(); }

  // Unavailable: too many of the servers that have the shard's journal are gone. Names them.
  absl::Status CheckCanOpen(const stored::ShardRecord& shard) const;
  // Such as "; servers a, b are down"; empty if none is.
  std::string NameDown() const;

  std::shared_ptr<const EtcdCatalog::Image> image;
  stored::ClusterRecord cluster;
  std::map<std::string, Server> servers;
};

}  // namespace embank
