// Helpers for passing absl::Status up the stack.

#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status returned_status = (expression); !returned_status.ok()) \
      return returned_status;                                               \
  } while (false)

#define EMBANK_JOIN_TOKENS(a, b) a##b
#define EMBANK_RESULT_NAME(line) EMBANK_JOIN_TOKENS(result_of_line_, line)

// ASSIGN_OR_RETURN(auto file, drive.Open(path)) declares `file`, or returns the error.
#define ASSIGN_OR_RETURN(target, expression)                                            \
  auto EMBANK_RESULT_NAME(__LINE__) = (expression);                                     \
  if (!EMBANK_RESULT_NAME(__LINE__).ok()) return EMBANK_RESULT_NAME(__LINE__).status(); \
  target = *std::move(EMBANK_RESULT_NAME(__LINE__))

namespace embank {

// Puts "context: " before an error's message. OK stays OK.
inline absl::Status Annotate(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace embank
