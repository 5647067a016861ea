// The frames of the direct lane, which carry gRPC's messages with their large arrays apart, so that
// these go between the socket and their place with no copy. docs/formats.md draws them.

#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "src/transport/socket.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace embank::lane {

// A caller sends this first, and a server that takes it up sends it back. HTTP/2 and TLS start with
// another byte, so the lane shares gRPC's port.
inline constexpr absl::string_view kGreeting = "EMBLANE2";
// A caller that speaks TLS sends this instead, and then makes the handshake. The server's first
// encrypted bytes are kGreeting, which tells the caller that its certificate was accepted.
inline constexpr absl::string_view kTlsGreeting = "EMBLTLS2";
static_assert(kTlsGreeting.size() == kGreeting.size() && kTlsGreeting[0] == kGreeting[0]);

// The `kind` of a request. The kind of an answer is its status code, and an error's body is its
// message.
enum class Method : uint8_t {
  kLookup = 1,
  kUpdate = 2,
  kDrive = 3,
  kLookupInRuns = 4,
  // Has no body. Its answer is a GetStatusResponse with the `store` alone, which is the same for as
  // long as the connection lasts.
  kIdentify = 5,
};
// A frame of this kind has a run: a chunk of one of the arrays of the answer to kLookupInRuns. Runs
// come before the answer, in any order, and an array that came in runs is empty there.
inline constexpr uint32_t kRun = 254;
// A frame of this kind has no body. The server sends them while a call takes long.
inline constexpr uint32_t kStillWorking = 255;

// A flag of an error: the update may still take effect. See src/table/in_doubt.h.
inline constexpr uint32_t kInDoubtFlag = 1;

// A server hangs up on a caller that has had no call for this long.
inline constexpr absl::Duration kLongestIdle = absl::Seconds(60);

struct Head {
  uint32_t kind = 0;
  // Of a request. A run has the index of its array here, and an error has its flags.
  uint32_t timeout_ms = 0;
  uint32_t token_bytes = 0;  // Of a request, between its head and body. A run has its offset here.
  uint32_t arrays = 0;
  uint32_t message_bytes = 0;
  uint32_t array_bytes = 0;  // Of all together.

  uint64_t body_bytes() const {
    return uint64_t{arrays} * sizeof(uint32_t) + message_bytes + array_bytes;
  }
};
static_assert(sizeof(Head) == 24);

// A message, and those of its fields that travel as arrays.
struct SplitMessage {
  google::protobuf::Message& message;
  std::function<std::vector<std::string*>()> arrays;
  // For receiving: an array goes to its place here instead, if that is not empty. It must fit.
  std::span<const std::span<char>> places;
};

// Takes the kind and the timeout from `head`. The arrays are moved out of the message while it is
// sent, and are back when this returns.
absl::Status SendSplitMessage(const Socket& socket, Head head, const SplitMessage& split,
                              Timeouts timeouts, absl::string_view token = {});
absl::Status SendRun(const Socket& socket, size_t array, size_t offset, absl::string_view bytes,
                     Timeouts timeouts);
absl::Status SendError(const Socket& socket, const absl::Status& error, Timeouts timeouts);

absl::StatusOr<Head> ReceiveHead(const Socket& socket, Timeouts timeouts);
// InvalidArgument: it is longer than any token; the socket is then of no more use.
absl::StatusOr<std::string> ReceiveToken(const Socket& socket, const Head& head, Timeouts timeouts);

// Receives all frames up to the answer, whose status goes to `outcome` and whose body goes to
// `split`. InvalidArgument: the frames are malformed, and the socket is of no more use.
absl::Status ReceiveAnswer(const Socket& socket, const SplitMessage& split, absl::Status& outcome,
                           Timeouts timeouts);

// These take the body that follows, whose size the caller has checked. Errors are as above.
absl::Status ReceiveSplitMessage(const Socket& socket, const Head& head, const SplitMessage& split,
                                 Timeouts timeouts);
absl::Status SkipBody(const Socket& socket, const Head& head, Timeouts timeouts);

}  // namespace embank::lane
