// Marks the error of an update that some shards may have applied and others not. The mark is sent
// with the error over gRPC and the direct lane, so that nobody has to parse the message.

#pragma once

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/string_view.h"

namespace embank {

inline constexpr absl::string_view kPartlyAppliedPayload = "embank/partly-applied";

// Adds the mark, unless the status is OK. The error's message should also say that the update may
// be partly applied, because clients add no explanation to a marked error.
inline absl::Status MarkPartlyApplied(absl::Status error) {
  error.SetPayload(kPartlyAppliedPayload, absl::Cord());
  return error;
}

inline bool IsPartlyApplied(const absl::Status& status) {
  return status.GetPayload(kPartlyAppliedPayload).has_value();
}

}  // namespace embank
