// What the command checks before it writes files: that no server will delete them, and that the
// user agrees to lose any file of another origin that they replace.

#pragma once

#include <set>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "src/cli/commands.h"
#include "src/formats/export_plan.h"

namespace embank::cli {

// Asks only about the files that are not in `agreed` yet, and adds them. So it can be called again
// when the export is ready, for files that have appeared meanwhile.
absl::Status CheckExportDestination(std::span<const formats::ExportPlan> plans, bool yes,
                                    std::set<std::string>& agreed);

// For the folders among the locations of `checkpoint copy`.
absl::Status CheckCopyDestinations(const CheckpointFlags& flags, bool yes);

}  // namespace embank::cli
