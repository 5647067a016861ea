// This server's shards, as its peers use them.

#pragma once

#include "absl/functional/function_ref.h"
#include "src/store/store.h"

namespace embank {
namespace peer {
class ShardRequest;
class ShardResponse;
}  // namespace peer

// What serving a request takes, at most. Its payload need not have arrived.
uint64_t MemoryBytesFor(const Store& store, const peer::ShardRequest& request);

// Carries out a request that has all its payload, and never forwards it. `send` takes each message
// of the answer, and returns whether the caller is still there.
absl::Status ServeShards(const Store& store, const peer::ShardRequest& request,
                         absl::FunctionRef<bool(const peer::ShardResponse&)> send);

}  // namespace embank
