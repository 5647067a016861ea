#pragma once

#include "absl/status/statusor.h"
#include "embank/v1/table.pb.h"
#include "src/cli/commands.h"

namespace embank::cli {

// InvalidArgument: a flag does not go with the chosen optimizer or initializer.
absl::StatusOr<v1::TableDefinition> DefinitionOf(const TableFlags& flags);

}  // namespace embank::cli
