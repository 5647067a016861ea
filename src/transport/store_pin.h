// Pins a client to the first store that it talks to. Another one may appear at the same address, as
// when a server starts without its disk and creates an empty store.

#pragma once

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"

namespace grpc {
class ClientContext;
class ServerContext;
}  // namespace grpc

namespace embank {

// The id of a client's store. Thread-safe.
class StorePin {
 public:
  // Whether the client may use the store with this id. The first id that it is given is pinned.
  bool Accept(uint64_t store);

  // Has the server refuse the call unless it has the pinned store, if there is one.
  void Attach(grpc::ClientContext& context) const;
  // The same for the store id that the server sent in a finished call. True if it sent none.
  bool Accept(const grpc::ClientContext& context);

 private:
  std::atomic<uint64_t> id_ = 0;
};

// The server's side, to be called before it reads the request. Sends `store` to a caller that has
// not pinned it. FailedPrecondition: the caller has pinned another store. InvalidArgument: its
// metadata is no id.
absl::Status CheckPinnedStore(grpc::ServerContext& context, uint64_t store);

}  // namespace embank
