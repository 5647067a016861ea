// What each verb of the command does, once its arguments are parsed.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "src/server/server.h"
#include "src/transport/credentials.h"

namespace embank::cli {

// The flags of every verb but `serve`.
struct Common {
  std::string server = "127.0.0.1:7421";
  std::string namespace_name = "default";
  double timeout_seconds = 10;
  Credentials credentials;
  bool json = false;
  bool yes = false;
};

struct ServeFlags {
  ServerOptions server;
  bool json_logs = false;
  bool stop_on_eof = false;
};

// The flags of `table create`.
struct TableFlags {
  std::string name;
  int64_t dim = 0;
  std::optional<int64_t> vocabulary_size;
  std::string optimizer = "sgd";
  std::string initializer = "truncated-normal";
  // Settings by flag name, such as "learning-rate". A switch has the value 1.
  std::map<std::string, std::vector<float>> settings;
  std::optional<uint64_t> seed;
  uint32_t admit_after = 0;
  std::string storage = "float32";
  std::string if_exists = "open";
};

// The flags of `table evict` and `table purge`.
struct EvictFlags {
  std::string name;
  std::optional<int64_t> before_step;
  std::optional<std::string> ids;  // A file.
  bool text_tokens = false;
  std::optional<int64_t> history_steps;
};

// The flags of `follow` that are about its source and its work.
struct FollowFlags {
  std::string from;
  std::optional<std::string> namespace_name;
  std::string token_file;
  TlsFiles tls;
  std::vector<std::string> tables;
  bool weights_only = false;
  double interval_seconds = 0.2;
  bool once = false;
  std::string metrics;
};

// The flags of the `checkpoint` verbs.
struct CheckpointFlags {
  std::string name;
  std::vector<std::string> metadata;  // KEY=VALUE
  bool overwrite = false;
  std::vector<std::string> files;  // Paths.
  int keep = 0;
  std::string prefix;
  bool dry_run = false;
  std::string into;
  std::optional<int> shards;
  std::vector<std::string> locations;  // Of a copy: --to or --from.
  std::optional<int> parity;
};

// One of the flags that TableFlags::settings may hold.
struct SettingFlag {
  const char* name;
  const char* help;
  int most_values = 1;  // 0 for a switch.
};
std::vector<SettingFlag> SettingFlags();

// Runs until SIGTERM or SIGINT, or with `stop_on_eof` until standard input ends.
absl::Status Serve(const ServeFlags& flags);

// Runs until SIGTERM or SIGINT, or with `once` until the copies have caught up.
absl::Status Follow(const Common& common, const FollowFlags& flags);

absl::Status ShowStatus(const Common& common, bool check);
absl::Status Heal(const Common& common, bool wait);
absl::Status SetParity(const Common& common, int parity, bool wait);
absl::Status Drain(const Common& common, const std::string& name, bool forget);
absl::Status Undrain(const Common& common, const std::string& name);

absl::Status ListNamespaces(const Common& common);
absl::Status DropNamespace(const Common& common, const std::string& name);
absl::Status ListTables(const Common& common);
absl::Status ShowTable(const Common& common, const std::string& name);
absl::Status CreateTable(const Common& common, const TableFlags& flags);
absl::Status EvictRows(const Common& common, const EvictFlags& flags);
absl::Status PurgeRows(const Common& common, const EvictFlags& flags);
absl::Status RenameTable(const Common& common, const std::string& name,
                         const std::string& new_name);
absl::Status ResizeTable(const Common& common, const std::string& name, int64_t rows);
absl::Status DropTable(const Common& common, const std::string& name);

absl::Status CreateCheckpoint(const Common& common, const CheckpointFlags& flags);
// Writes the job file that is the only one of `files` to standard output.
absl::Status PrintJobFile(const Common& common, const CheckpointFlags& flags);
absl::Status ListCheckpoints(const Common& common, const CheckpointFlags& flags);
absl::Status VerifyCheckpoint(const Common& common, const CheckpointFlags& flags);
absl::Status DeleteCheckpoint(const Common& common, const CheckpointFlags& flags);
absl::Status PruneCheckpoints(const Common& common, const CheckpointFlags& flags);
absl::Status CopyCheckpoint(const Common& common, const CheckpointFlags& flags);
absl::Status RestoreCheckpoint(const Common& common, const CheckpointFlags& flags);

}  // namespace embank::cli
