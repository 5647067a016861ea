// The C++ client.
//
//   auto client = embank::Client::Connect("127.0.0.1:7421");
//   absl::StatusOr<embank::v1::TableInfo> users = client.OpenTable("users");
//   std::vector<float> rows(ids.size() * users->definition().dim());
//   absl::Status status = client.Lookup({{{*users, ids, rows}}});

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "embank/v1/embank.pb.h"

namespace embank {

class Connection;

struct ClientOptions {
  std::string namespace_name = "default";
  // How long a call goes on trying. A call that is split has this long for each message.
  absl::Duration timeout = absl::Seconds(60);
};

// Ids to read from one table. `rows` receives dim floats for each.
struct LookupFeature {
  const v1::TableInfo& table;
  std::span<const int64_t> ids;
  std::span<float> rows;
  // One value, or dim of them, for ids without a stored row. Empty: they get their initial values.
  std::span<const float> default_value;
  // If given, receives for each id whether it has a stored row.
  std::span<bool> found;
  // How the rows travel, and so what they are rounded to.
  v1::Encoding encoding = v1::FLOAT32;
};

// Gradients for one table: dim floats for each id.
struct UpdateFeature {
  const v1::TableInfo& table;
  std::span<const int64_t> ids;
  std::span<const float> gradients;
  std::optional<float> learning_rate;  // For this call only. A table with a tag needs it.
  v1::Encoding encoding =
      v1::FLOAT32;  // How the gradients travel, and so what they are rounded to.
};

// Rows with their optimizer state: dim floats for each row, in the parameters and in each slot.
// The accumulators of row-wise Adagrad are one float for each row.
struct RowsView {
  std::span<const int64_t> ids;
  std::span<const float> parameters;
  std::map<std::string, std::span<const float>> slots;
};

// Told how many of the shards a long call has finished.
using ProgressCallback = std::function<void(int done, int shards)>;

struct CheckpointOptions {
  std::map<std::string, std::string> metadata;
  bool overwrite = false;
  // Its first call means that the state is fixed, so that training may go on.
  ProgressCallback progress;
};

struct RestoreOptions {
  std::string into;  // Another namespace to replace or create.
  std::optional<int> shards;
  ProgressCallback progress;
};

// Thread-safe, and cheap to copy. It must not be used in a forked child.
//
// Calls of any size are split into messages. While the server cannot be reached they are retried
// until the timeout, and then end as Unavailable. An update is applied once however often it is
// retried; if it may have reached only some shards, its error says so. Invalid input changes
// nothing. embank.proto describes the calls and their errors.
class Client {
 public:
  // Returns at once; the first call connects.
  static Client Connect(const std::string& address, ClientOptions options = {});

  absl::StatusOr<v1::GetStatusResponse> GetStatus() const;
  // Starts a healing, or with the ticket of an earlier response tells how far it is.
  absl::StatusOr<v1::HealResponse> Heal(uint64_t ticket = 0) const;
  absl::StatusOr<v1::ListNamespacesResponse> ListNamespaces() const;
  absl::Status DropNamespace(const std::string& name) const;

  absl::StatusOr<v1::TableInfo> CreateTable(const v1::TableDefinition& definition) const;
  // A table's definition and present state, by name or by position.
  absl::StatusOr<v1::TableInfo> OpenTable(const std::string& name) const;
  absl::StatusOr<v1::TableInfo> OpenTable(int32_t table_id) const;
  absl::StatusOr<v1::ListTablesResponse> ListTables() const;
  absl::StatusOr<v1::TableInfo> SetOptimizer(const v1::TableInfo& table,
                                             const v1::Optimizer& optimizer) const;
  absl::Status DropTable(const v1::TableInfo& table) const;

  absl::Status Lookup(std::span<const LookupFeature> features) const;

  // Features that name the same table make one optimizer step.
  absl::Status Update(std::span<const UpdateFeature> features,
                      std::optional<int64_t> step = std::nullopt) const;

  // Overwrites or adds rows: those of `partition`, with no ids given, or those of `rows.ids`.
  absl::Status Load(const v1::TableInfo& table, const RowsView& rows,
                    const std::optional<v1::Partition>& partition = std::nullopt) const;

  // The same as one load of more rows than memory holds. `make` fills in each message with `count`
  // rows from row `first` on, in order, and starts again from 0 for a retry. Only the server checks
  // them, so an error, its or `make`'s, may leave the load partial.
  using RowMaker = absl::FunctionRef<absl::Status(size_t first, size_t count, v1::Rows&)>;
  absl::Status LoadStream(const v1::TableInfo& table, size_t rows,
                          const std::optional<v1::Partition>& partition, RowMaker make) const;

  // Passes rows to `visit` a message at a time: the whole table or a partition in order of id, or
  // the given ids in their order. An error from `visit` ends the call.
  using Visitor = absl::FunctionRef<absl::Status(const RowsView&)>;
  absl::Status Retrieve(const v1::TableInfo& table, const std::optional<v1::Partition>& partition,
                        Visitor visit) const;
  absl::Status RetrieveIds(const v1::TableInfo& table, std::span<const int64_t> ids,
                           Visitor visit) const;

  // Creating, verifying and restoring take as long as they need, whatever the timeout.
  absl::StatusOr<v1::CheckpointInfo> CreateCheckpoint(const std::string& name,
                                                      const CheckpointOptions& options = {}) const;
  absl::StatusOr<v1::CheckpointList> ListCheckpoints() const;
  absl::StatusOr<v1::CheckpointInfo> VerifyCheckpoint(const std::string& name,
                                                      const ProgressCallback& progress = {}) const;
  absl::Status DeleteCheckpoint(const std::string& name) const;
  // Returns the checkpoints that it deleted, or would delete.
  absl::StatusOr<v1::CheckpointList> PruneCheckpoints(int keep, const std::string& prefix = "",
                                                      bool dry_run = false) const;
  // This client and its copies carry on. Others that have used the namespace get
  // FailedPrecondition.
  absl::StatusOr<v1::CheckpointInfo> Restore(const std::string& name,
                                             const RestoreOptions& options = {}) const;

  // For copies; see the RPCs ReadCheckpoint and StageCheckpoint. The first gives the record.
  absl::StatusOr<std::string> ReadCheckpoint(const std::string& name) const;
  absl::Status ReadCheckpointFile(const v1::CheckpointInfo& checkpoint, int shard,
                                  const std::string& file,
                                  absl::FunctionRef<absl::Status(absl::string_view)> visit) const;
  using Stager = absl::FunctionRef<absl::Status(int shard, const std::string& file, uint64_t offset,
                                                absl::string_view bytes)>;
  // Restores the copy with that record, whose files `send` passes to its argument.
  absl::StatusOr<v1::CheckpointInfo> RestoreCopy(const std::string& record,
                                                 absl::FunctionRef<absl::Status(Stager)> send,
                                                 const RestoreOptions& options = {}) const;

 private:
  explicit Client(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  std::shared_ptr<Connection> connection_;
};

}  // namespace embank
