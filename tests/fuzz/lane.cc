// The input is what a caller sends on the direct lane. Each request that is taken must come back
// the same when it is sent on.

#include <sys/socket.h>

#include <array>
#include <cstdlib>

#include "embank/v1/embank.pb.h"
#include "src/lane/parcels.h"
#include "src/table/limits.h"
#include "tests/fuzz/support.h"

namespace embank::lane {
namespace {

// All input has arrived beforehand, so nothing may wait.
constexpr Patience kNone = {absl::InfinitePast()};

void Require(bool holds) {
  if (!holds) std::abort();
}

struct Pair {
  static std::array<int, 2> Open() {
    std::array<int, 2> fds{};
    Require(socketpair(AF_UNIX, SOCK_STREAM, 0, fds.data()) == 0);
    return fds;
  }

  std::array<int, 2> fds = Open();
  Socket near{fds[0]};
  Socket far{fds[1]};
};

template <typename Message>
absl::Status TakeAndEcho(const Socket& socket, const Head& head) {
  Message taken;
  if (absl::Status status = ReceiveParcel(socket, head, ParcelOf(taken), kNone); !status.ok())
    return status;
  const Pair pair;
  Message echoed;
  Require(SendParcel(pair.near, head, ParcelOf(taken), kNone).ok());
  const absl::StatusOr<Head> again = ReceiveHead(pair.far, kNone);
  Require(again.ok() && ReceiveParcel(pair.far, *again, ParcelOf(echoed), kNone).ok());
  Require(echoed.SerializeAsString() == taken.SerializeAsString() && pair.far.is_quiet());
  return absl::OkStatus();
}

absl::Status TakeFrame(const Socket& socket, const Head& head) {
  absl::Status error;
  switch (head.kind) {
    case 0:
      return TakeAndEcho<v1::LookupResponse>(socket, head);
    case static_cast<uint32_t>(Method::kLookup):
      return TakeAndEcho<v1::LookupRequest>(socket, head);
    case static_cast<uint32_t>(Method::kUpdate):
      return TakeAndEcho<v1::UpdateRequest>(socket, head);
    case static_cast<uint32_t>(Method::kDrive):
      return SkipBody(socket, head, kNone);
    default:
      return ReceiveError(socket, head, error, kNone);
  }
}

}  // namespace
}  // namespace embank::lane

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace embank::lane;
  const Pair pair;
  Require(pair.near.Send({{{reinterpret_cast<const char*>(data), size}}}, kNone).ok());
  pair.near.Sever();
  for (auto head = ReceiveHead(pair.far, kNone);
       head.ok() && head->body_bytes() <= embank::kMaxMessageBytes;
       head = ReceiveHead(pair.far, kNone)) {
    if (!ReceiveToken(pair.far, *head, kNone).ok()) break;
    const int before = pair.far.pending_bytes();
    const absl::Status taken = TakeFrame(pair.far, *head);
    Require(taken.ok() ? std::cmp_equal(before - pair.far.pending_bytes(), head->body_bytes())
                       : absl::IsInvalidArgument(taken) || absl::IsUnavailable(taken));
    if (!taken.ok()) break;
  }
  return 0;
}
