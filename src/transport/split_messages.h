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

Parcel ParcelOf(v1::LookupRequest& request);    // Each feature's ids.
Parcel ParcelOf(v1::LookupResponse& response);  // Each feature's rows.
Parcel ParcelOf(v1::UpdateRequest& request);    // Each feature's ids and gradients.
Parcel ParcelOf(v1::UpdateResponse& response);  // None.

// For a message with one array, called `data`.
template <typename Message>
Parcel ParcelOfData(Message& message) {
  return {message, [&message] { return std::vector{message.mutable_data()}; }};
}

}  // namespace embank::lane
