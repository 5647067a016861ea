// What a store needs of the other servers, if there are any.

#pragma once

#include <cstdint>
#include <memory>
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
  // Shards that one other server has.
  struct Share {
    std::shared_ptr<Owner> owner;
    std::vector<uint32_t> shards;
  };
  // Held while this lives, or until the server's session ends.
  using Lock = std::shared_ptr<void>;

  // OK means that this server's session has not ended yet. So its shards are still its own, and it
  // knows of every edit that has been announced. Unavailable otherwise.
  virtual absl::Status CheckLease() const = 0;

  // Has the store follow the catalog as it is now.
  virtual absl::Status Refresh() = 0;
  // Refreshes, and waits until every server has followed all edits so far or lost its session. An
  // edit is a commit that puts layout::kEditKey.
  virtual absl::Status Announce() = 0;

  // Where these shards are, none of which is open here. Unavailable: one is nowhere just now.
  virtual absl::StatusOr<std::vector<Share>> Locate(const stored::NamespaceRecord& space,
                                                    Owner::Shards shards) = 0;

  // Queues the checkpoint calls of all servers. Nothing is unsafe if it is lost.
  virtual absl::StatusOr<Lock> LockNamespace(const std::string& name) = 0;

  virtual uint64_t session() const = 0;
  virtual bool IsLive(uint64_t session) const = 0;

  virtual uint64_t id() const = 0;
  // Higher than any that a server of this cluster has had before.
  virtual absl::StatusOr<uint64_t> NewWriterNumber() = 0;
  virtual uint32_t servers() const = 0;
  // Whether another server could take this one's shards.
  virtual bool HasSuccessors() const = 0;

 protected:
  ~Cluster() = default;
};

}  // namespace embank
