// What the Client's calls share in building and checking their requests.

#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "src/client/batching.h"
#include "src/client/client.h"
#include "src/client/connection.h"
#include "src/table/table.h"
#include "storage/base/status.h"

namespace embank {

inline size_t DimOf(const v1::TableInfo& table) { return table.definition().dim(); }

inline size_t BytesPerRow(size_t floats) { return sizeof(int64_t) + floats * sizeof(float); }

v1::TableRef RefOf(const v1::TableInfo& table);

// A request that names one table.
template <typename Request>
Request About(const Connection& connection, const v1::TableRef& table) {
  auto request = connection.NewRequest<Request>();
  *request.mutable_table() = table;
  return request;
}

template <typename Response, typename Request>
absl::StatusOr<Response> Ask(Connection& connection, const std::string& method,
                             const Request& request) {
  Response response;
  RETURN_IF_ERROR(connection.Call(method, request, response));
  if constexpr (requires { response.generation(); }) {
    connection.NoteGeneration(request.generation(), response.generation());
  }
  return response;
}

// InvalidArgument, with the table's name before the message.
absl::Status Invalid(const v1::TableInfo& table, absl::string_view message);

// A Table with the server's own checks. A call of several messages runs them first, because no
// server sees all of the input before it changes rows.
absl::StatusOr<std::shared_ptr<const Table>> CheckerFor(const v1::TableInfo& table);

// Checks that `floats` values, called `what` in errors, are a row for each id or each bag.
absl::Status CheckLength(const v1::TableInfo& table, absl::string_view what, size_t floats,
                         const FeatureSize& size);

// InvalidArgument: the offsets or the weights do not go with the ids.
absl::StatusOr<FeatureSize> SizeOf(const v1::TableInfo& table, std::span<const int64_t> ids,
                                   const std::optional<BagsView>& bags);

// Fills `message` with a run of bags that SizeOf has accepted, and returns the bytes of their ids.
std::string PutBags(const BagsView& bags, std::span<const int64_t> ids, const Piece& piece,
                    v1::Bags& message);

}  // namespace embank
