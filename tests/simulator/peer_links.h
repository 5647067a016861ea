// The servers' calls to each other, over the simulated network.

#pragma once

#include "src/cluster/peer/peer_link.h"

namespace embank::sim {

class World;

// A server's address is the name of its machine. Only calls on shards are ever repeated: a drive's
// appends go over one connection, and nothing sends them again.
PeerLinks::Opener SimulatedLinks(World& world);

}  // namespace embank::sim
