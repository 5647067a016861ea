// Tells a drive that has not answered from one that has answered with an error. Only the second
// says anything about its files.

#pragma once

#include "absl/status/status.h"
#include "absl/strings/cord.h"

namespace embank {

inline constexpr absl::string_view kSilenceMark = "embank/silence";

// OK stays OK.
inline absl::Status Silence(absl::Status error) {
  error.SetPayload(kSilenceMark, {});
  return error;
}

inline bool IsSilence(const absl::Status& status) {
  return status.GetPayload(kSilenceMark).has_value();
}

}  // namespace embank
