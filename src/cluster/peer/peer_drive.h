// Another server's drive.

#pragma once

#include <memory>
#include <string>

#include "src/cluster/peer/peer_link.h"
#include "storage/drive/drive.h"

namespace embank {

// The drive with that id on server `name`, as server `caller` uses it. After a call whose outcome
// is open, no other is made until the host has ruled out that it still lands; that also ends the
// files that were open.
std::shared_ptr<Drive> NewPeerDrive(std::shared_ptr<const PeerLinks> links, std::string name,
                                    uint64_t id, std::string caller);

}  // namespace embank
