// The wording that the errors of all formats share.

#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace embank::formats {

// Text from a file, in quotes, cut short and safe to print.
std::string Quoted(absl::string_view text);

// DataLoss: "<path>: <problem>; the file is damaged ...".
absl::Status Damaged(absl::string_view path, absl::string_view problem);

// FailedPrecondition: the file may be intact, but cannot be used as it is. `problem` ends in a
// remedy.
absl::Status Unusable(absl::string_view path, absl::string_view problem);

// Whether `text` is well-formed UTF-8.
bool IsUtf8(absl::string_view text);

}  // namespace embank::formats
