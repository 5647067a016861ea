// What an export records of its table's state, so that an import notices a gap in files of changes.

#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "embank/v1/embank.pb.h"

namespace embank::cli {

// The record of an export that begins now, as JSON.
std::string DescribeSource(const v1::TableInfo& table, std::optional<int64_t> since_step);

// nullopt if the file has no such record.
absl::StatusOr<std::optional<v1::Source>> ParseSource(const std::string& path,
                                                      const std::string& json);

// FailedPrecondition: merging this file of changes would not make `copy` equal to its source.
absl::Status CheckFollows(const std::string& path, const v1::Source& file,
                          const v1::TableInfo& copy);

}  // namespace embank::cli
