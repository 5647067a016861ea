// An Owner that forwards its calls to the server that has the shards.

#pragma once

#include <memory>

#include "src/cluster/peer/peer_link.h"
#include "src/store/owner.h"

namespace embank {
namespace stored {
class NamespaceRecord;
}  // namespace stored

// shard_host.h is the other end.
std::shared_ptr<Owner> NewRemoteOwner(std::shared_ptr<PeerLink> link,
                                      const stored::NamespaceRecord& space);

// Has that server run Store::RemoveOldCopies.
absl::Status RemoveOldCopiesAt(std::shared_ptr<PeerLink> link, const stored::NamespaceRecord& space,
                               Owner::Shards shards);

}  // namespace embank
