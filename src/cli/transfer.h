// The verbs that move a table between the server and files: import and export.

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "src/cli/commands.h"

namespace embank::cli {

struct TransferFlags {
  std::string file;
  std::string table;
  std::optional<std::string> tensor;
  std::optional<std::string> ids;
  std::vector<std::string> slots;  // NAME=KEY
  bool weights_only = false;

  // Of import alone.
  bool list = false;
  bool replace = false;
  bool merge = false;
  bool integer_tokens = false;

  // Of export alone.
  std::string dtype = "float32";
  std::optional<int> shards;
  std::optional<std::string> tokens;
  std::optional<int64_t> since_step;
};

// `import --list`, which needs no server.
absl::Status ListFile(const Common& common, const TransferFlags& flags);
// Reads and checks the whole file before it changes anything.
absl::Status Import(const Common& common, const TransferFlags& flags);
absl::Status Export(const Common& common, const TransferFlags& flags);

// The keys that --tensor, --ids and --slot give, by role.
absl::StatusOr<std::map<std::string, std::string>> KeysOf(const TransferFlags& flags);

}  // namespace embank::cli
