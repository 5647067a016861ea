// Tells a drive that has not answered from one that has answered with an error. Only the second
// says anything about its files.

#pragma once

#include "absl/status/status.h"
#include "absl/strings/cord.h"

namespace embank {

inline constexpr absl::string_view kUnreachableMark = "embank/unreachable";

// OK stays OK.
inline absl::Status MarkUnreachable(absl::Status error) {
  error.SetPayload(kUnreachableMark, {});
  return error;
}

inline bool IsUnreachable(const absl::Status& status) {
  return status.GetPayload(kUnreachableMark).has_value();
}

}  // namespace embank
