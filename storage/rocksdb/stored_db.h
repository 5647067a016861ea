// Reads the description of a LocalDb that is not open, without its table files.

#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace embank {

// The table files, by name and length, that opening a database with these LocalDb::Files::metadata
// would need. It touches no disk. DataLoss: the metadata is damaged.
absl::StatusOr<std::map<std::string, uint64_t>> TableFilesNamedBy(
    const std::map<std::string, std::string>& metadata);

}  // namespace embank
