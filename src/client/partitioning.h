// Splits a message's rows among the servers that own them.

#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "src/client/batching.h"
#include "src/client/servers.h"
#include "storage/base/bytes.h"

namespace embank {

// The rows of a piece that go by one route.
struct RouteRows {
  Piece piece;
  std::optional<std::vector<size_t>> picked;  // Rows of the feature. Unset: all of the piece.

  size_t rows() const { return picked ? picked->size() : piece.rows; }

  // The bytes of these rows, from a feature's `values` with `width` for each row.
  template <typename T>
  std::string Gather(std::span<const T> values, size_t width = 1) const {
    if (!picked) return BytesOf(values, piece, width);
    std::string bytes;
    T* next = ResizeToNumbers<T>(bytes, picked->size() * width).data();
    for (const size_t row : *picked) next = std::copy_n(&values[row * width], width, next);
    return bytes;
  }

  size_t RowAt(size_t place) const { return picked ? (*picked)[place] : piece.first_row + place; }
};

// Returns one RouteRows for each route. Bags are not split: every route gets all of them, and its
// server pools the ids that it owns.
std::vector<RouteRows> PartitionByRoute(const Routes& routes, const Piece& piece,
                                        std::span<const int64_t> ids, bool are_bags);

// The routes that have rows of these pieces, or else the first: a call does not depend on a server
// that it does not need.
std::vector<size_t> BusyRoutes(const Routes& routes,
                               std::span<const std::vector<RouteRows>> partitioned);

}  // namespace embank
