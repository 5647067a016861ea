// Leaves an import or an export to the Python package.

#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "src/cli/commands.h"

namespace embank::cli {

// Turns this process into `python -m embank.io VERB FLAGS -- FILE`, with the connection's settings
// in the EMBANK_ variables. It tries the Python beside the command, and then python3 on PATH.
// Returns only if neither has the package, and then says what to install.
absl::Status HandOver(const Common& common, const std::string& token_file, const std::string& verb,
                      const std::vector<std::string>& flags, const std::string& file);

}  // namespace embank::cli
