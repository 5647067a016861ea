// Fits a table to the tensors that a job has saved for it, so that the job restores the export.

#pragma once

#include "src/formats/export_plan.h"
#include "src/formats/partitions.h"

namespace embank::formats {

// Takes the keys, slots, partitions and order of rows from `checkpoint`, which is the request's
// output. The table is found by its name or by the request's key; a key that the checkpoint lacks
// is added. FailedPrecondition: the table is not found, or has another type or shape.
absl::StatusOr<ExportPlan> PlanExportInto(ExportRequest request, const TensorFile& checkpoint);

}  // namespace embank::formats
