#include "src/transport/store_pin.h"

#include <grpcpp/client_context.h>
#include <grpcpp/server_context.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace embank {
namespace {

// In the metadata of both directions.
constexpr char kStoreKey[] = "embank-store";

std::string FormatStoreId(uint64_t store) {
  return absl::StrCat(absl::Hex(store, absl::kZeroPad16));
}

bool ParseStoreId(const grpc::string_ref& text, uint64_t& store) {
  return absl::SimpleHexAtoi({text.data(), text.size()}, &store);
}

}  // namespace

bool StorePin::Accept(uint64_t store) {
  uint64_t pinned = 0;
  return id_.compare_exchange_strong(pinned, store) || pinned == store;
}

void StorePin::Attach(grpc::ClientContext& context) const {
  if (const uint64_t pinned = id_; pinned != 0)
    context.AddMetadata(kStoreKey, FormatStoreId(pinned));
}

bool StorePin::Accept(const grpc::ClientContext& context) {
  const auto& metadata = context.GetServerInitialMetadata();
  const auto named = metadata.find(kStoreKey);
  uint64_t store = 0;
  return named == metadata.end() || !ParseStoreId(named->second, store) || Accept(store);
}

absl::Status CheckPinnedStore(grpc::ServerContext& context, uint64_t store) {
  const auto named = context.client_metadata().find(kStoreKey);
  uint64_t pinned = 0;
  if (named != context.client_metadata().end() && !ParseStoreId(named->second, pinned)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the metadata ", kStoreKey,
                     " is no store's id; send the 16 hexadecimal digits that the server gave"));
  }
  if (pinned == store) return absl::OkStatus();
  context.AddInitialMetadata(kStoreKey, FormatStoreId(store));
  if (pinned == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "the server has another store (%016x) than the one that this client has used (%016x), so the "
      "call is refused. A server founds an empty store if its disk is not mounted, or if its "
      "--data, --drive or --etcd is wrong; start it on the right store, and this client goes on. "
      "To use the other store, connect again",
      store, pinned));
}

}  // namespace embank
