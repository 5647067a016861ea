// Marks the error of a call that may take effect all the same. The mark is sent with the error over
// gRPC and the direct lane, so that nobody has to parse the message.

#pragma once

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace embank {

inline constexpr absl::string_view kInDoubtPayload = "embank/in-doubt";

// Adds the mark, unless the status is OK. The error's message should say the same, because clients
// add no explanation to a marked error.
inline absl::Status MarkInDoubt(absl::Status error) {
  error.SetPayload(kInDoubtPayload, absl::Cord());
  return error;
}

// MarkInDoubt, which also says so in the message. OK stays OK.
inline absl::Status MayTakeEffect(const absl::Status& error) {
  return MarkInDoubt(
      {error.code(), absl::StrCat(error.message(), " (the call may still take effect)")});
}

inline bool IsInDoubt(const absl::Status& status) {
  return status.GetPayload(kInDoubtPayload).has_value();
}

}  // namespace embank
