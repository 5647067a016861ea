// Which id each row of a partitioned variable has. TF1 saves the partitions one after another, and
// only the job's lookups say whether ids were dealt out to them in runs (div) or in turn (mod).

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "src/formats/paths.h"
#include "src/formats/tensor.h"

namespace embank::formats {

enum class RowOrder : uint8_t { kDiv, kMod };

struct OrderChoice {
  std::optional<RowOrder> given;  // By the user.
  bool table_has_mod = false;     // Counts only if neither the user nor the files say.
};

struct Partitioning {
  int64_t parts = 1;
  RowOrder order = RowOrder::kDiv;
  bool assumed = false;  // Neither the user nor the files have told the order.
  std::string note;      // For the user; may be empty.
};

// Asks the user's choice, an export's record, and the graph that was saved with a TF1 checkpoint.
// FailedPrecondition: the graph has both orders, or the slices do not fit the given one.
absl::StatusOr<Partitioning> FindPartitioning(const Input& input, const TensorFile& file,
                                              const std::string& key, const OrderChoice& choice);

// Where the rows are in a tensor of `rows` rows whose partitions are in mod order.
Shuffle ModShuffle(int64_t rows, int64_t parts);

}  // namespace embank::formats
