// The verbs that move a table between the server and files: import and export.

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "src/cli/commands.h"
#include "src/formats/dense_buckets.h"
#include "src/formats/partitions.h"
#include "src/formats/tokens.h"

namespace embank::cli {

struct TableKeys {
  std::string name;
  std::map<std::string, std::string> keys;  // What --tensor, --ids and --slot give, by role.
};

struct TransferFlags {
  // The only one, in an import.
  const std::string& table() const { return tables.front().name; }

  std::string file;
  std::vector<TableKeys> tables;  // One or more.
  std::optional<formats::RowOrder> partitions;
  bool weights_only = false;

  // Of import alone.
  bool list = false;
  bool replace = false;
  bool merge = false;
  std::optional<formats::Tokens> first_column;
  formats::BucketMarkers markers;

  // Of export alone.
  std::string dtype = "float32";
  std::optional<int> shards;
  std::optional<std::string> tokens;
  std::optional<int64_t> since_step;
  bool into = false;
};

// `import --list`, which needs no server.
absl::Status ListFile(const Common& common, const TransferFlags& flags);
// Reads and checks the whole file before it changes anything.
absl::Status Import(const Common& common, const TransferFlags& flags);
absl::Status Export(const Common& common, const TransferFlags& flags);

// Adds the key that a --tensor, --ids or --slot gives.
absl::Status AddKey(const std::string& flag, const std::string& value,
                    std::map<std::string, std::string>& keys);

}  // namespace embank::cli
