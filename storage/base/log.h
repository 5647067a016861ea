// The process's log, on standard error. It keeps spdlog's headers out of every other file.

#pragma once

#include "absl/strings/string_view.h"

namespace embank {

// From here on, each line is a JSON object with `time`, `level` and `message`. Call it before any
// thread starts.
void LogAsJson();

void LogInfo(absl::string_view message);
void LogWarning(absl::string_view message);

}  // namespace embank
