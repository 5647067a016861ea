// Sends the calls of one update so that it takes effect whole or not at all.

#pragma once

#include <span>
#include <vector>

#include "src/client/connection.h"

namespace embank {

// Makes the messages of one call by one of the routes, without writer, shards and transaction.
using UpdateCallMaker =
    absl::FunctionRef<std::vector<v1::UpdateRequest>(size_t call, size_t route)>;

// Makes `calls` calls, in turn, by each of the `asked` routes. If that is more than one in all,
// they go through both phases of a v1::Transaction.
absl::Status SendUpdate(Connection& connection, const Routes& routes, std::span<const size_t> asked,
                        size_t calls, UpdateCallMaker make);

}  // namespace embank
