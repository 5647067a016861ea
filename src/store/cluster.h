// What a store needs of the other servers. Node implements it for a real cluster, and
// single_server.h for a store that is alone.

#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "src/store/owner.h"

namespace embank {
namespace stored {
class NamespaceRecord;
}  // namespace stored

// Thread-safe.
class Cluster {
 public:
  // Some shards, and the other server that owns them.
  struct Share {
    std::shared_ptr<Owner> owner;
    std::vector<uint32_t> shards;
  };
  // A lock that is held until this object is destroyed or the server's session ends.
  using Lock = std::shared_ptr<void>;

  // The whole catalog at one moment.
  struct CatalogListing {
    std::vector<Catalog::Entry> entries;
    std::set<uint64_t> sessions;  // Those that may still be serving.
  };

  virtual ~Cluster() = default;

  // True in a cluster: the store only follows the catalog, and is told which shards to open and to
  // close. False on a single server: nobody else edits the catalog, and the store opens all shards
  // itself.
  virtual bool assigns_shards() const = 0;

  // OK means that this server's session has not ended, so it still owns its shards and has applied
  // every edit that has been announced. Unavailable otherwise.
  virtual absl::Status CheckLease() const = 0;

  // Reads the current catalog and applies it to the store.
  virtual absl::Status Refresh() = 0;
  // As of some moment during the call. It fails if the catalog may have lost data.
  virtual absl::StatusOr<CatalogListing> ReadCatalog() = 0;
  // Calls Refresh, and waits until every server has either applied all edits so far or lost its
  // session. An edit is a commit that writes layout::kEditKey.
  virtual absl::Status Announce() = 0;

  // Waits until no server is closing the shards of a namespace that was dropped or restored, after
  // which their files can be removed. Unavailable: the time ran out.
  virtual absl::Status AwaitClosedShards(absl::Duration timeout) = 0;

  // Groups these shards by their owners. None of them may be open on this server. Unavailable: one
  // of them has no owner at the moment.
  virtual absl::StatusOr<std::vector<Share>> Locate(const stored::NamespaceRecord& space,
                                                    Owner::Shards shards) = 0;

  // Has every other server that is up run Store::RemoveOldCopies.
  virtual absl::Status RemoveOldCopiesElsewhere(const stored::NamespaceRecord& space,
                                                Owner::Shards shards) = 0;

  // Makes the checkpoint calls of all servers on one namespace run one at a time. Correctness does
  // not depend on the lock, so losing it is safe.
  virtual absl::StatusOr<Lock> LockNamespace(const std::string& name) = 0;

  virtual uint64_t session() const = 0;
  virtual bool IsLive(uint64_t session) const = 0;

  virtual uint64_t id() const = 0;
  // Returns a writer number that is higher than any that a server of this cluster has issued.
  virtual absl::StatusOr<uint64_t> NewWriterNumber() = 0;
  // False if NewWriterNumber is known not to have returned this number.
  virtual bool MayHaveIssued(uint64_t writer) const = 0;
  virtual uint32_t servers() const = 0;
  // Whether another server could take this one's shards.
  virtual bool HasSuccessors() const = 0;
};

}  // namespace embank
