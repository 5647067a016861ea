// Keeps out messages that are small on the wire and would be huge once parsed: two bytes can stand
// for an empty feature, which takes a hundred.

#pragma once

#include "absl/status/status.h"

namespace google::protobuf {
class Descriptor;
namespace io {
class CodedInputStream;
}  // namespace io
}  // namespace google::protobuf

namespace embank {

// Each leaves room for the most features that a message may have, with all that they may hold.
inline constexpr int kMostNestedMessages = 1 << 14;
inline constexpr int kMostValues = 1 << 17;  // Strings and packed floats count once.

// Goes through a message of that type, and keeps nothing of it.
// InvalidArgument: it is past one of those limits, or is no message.
absl::Status Screen(const google::protobuf::Descriptor& type,
                    google::protobuf::io::CodedInputStream& input);

}  // namespace embank
