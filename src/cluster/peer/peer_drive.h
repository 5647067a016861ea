// Another server's drive.

#pragma once

#include <memory>
#include <string>

#include "src/cluster/peer/peer_link.h"
#include "storage/drive/drive.h"

namespace embank {

// Returns the drive `id` of server `name`, for use by server `caller`. After a call whose outcome
// is unknown, the drive attaches to the host again before it makes another call. That ensures that
// the earlier call can no longer take effect, and closes the files that were open.
std::shared_ptr<Drive> NewPeerDrive(std::shared_ptr<const PeerLinks> links, std::string name,
                                    uint64_t id, std::string caller);

}  // namespace embank
