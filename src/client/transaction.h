// Sends the calls of one update so that it takes effect whole or not at all.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "src/client/connection.h"

namespace embank {

// Makes the messages of one call by one of the routes, without writer, shards and transaction.
using UpdateCallMaker =
    absl::FunctionRef<std::vector<v1::UpdateRequest>(size_t call, size_t route)>;

// A transaction of one message that is on its way. A lookup that asks all of its servers can
// include it; see v1::LookupRequest.
struct SentUpdate {
  std::shared_ptr<const Routes> routes;
  std::vector<size_t> asked;
  v1::Writer writer;
};

// Makes `calls` calls, in turn, by each of the `asked` routes. If that is more than one in all,
// they go through both phases of a v1::Transaction. `begin` is told of each writer that is tried.
absl::Status SendUpdate(Connection& connection, const Routes& routes, std::span<const size_t> asked,
                        size_t calls, UpdateCallMaker make,
                        absl::FunctionRef<void(const v1::Writer&)> begin);

}  // namespace embank
