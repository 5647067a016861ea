// Decides which tensors an export has, under which keys, and what its format cannot hold.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "src/formats/partitions.h"
#include "src/formats/paths.h"
#include "src/formats/tensor.h"
#include "src/formats/variable_names.h"

namespace embank::formats {

struct ExportRequest {
  // The table.
  std::string name;
  std::string namespace_name;
  int64_t dim = 0;
  bool dynamic = false;
  int64_t rows = 0;                // Of a fixed vocabulary.
  std::vector<std::string> slots;  // In the optimizer's order.
  int64_t slot_dim = 0;
  std::string definition;  // As JSON.
  std::string source;      // Its version, as JSON.

  // The user's choices.
  Output output;
  std::optional<int> shards;
  DType dtype = DType::kFloat32;  // Of the weights.
  Roles keys;                     // Instead of the format's own.
  bool weights_only = false;
  bool has_tokens = false;
  bool only_changes = false;  // With the ids that were evicted. It has no shards.
  OrderChoice order;          // Of the rows in the shards.

  // The prefix of the table's record in the metadata, if it gets one.
  std::optional<std::string> record = RecordPrefix(0);
};

struct ExportPlan {
  Output output;
  std::optional<int> shards;
  int64_t dim = 0;
  std::string table;
  std::string namespace_name;
  std::vector<Column> columns;     // The widest type first, which keeps each aligned.
  std::vector<std::string> roles;  // One for each column.
  Metadata metadata;
  std::vector<std::string> notes;  // What is left out, for the user.
  bool has_tokens = false;
  RowOrder order = RowOrder::kDiv;

  // In a checkpoint: the data file of the first shard, and the number of all.
  int first_file = 0;
  int files = 1;
  // If the table goes into SparseCore's stacks and not into files: its place for each column.
  std::vector<Tensor> stacks;

  // The file with that shard's rows.
  std::string PathOfShard(int shard) const;
};

// InvalidArgument: the choices do not go together, or the rows would be of no use in this format.
absl::StatusOr<ExportPlan> PlanExport(const ExportRequest& request);

}  // namespace embank::formats
