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
#include "src/client/keys.h"            // IWYU pragma: export
#include "src/transport/credentials.h"  // IWYU pragma: export

namespace embank {

class Connection;
class Pipeline;

struct ClientOptions {
  std::string namespace_name = "default";
  // How long a call goes on trying. A call that is split has this long for each message.
  absl::Duration timeout = absl::Seconds(60);
  // Makes updates synchronous: each needs a step, and returns once all replicas have sent theirs.
  // Replicas of different `job` never share a round.
  // Its patience_seconds, for which the server waits for the others, defaults to the timeout.
  std::optional<v1::Replica> replica;
  // A map to start with, which saves asking for one. It is replaced when it proves out of date.
  std::optional<v1::ShardMap> shard_map;
  Credentials credentials;  // See LoadCredentials.
};

// Cuts a feature's ids into bags, each with one vector in place of one for each id. v1::Bags has
// the arithmetic.
struct BagsView {
  std::span<const int64_t> offsets;  // Where each bag starts, and then the number of ids.
  v1::Bags::Combiner combiner = v1::Bags::COMBINER_UNSPECIFIED;  // Required.
  std::span<const float> weights;                                // One for each id, or none.
  std::optional<int64_t> padding_id;
};

// Ids to read from one table. `rows` receives dim floats for each id, or for each bag.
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
  // These go with neither a default, nor `found`, nor INT8. In a cluster each server sums its part
  // of a bag, so the last bits depend on where the shards are.
  std::optional<BagsView> bags;
};

// Gradients for one table: dim floats for each id, or for each bag.
struct UpdateFeature {
  const v1::TableInfo& table;
  std::span<const int64_t> ids;
  std::span<const float> gradients;
  std::optional<float> learning_rate;  // For this call only. It comes before a rate by tag.
  // How the gradients travel, and so what they are rounded to.
  v1::Encoding encoding = v1::FLOAT32;
  std::optional<BagsView> bags;
  // For a caller that has summed the gradients of repeated ids: how often each occurred.
  std::span<const uint32_t> counts;
};

// Rows with their optimizer state: dim floats for each row, in the parameters and in each slot.
// The accumulators of row-wise Adagrad are one float for each row.
struct RowsView {
  std::span<const int64_t> ids;
  std::span<const float> parameters;
  std::map<std::string, std::span<const float>> slots;
  std::span<const uint32_t> counts;      // How often updates have named each row; or none.
  std::span<const int64_t> evicted_ids;  // From a retrieve of changes. Load ignores them.
};

struct RetrieveOptions {
  std::optional<v1::Partition> partition;
  // Only the rows that changed in or after this step, and the ids that were evicted then.
  std::optional<int64_t> since_step;
  bool with_counts = false;
};

struct Samples {
  std::vector<int64_t> ids;
  std::vector<float> probabilities;  // For each, the chance that one draw yields it.
};

// Told how many of the shards a long call has finished.
using ProgressCallback = std::function<void(int done, int shards)>;

// Reads one of the job's own files: passes its bytes to `write`, in runs of any length, until that
// fails. It is called again for a retry.
using FileSource =
    std::function<absl::Status(absl::FunctionRef<absl::Status(absl::string_view)> write)>;

struct CheckpointOptions {
  std::map<std::string, std::string> metadata;
  bool overwrite = false;
  // Its first call means that the state is fixed, so that training may go on.
  ProgressCallback progress;
  std::map<std::string, FileSource> files;  // By name. They are read after that first call.
};

struct RestoreOptions {
  std::string into;  // Another namespace to replace or create.
  std::optional<int> shards;
  ProgressCallback progress;
};

// A lookup or an update that runs in the background. Thread-safe, and cheap to copy. Destroying it
// neither cancels the call nor waits for it.
class BackgroundCall {
 public:
  // Whether Wait would return at once.
  bool done() const;
  // Waits until the lookup has filled its buffers, or the update is acknowledged, and returns what
  // the blocking call would.
  absl::Status Wait() const;

