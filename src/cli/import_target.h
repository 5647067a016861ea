// Which table a file's rows go into, and whether they fit it.

#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "embank/v1/table.pb.h"
#include "src/cli/transfer.h"
#include "src/formats/row_source.h"

namespace embank {
class Table;
}  // namespace embank

namespace embank::cli {

// The table that an export has recorded, or else the one that the file's shapes and slots suggest.
// Adds to `notes` what had to be assumed.
absl::StatusOr<v1::TableDefinition> DefinitionFor(const TransferFlags& flags,
                                                  const formats::RowSource::Facts& file,
                                                  std::vector<std::string>& notes);

// Compares widths, sizes and slots. Adds to `notes` what the table has and the file lacks.
absl::Status CheckFit(const TransferFlags& flags, const formats::RowSource::Facts& file,
                      const Table& table, std::vector<std::string>& notes);

}  // namespace embank::cli
