// The input is what either end sends on the direct lane. Each request that is taken must come back
// the same when it is sent on.

#include <sys/socket.h>

#include <array>
#include <cstdlib>

#include "embank/v1/embank.pb.h"
#include "src/table/limits.h"
#include "src/transport/split_messages.h"
#include "tests/fuzz/support.h"

namespace embank::lane {
namespace {

// All input has arrived beforehand, so nothing may wait.
constexpr Timeouts kNone = {absl::InfinitePast()};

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
  if (absl::Status status = ReceiveSplitMessage(socket, head, SplitMessageOf(taken), kNone);
      !status.ok())
    return status;
  const Pair pair;
  Message echoed;
  Require(SendSplitMessage(pair.near, head, SplitMessageOf(taken), kNone).ok());
  const absl::StatusOr<Head> again = ReceiveHead(pair.far, kNone);
  Require(again.ok() && ReceiveSplitMessage(pair.far, *again, SplitMessageOf(echoed), kNone).ok());
  Require(echoed.SerializeAsString() == taken.SerializeAsString() && pair.far.is_quiet());
  return absl::OkStatus();
}

absl::Status TakeRequest(const Socket& socket, const Head& head) {
  switch (head.kind) {
    case static_cast<uint32_t>(Method::kLookup):
    case static_cast<uint32_t>(Method::kLookupInRuns):
      return TakeAndEcho<v1::LookupRequest>(socket, head);
    case static_cast<uint32_t>(Method::kUpdate):
      return TakeAndEcho<v1::UpdateRequest>(socket, head);
    default:
      return SkipBody(socket, head, kNone);
  }
}

void RequireRefusal(const absl::Status& status) {
  Require(absl::IsInvalidArgument(status) || absl::IsUnavailable(status));
}

void TakeRequests(const Socket& socket) {
  for (auto head = ReceiveHead(socket, kNone); head.ok() && head->body_bytes() <= kMaxMessageBytes;
       head = ReceiveHead(socket, kNone)) {
    if (!ReceiveToken(socket, *head, kNone).ok()) return;
    const int before = socket.pending_bytes();
    if (const absl::Status taken = TakeRequest(socket, *head); !taken.ok()) {
      RequireRefusal(taken);
      return;
    }
    Require(std::cmp_equal(before - socket.pending_bytes(), head->body_bytes()));
  }
}

// The first array has a place of 16 bytes, and the others have none.
void TakeAnswers(const Socket& socket) {
  std::vector<char> place(16);
  const std::array<std::span<char>, 2> places = {place, {}};
  absl::Status taken;
  while (taken.ok()) {
    v1::LookupResponse response;
    SplitMessage split = SplitMessageOf(response);
    split.places = places;
    absl::Status verdict;
    taken = ReceiveAnswer(socket, split, verdict, kNone);
  }
  RequireRefusal(taken);
}

}  // namespace
}  // namespace embank::lane

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace embank::lane;
  for (const auto take : {TakeRequests, TakeAnswers}) {
    const Pair pair;
    Require(pair.near.Send({{{reinterpret_cast<const char*>(data), size}}}, kNone).ok());
    pair.near.Shutdown();
    take(pair.far);
  }
  return 0;
}
