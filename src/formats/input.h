// Opens the local files that FindInput has found, whatever their format.

#pragma once

#include <memory>

#include "src/formats/partitions.h"
#include "src/formats/paths.h"
#include "src/formats/row_source.h"
#include "src/formats/tensor_source.h"
#include "src/formats/tokens.h"

namespace embank::formats {

// For any format but text. The tensors of shards are joined, row after row.
absl::StatusOr<TensorFile> OpenTensors(const Input& input);

// What the user has said about things that files leave open.
struct ReadChoices {
  TokenChoice tokens;
  OrderChoice order;
  BucketMarkers markers;
};

struct OpenedTable {
  std::unique_ptr<RowSource> rows;
  Roles roles;  // Empty for the formats whose arrays have no names.
  Partitioning partitioning;
};

// InvalidArgument: a choice has no meaning in this format.
absl::StatusOr<OpenedTable> OpenTable(const Input& input, const Selection& selection,
                                      const ReadChoices& choices = {});

}  // namespace embank::formats
