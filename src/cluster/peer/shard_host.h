// Serves this server's shards to its peers. remote_owner.h is the calling end.

#pragma once

#include "absl/functional/function_ref.h"
#include "src/store/store.h"

namespace embank {
namespace peer {
class ShardRequest;
class ShardResponse;
}  // namespace peer

// The most memory that serving the request needs. Its payload need not have arrived yet.
uint64_t MemoryBytesFor(const Store& store, const peer::ShardRequest& request);

// Serves a request whose whole payload has arrived, and never forwards it. `send` is called with
// each message of the response, and returns whether the caller is still connected.
absl::Status ServeShards(const Store& store, const peer::ShardRequest& request,
                         absl::FunctionRef<bool(const peer::ShardResponse&)> send);

}  // namespace embank
