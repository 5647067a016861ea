// What a call can ask of the server that has some of a namespace's shards.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "src/shard/shard.h"
#include "src/table/sampler.h"

namespace embank {

// Identifies one replica in a synchronous round, and says how long it waits for the others.
struct ReplicaInfo {
  int index = 0;
  int count = 1;
  bool mean = false;
  absl::Duration patience;
  std::function<bool()> abandoned;  // Whether the replica has stopped waiting.
  std::string job;
  uint64_t process = 0;
};

// Which entries a scan is to list.
struct StepFilter {
  int64_t step = 0;
  bool before = false;  // True lists entries last used before `step`, and false all others.
};

// Shards are identified by their index. Unavailable: the server does not have one of the shards at
// the moment. Thread-safe.
class Owner {
 public:
  using Shards = std::span<const uint32_t>;
  using FactsByTable = std::map<uint32_t, TableFacts>;

  struct Read {
    uint32_t shard = 0;
    const Table* table = nullptr;
    RowRead rows;
  };
  struct Write {
    uint32_t shard = 0;
    Change change;
    // If set, this builds the change's parts, which have `ids` ids in all. It is called by the
    // thread that applies or sends the change, so that the parts are in that core's cache.
    std::function<std::vector<Change::Part>()> make_parts;
    size_t ids = 0;

    Change& Complete() {
      if (make_parts) change.parts = std::exchange(make_parts, nullptr)();
      return change;
    }
  };

  virtual ~Owner() = default;

  virtual absl::Status ReadRows(std::span<const Read> reads) = 0;

  // For changes without a transaction. Returns how many rows they evicted, once they may be
  // acknowledged. Aborted: the writer has expired, and nothing was applied. After any other error
  // they may take effect. Outside a cluster they do so all or not at all.
  virtual absl::StatusOr<int64_t> Apply(std::vector<Write> writes) = 0;

  // These three are Shard's PrepareUpdate, CommitUpdate and QueryUpdate. They return once the votes
  // may be relied on.
  virtual absl::StatusOr<Votes> Prepare(std::vector<Write> writes) = 0;
  virtual absl::StatusOr<Votes> Commit(Shards shards, RequestId request) = 0;
  virtual absl::StatusOr<Votes> Query(Shards shards, const TransactionId& id,
                                      bool refuse_if_missing) = 0;

  // Waits for the other replicas' changes, and prepares their sum. If one of them has no
  // transaction, the sum is applied instead. Each change must have a step and a request. Aborted is
  // as for Apply. FailedPrecondition: the round ended because a replica was missing.
  virtual absl::StatusOr<Votes> JoinRound(const ReplicaInfo& replica_info,
                                          std::vector<Write> writes) = 0;

  virtual absl::StatusOr<ScannedRows> Scan(uint32_t shard, const Table& table, const RowScan& scan,
                                           StepFilter filter) = 0;
  virtual absl::StatusOr<Sampler::Result> Sample(Shards shards, const Table& table,
                                                 const Sampler::Settings& settings) = 0;
  virtual absl::StatusOr<FactsByTable> Facts(Shards shards) = 0;
  // Says that a caller is being told of these steps, by table; see StepOrder.
  virtual absl::Status NoteSteps(const std::map<uint32_t, int64_t>& steps) = 0;
  // Shard::VersionOf for each shard, and with `durable` then Shard::MakeDurable.
  virtual absl::StatusOr<std::vector<ShardVersion>> Versions(Shards shards, const Table& table,
                                                             bool durable) = 0;
  virtual absl::Status Sync(Shards shards) = 0;
  // As Shard::Compact.
  virtual absl::Status Compact(Shards shards) = 0;

  // As Shard::AwaitSnapshots.
  virtual absl::Status AwaitSnapshots(Shards shards) = 0;

  // Holds new changes back, and commits or refuses every transaction that is pending here. Once all
  // owners have done so, the shards have each update whole or not at all. Returns a ticket. The
  // hold ends with Capture's cut, with Release, or by itself if neither comes within a few seconds.
  virtual absl::StatusOr<uint64_t> Hold(Shards shards) = 0;
  virtual absl::Status Release(uint64_t ticket) = 0;

  // As Shard::SnapshotTogether. Unavailable: the hold has ended before the cut.
  virtual absl::StatusOr<std::vector<Shard::Pinned>> Capture(Shards shards, uint64_t ticket,
                                                             uint64_t pin_revision,
                                                             absl::FunctionRef<void()> cut,
                                                             absl::FunctionRef<void()> stored) = 0;
};

}  // namespace embank
