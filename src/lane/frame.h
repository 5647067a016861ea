// The frames of the direct lane, which carry gRPC's messages with their large arrays apart, so that
// these go between the socket and their place with no copy. docs/formats.md draws them.

#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "src/lane/socket.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace embank::lane {

// A caller sends this first, and a server that takes it up sends it back. HTTP/2 and TLS start with
// another byte, so the lane shares gRPC's port.
inline constexpr absl::string_view kGreeting = "EMBLANE1";

// The kinds of requests. That of an answer is its status code, and its message then says why.
enum class Method : uint8_t { kLookup = 1, kUpdate = 2, kDrive = 3 };
// A frame of this kind has no body. The server sends them while a call takes long.
inline constexpr uint32_t kStillWorking = 255;

// A server hangs up on a caller that has had no call for this long.
inline constexpr absl::Duration kLongestIdle = absl::Seconds(60);

struct Head {
  uint32_t kind = 0;
  uint32_t timeout_ms = 0;   // Of a request.
  uint32_t token_bytes = 0;  // Of a request. The token comes between the head and the body.
  uint32_t arrays = 0;
  uint32_t message_bytes = 0;
  uint32_t array_bytes = 0;  // Of all together.

  uint64_t body_bytes() const {
    return uint64_t{arrays} * sizeof(uint32_t) + message_bytes + array_bytes;
  }
};
static_assert(sizeof(Head) == 24);

// A message, and those of its fields that travel as arrays.
struct Parcel {
  google::protobuf::MessageLite& message;
  std::function<std::vector<std::string*>()> arrays;
  // For receiving: an array goes to its place here instead, if that is not empty. It must fit.
  std::span<const std::span<char>> places;
};

// Takes the kind and the timeout from `head`. The parcel is as it was when this returns.
absl::Status SendParcel(const Socket& socket, Head head, const Parcel& parcel, Patience patience,
                        absl::string_view token = {});
absl::Status SendError(const Socket& socket, const absl::Status& error, Patience patience);

absl::StatusOr<Head> ReceiveHead(const Socket& socket, Patience patience);
// InvalidArgument: it is longer than any token; the socket is then of no more use.
absl::StatusOr<std::string> ReceiveToken(const Socket& socket, const Head& head, Patience patience);

// These take the body that follows, whose size the caller has checked.
// InvalidArgument: the body is not such a parcel; the socket is then of no more use.
absl::Status ReceiveParcel(const Socket& socket, const Head& head, const Parcel& parcel,
                           Patience patience);
absl::Status ReceiveError(const Socket& socket, const Head& head, absl::Status& error,
                          Patience patience);
absl::Status SkipBody(const Socket& socket, const Head& head, Patience patience);

}  // namespace embank::lane
