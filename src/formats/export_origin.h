// Tells the files that an export of a table has written from all other files. A table is known by
// its namespace and its name, so it stays the same when it is restored or made anew.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "src/formats/export_plan.h"
#include "src/formats/tokens.h"

namespace embank::formats {

struct ForeignFile {
  std::string path;
  std::string contents;  // For the user, to follow "which": "holds the tensor 'bias'".
};

// The files that the export would replace, but for those that are empty or hold nothing but an
// export of the same tables. A file that cannot be read is among them. A checkpoint is listed once.
std::vector<ForeignFile> FindForeignFiles(std::span<const ExportPlan> plans);

// Records the origin of a finished file, if its format has no room for metadata. The record is the
// extended attribute user.embank.export or, where the file system has none, the file
// .NAME.embank-export beside it. It counts as long as the file keeps its size and modification
// time.
absl::Status RecordOrigin(const ExportPlan& plan, const std::string& path);

// What the lines of a text file start with, if it has such a record.
std::optional<Tokens> RecordedTokens(const std::string& path);

}  // namespace embank::formats
