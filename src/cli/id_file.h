// The files that `--ids` names.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace embank::cli {

// Reads a text file with one id on each line. They are integers, signed or unsigned, unless they
// `are_keys` to be hashed. An error names the line.
absl::StatusOr<std::vector<int64_t>> ReadIdFile(const std::string& path, bool are_keys);

}  // namespace embank::cli
