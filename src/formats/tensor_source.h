// Picks a table out of a file of tensors, and streams its rows.

#pragma once

#include <memory>
#include <string>

#include "src/formats/dense_buckets.h"
#include "src/formats/row_source.h"
#include "src/formats/tensor.h"
#include "src/formats/variable_names.h"

namespace embank::formats {

// What the user has said about the table to pick.
struct Selection {
  std::string table;  // Its name in the store, which may also tell it from others in the file.
  Roles roles;        // These go before what the names suggest.
  bool weights_only = false;
};

// The keys of the table's tensors. Fails rather than guess, or lose optimizer state in silence.
absl::StatusOr<Roles> SelectTable(const TensorFile& file, const Selection& selection);

// Checks the types and shapes of the tensors that SelectTable has returned.
absl::StatusOr<std::unique_ptr<RowSource>> NewTensorSource(const TensorFile& file,
                                                           const Roles& roles, FileOpener open,
                                                           const BucketMarkers& markers = {});

}  // namespace embank::formats