 private:
  friend class Pipeline;
  struct State;
  explicit BackgroundCall(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// Thread-safe, and cheap to copy. It must not be used in a forked child.
//
// Calls of any size are split into messages. While the server cannot be reached they are retried
// until the timeout, and then end as Unavailable. An update is applied once however often it is
// retried, and whole or not at all; if one that has failed may still take effect, its error says
// so. Invalid input changes nothing. embank.proto describes the calls and their errors.
//
// In a cluster, lookups and updates go to the shards' owners in parallel. If a server dies or
// hangs, any other that the client was given or has learned of takes the retry.
//
// A client and its copies keep to the first store that they meet. While the server has another, as
// after a start without its disk, calls are FailedPrecondition and change nothing there.
//
// The calls that one thread makes on a client and its copies take effect in the order made, those
// in the background included, through retries and restarts of servers too. Calls also follow those
// that other threads have started in the background. A lookup waits until the updates before it are
// applied, but not for the disk. The other calls on tables and namespaces, and CreateCheckpoint and
// the restores, first wait until all calls in the background are done. Prefetch waits for nothing.
class Client {
 public:
  // Takes one HOST:PORT, or several of a cluster with commas between them. Returns at once; the
  // first call connects.
  static Client Connect(const std::string& addresses, ClientOptions options = {});

  absl::StatusOr<v1::GetStatusResponse> GetStatus() const;
  // Starts a healing, or with the ticket of an earlier response tells how far it is.
  absl::StatusOr<v1::HealResponse> Heal(uint64_t ticket = 0) const;
  // Starts to change the parity of the store or cluster, or tells how far that is.
  absl::StatusOr<v1::SetParityResponse> SetParity(int parity) const;
  // Starts to drain a server of a cluster, or tells how far that is.
  absl::StatusOr<v1::DrainResponse> Drain(const v1::DrainRequest& request) const;
  absl::StatusOr<v1::ListNamespacesResponse> ListNamespaces() const;
  absl::Status DropNamespace(const std::string& name) const;

  using IfExists = v1::CreateTableRequest::IfExists;
  absl::StatusOr<v1::TableInfo> CreateTable(
      const v1::TableDefinition& definition,
      IfExists if_exists = v1::CreateTableRequest::OPEN) const;
  // Puts a table that was created as a DRAFT in the place of the one that has its name.
  absl::StatusOr<v1::TableInfo> ReplaceTable(const v1::TableInfo& draft) const;
  absl::StatusOr<v1::TableInfo> RenameTable(const v1::TableInfo& table,
                                            const std::string& name) const;
  absl::StatusOr<v1::TableInfo> ResizeTable(const v1::TableInfo& table,
                                            int64_t vocabulary_size) const;
  // A table's definition and present state, by name or by position.
  absl::StatusOr<v1::TableInfo> OpenTable(const std::string& name) const;
  absl::StatusOr<v1::TableInfo> OpenTable(int32_t table_id) const;
  absl::StatusOr<v1::ListTablesResponse> ListTables() const;
  absl::StatusOr<v1::TableInfo> SetOptimizer(const v1::TableInfo& table,
                                             const v1::Optimizer& optimizer) const;
  absl::Status DropTable(const v1::TableInfo& table) const;

  absl::Status Lookup(std::span<const LookupFeature> features) const;
  // Brings the rows of a later Lookup into the servers' memory. The features need no `rows`.
  absl::Status Prefetch(std::span<const LookupFeature> features) const;
  // Draws ids with replacement, each in proportion to its count raised to `power`.
  absl::StatusOr<Samples> Sample(const v1::TableInfo& table, int64_t draws, uint64_t seed,
                                 float power = 1) const;

  // Features that name the same table make one optimizer step. `rates_by_tag` are this step's
  // learning rates for the tables that have a learning_rate_tag.
  absl::Status Update(std::span<const UpdateFeature> features,
                      std::optional<int64_t> step = std::nullopt,
                      std::span<const float> rates_by_tag = {}) const;

  // These start a Lookup or an Update in the background. They copy their arguments, except for a
  // lookup's `rows` and `found`, which the caller must keep and leave alone until the call is done.
  // They wait while 64 calls are not done, and an update also while 8 updates are not, or while it
  // would bring their size above 64 MiB. An error here means that the call was not started.
  //
  // If an update fails and nobody has called its Wait, the next Update, UpdateAsync, Flush or
  // CreateCheckpoint returns the error and does nothing else. Calls that were started already go
  // on.
  absl::StatusOr<BackgroundCall> LookupAsync(std::span<const LookupFeature> features) const;
  absl::StatusOr<BackgroundCall> UpdateAsync(std::span<const UpdateFeature> features,
                                             std::optional<int64_t> step = std::nullopt,
                                             std::span<const float> rates_by_tag = {}) const;
  // Waits until the calls in the background are done. Destroying a client's last copy does the
  // same, but can only print an error, to standard error.
  absl::Status Flush() const;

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
  absl::Status Retrieve(const v1::TableInfo& table, const RetrieveOptions& options,
                        Visitor visit) const;
  absl::Status RetrieveIds(const v1::TableInfo& table, std::span<const int64_t> ids, Visitor visit,
                           bool with_counts = false) const;

  // Passes on what has changed since an earlier call, or with an empty cursor all stored rows, and
  // returns the next cursor. OutOfRange: start again, with an empty copy and an empty cursor.
  absl::StatusOr<std::string> Changes(const v1::TableInfo& table, const std::string& since,
                                      Visitor visit) const;
  // Records that the table is a copy of `source`.
  absl::Status SetSource(const v1::TableInfo& table, const v1::Source& source) const;

  // Remove the rows last updated before a step, or those of `ids`, however long that takes. They
  // are safe to repeat, and return how many rows went; a server's crash may leave some uncounted.
  absl::StatusOr<int64_t> Evict(const v1::TableInfo& table, int64_t before_step,
                                std::optional<int64_t> history_steps = std::nullopt) const;
  absl::StatusOr<int64_t> EvictIds(const v1::TableInfo& table, std::span<const int64_t> ids,
                                   std::optional<int64_t> history_steps = std::nullopt) const;

  // Evicts the ids, and returns when their rows are in no file but those of the checkpoints that
  // the result names.
  absl::StatusOr<v1::EvictResponse> Purge(const v1::TableInfo& table,
                                          std::span<const int64_t> ids) const;

  // Creating, verifying and restoring take as long as they need, whatever the timeout.
  absl::StatusOr<v1::CheckpointInfo> CreateCheckpoint(const std::string& name,
                                                      const CheckpointOptions& options = {}) const;
  absl::StatusOr<v1::CheckpointList> ListCheckpoints() const;
  // Passes one of a checkpoint's job files to `visit`, in parts.
  absl::Status ReadJobFile(const std::string& checkpoint, const std::string& name,
                           absl::FunctionRef<absl::Status(absl::string_view)> visit) const;
  absl::StatusOr<v1::CheckpointInfo> VerifyCheckpoint(const std::string& name,
                                                      const ProgressCallback& progress = {}) const;
  absl::Status DeleteCheckpoint(const std::string& name) const;
  // Returns the checkpoints that it deleted, or would delete.
  absl::StatusOr<v1::CheckpointList> PruneCheckpoints(int keep, const std::string& prefix = "",
                                                      bool dry_run = false) const;
  // This client and its copies carry on, and so do the reads of clients that have changed no rows.
  // Others that have used the namespace get FailedPrecondition.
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
  explicit Client(std::shared_ptr<Connection> connection);

  std::shared_ptr<Connection> connection_;
  std::shared_ptr<Pipeline> pipeline_;
};

}  // namespace embank
