// The arguments of import and export.

#pragma once

#include <string>

#include "src/cli/transfer.h"

namespace CLI {
class App;
}  // namespace CLI

namespace embank::cli {

// Declares all but those that every verb has.
void AddTransferFlags(CLI::App& import_verb, CLI::App& export_verb, Common& common,
                      TransferFlags& flags);

// Runs the verb, whose arguments are parsed, or hands it over if it is one for the Python package.
absl::Status RunTransfer(const CLI::App& verb, const Common& common, const std::string& token_file,
                         const TransferFlags& flags);

}  // namespace embank::cli
