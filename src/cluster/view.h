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
#include "storage/journal/journal_recovery.h"

namespace embank {

// The keys that only a cluster has. src/store/layout.h has the others.
namespace layout {

inline constexpr char kClusterKey[] = "cluster";
// These are followed by a server's name.
inline constexpr char kMemberKeys[] = "members/";
inline constexpr char kLiveKeys[] = "live/";
inline constexpr char kRecoveryKeys[] = "recovery/";
// This is followed by a session's id, in decimal.
inline constexpr char kSessionKeys[] = "sessions/";
// This is followed by a namespace's name.
inline constexpr char kLockKeys[] = "locks/";
// Holds the reason why a server does not trust the catalog. While it exists, no server does.
inline constexpr char kDistrustKey[] = "distrust";

std::string FetchKey(const stored::NamespaceRecord& space, uint32_t index);
std::string SessionKey(uint64_t session);

}  // namespace layout

// Records that a session may be answering lookups. The record is not attached to the lease, so it
// survives if etcd ends the lease too early. It is erased only once the session can no longer
// answer. See Session.
struct SessionRecord {
  std::string server;
  uint64_t drive = 0;
  int64_t lease = 0;
  int64_t lease_seconds = 0;  // As etcd granted it.
  int64_t grace_ms = 0;       // How long the session serves after it has last confirmed itself.
  bool suspected = false;     // Another server has found its lease overdue for renewal.

  static absl::StatusOr<SessionRecord> Parse(const Catalog::Entry& entry);
  // The fields in this order, with spaces between them.
  std::string Serialize() const;
};

struct ClusterView {
  struct Server {
    std::string name;
    stored::MemberRecord member;
    std::optional<stored::LiveRecord> live;

    OwnerId owner_id() const { return {name, live ? live->session() : 0}; }
    // A server of release 0.1.0 that calls a drain off leaves the second field as it is.
    bool is_drained() const { return member.draining() && member.drained(); }
    bool is_in(stored::LiveRecord::State state) const { return live && live->state() == state; }
  };
  struct SessionEntry {
    SessionRecord record;
    uint64_t revision = 0;
    bool live = false;  // Otherwise its lease has ended.
  };
  struct ShardEntry {
    stored::ShardRecord record;
    uint64_t revision = 0;
    const Server* owner = nullptr;  // Null if no live session has the shard.
  };

  static absl::StatusOr<std::shared_ptr<const ClusterView>> Of(
      std::shared_ptr<const EtcdCatalog::Image> image);

  // Null if there is none.
  const Server* Named(const std::string& name) const;
  const Server* WithDrive(uint64_t drive) const;
  absl::StatusOr<ShardEntry> ShardAt(const stored::NamespaceRecord& space, uint32_t index) const;

  // Whether that server can take snapshots and hand its shards over.
  bool IsAble(const std::string& name) const;
  // The names of the servers that can take shards.
  std::vector<std::string> EligibleServers() const;
  // Whether enough servers are eligible to accept writes. Otherwise moving a shard would not help.
  bool AllowsMoves() const { return std::ssize(EligibleServers()) > cluster.parity_pieces(); }

  // The servers that are not being drained, up or down.
  int ServersInUse() const;
  // The least parity that a journal which some shard needs may have.
  int LeastParity() const {
    return cluster.has_former_parity() ? cluster.former_parity() : cluster.parity_pieces();
  }

  // The drives that have the journals which a shard needs.
  absl::StatusOr<std::vector<DriveGroup>> JournalDrivesOf(const stored::ShardRecord& shard) const;
  // Unavailable: too many of the servers that hold the shard's journal are gone. The message names
  // the servers that are down.
  absl::Status CheckJournal(const stored::ShardRecord& shard) const;
  // The same, and also Unavailable while a former owner may still be answering lookups.
  absl::Status CheckCanOpen(const stored::ShardRecord& shard) const;
  // A suffix for error messages, such as "; servers a, b are down". Empty if all servers are up.
  std::string NameDown() const;

  std::shared_ptr<const EtcdCatalog::Image> image;
  stored::ClusterRecord cluster;
  std::map<std::string, Server> servers;
  std::map<uint64_t, SessionEntry> sessions;  // By id. Servers of release 0.1.0 record none.
};

}  // namespace embank
