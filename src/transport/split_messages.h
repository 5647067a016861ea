// Which fields of each message travel as arrays, in their order.

#pragma once

#include "src/transport/lane_frame.h"

namespace embank::v1 {
class LookupRequest;
class LookupResponse;
class UpdateRequest;
class UpdateResponse;
}  // namespace embank::v1

namespace embank::lane {

SplitMessage SplitMessageOf(v1::LookupRequest& request);    // Each feature's ids.
SplitMessage SplitMessageOf(v1::LookupResponse& response);  // Each feature's rows.
SplitMessage SplitMessageOf(v1::UpdateRequest& request);    // Each feature's ids and gradients.
SplitMessage SplitMessageOf(v1::UpdateResponse& response);  // None.

// For a message with no array.
inline SplitMessage SplitMessageWithoutArrays(google::protobuf::Message& message) {
  return {message, [] { return std::vector<std::string*>(); }};
}

// For a message with one array, called `data`.
template <typename Message>
SplitMessage SplitMessageOfData(Message& message) {
  return {message, [&message] { return std::vector{message.mutable_data()}; }};
}

}  // namespace embank::lane
