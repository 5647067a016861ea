// Opens, hands over and closes shards, so that this server owns those that the placement gives it.

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "src/cluster/session.h"
#include "src/shard/early_replay.h"
#include "src/store/store.h"
#include "storage/base/clock.h"
#include "storage/base/mutex.h"
#include "storage/base/thread.h"

namespace embank {

// Each server compares the catalog with the result of PlaceShards, and does its own part. If two
// servers disagree, a compare-and-swap lets only one succeed. A shard without an owner is opened by
// its *target*, the server that should own it. To move a shard, the owner takes a snapshot, the
// target fetches it and replays the journal after it, and only then does the owner close the shard.
// A shard's standby keeps fetching its snapshots, and replays the journal once the owner seems
// dead. Servers coordinate all this through the catalog alone, so a server that cannot reach its
// peers can still give up its shards. Thread-safe.
class ShardReconciler {
 public:
  using ViewSource = std::function<std::shared_ptr<const ClusterView>()>;

  // `store`, `session` and `options` must outlive this object.
  ShardReconciler(Store& store, const Session& session, const NodeOptions& options,
                  ViewSource view);
  // Waits for the tasks that have been started.
  ~ShardReconciler();

  // Call this when there is a new view.
  void Wake() ABSL_LOCKS_EXCLUDED(mu_);

  // Takes all shards out of service at once. Call this when the session has ended.
  void Abandon() ABSL_LOCKS_EXCLUDED(mu_);

  // How many times this server has opened a shard.
  uint64_t arrivals() const { return arrivals_; }

 private:
  // One shard's state in a view, and the server that should own it.
  struct ShardState {
    std::shared_ptr<const ClusterView> view;
    std::shared_ptr<Namespace> space;
    uint32_t index = 0;
    ClusterView::ShardEntry entry;
    OwnerId self;
    OwnerId target;
    bool owner_seems_dead = false;
    bool is_standby = false;  // This server is, and has room for it.

    bool serves() const;
    bool is_misplaced() const;
  };
  // The result of PlaceStandbys for these arguments.
  struct Standbys {
    std::vector<std::string> owners;
    std::vector<std::string> servers;
    std::vector<std::string> names;
  };
  // How many of a namespace's shards calls wait for, or are about to, and since when it is so many.
  struct ChangingHands {
    int64_t count = 0;
    absl::Time since = absl::InfinitePast();
  };
  // What the reconciler remembers about one shard between its passes.
  struct Slot {
    // Whether another shard is to go to the same server first.
    bool is_behind_other_move = false;
    bool busy = false;
    bool has_replayed = false;  // ReplayEarly has run since its owner began to seem dead.
    bool has_files = true;      // Its working copy may exist.
    uint64_t last_epoch = 0;    // The epoch in which the shard was last open here.
    absl::Time retry_at;
    absl::Time upkeep_due_since = absl::InfiniteFuture();
    std::string last_failure;
    std::string target;
    absl::Time targeted_at;
    std::string fetched_snapshot;      // The last that its standby has fetched.
    std::shared_ptr<Shard> abandoned;  // Out of service, and not closed yet.
    EarlyReplay early;  // While the slot is busy, its task uses this without the lock.
  };
  static constexpr absl::Duration kFetchPoll = absl::Milliseconds(5);
  static absl::Status Moving() {
    return absl::UnavailableError("it is moving to another server; try again");
  }

  using Task = absl::Status (ShardReconciler::*)(const ShardState&);
  // One for several shards, so that a journal is read once for all of them.
  using JointTask = std::vector<absl::Status> (ShardReconciler::*)(const std::vector<ShardState>&);

  // Whether the task only keeps the standbys' copies in order. A server runs one such at a time.
  static bool IsUpkeep(Task task) {
    return task == &ShardReconciler::StandBy || task == &ShardReconciler::RemoveWorkingCopy;
  }

  void Run() ABSL_LOCKS_EXCLUDED(mu_);
  // `generations` are the results of layout::GenerationKeys for the namespaces that exist.
  void ForgetSlotsOutside(const std::set<std::string>& generations)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Reconcile(const std::shared_ptr<const ClusterView>& view,
                 const std::shared_ptr<Namespace>& space) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Pauses the background work while one of a namespace's shards changes hands, unless that is
  // stuck.
  void PauseForHandovers(const std::vector<ShardState>& states) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // `is_settled`: all shards of the slot's namespace serve on their targets.
  bool MayStartUpkeep(Slot& slot, bool is_settled) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // For a shard that neither is here nor is about to come.
  Task ChooseForOthersShard(const ShardState& now, Slot& slot, bool is_starting)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // For a shard that is to come here from an owner that lives.
  Task ChooseForComingShard(const ShardState& now, const Slot& slot)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Null if there is nothing to do, or if the shard has been added to `to_open_` or `to_replay_`.
  Task ChooseTask(const ShardState& now, Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Start(Task task, ShardState now, Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // For an abandoned shard whose namespace is gone, and which so has no slot any more.
  void CloseInBackground(std::shared_ptr<Shard> shard) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // The loop of `collector_`. It removes the data of dropped tables, deleted checkpoints and former
  // generations from this server's shards and working copies.
  void CollectGarbage() ABSL_LOCKS_EXCLUDED(mu_);

  void Start(JointTask task, std::vector<ShardState> states) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // For shards that are about to be handed to this server, or whose owner seems to have died.
  std::vector<absl::Status> ReplayEarly(const std::vector<ShardState>& states)
      ABSL_LOCKS_EXCLUDED(mu_);
  EarlyReplay& EarlyReplayOf(const ShardState& now) ABSL_LOCKS_EXCLUDED(mu_);
  std::vector<absl::Status> Open(const std::vector<ShardState>& states) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status Install(const ShardState& now, const absl::StatusOr<std::shared_ptr<Shard>>& shard,
                       absl::Time start) ABSL_LOCKS_EXCLUDED(mu_);
  void NoteEnd(Slot& slot, const absl::Status& outcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  // The other tasks. One runs at a time for a shard.
  absl::Status Rediscover(const ShardState& now);
  absl::Status Fetch(const ShardState& now);
  absl::Status StandBy(const ShardState& now) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status HandOver(const ShardState& now) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status Reassign(const ShardState& now);
  absl::Status CloseAbandoned(const ShardState& now) ABSL_LOCKS_EXCLUDED(mu_);
  absl::Status RemoveWorkingCopy(const ShardState& now);

  // Makes the working copy match the shard's newest snapshot. A standby does so only if the disk
  // has plenty. Cancelled: the snapshot has been replaced.
  absl::StatusOr<stored::SnapshotManifest> FetchSnapshot(const ShardState& now, bool as_standby);
  // Brings that working copy into the page cache, unless it is larger than the row cache. Calls
  // would otherwise wait for the disk at each row. It stops when the owner's session is over.
  absl::Status ReadIfSmall(const ShardState& now, const stored::SnapshotManifest& manifest) const;
  // Tells the owner how far this server has got with the shard's newest snapshot.
  absl::Status ReportFetch(const ShardState& now, const stored::SnapshotManifest& manifest,
                           bool has_replayed);
  // Waits until the target has fetched the snapshot at `position`, and with `replayed` for a while
  // until it has replayed the journal too. Cancelled: the move is no longer wanted or possible.
  absl::Status AwaitFetch(const ShardState& now, uint64_t position, bool replayed)
      ABSL_LOCKS_EXCLUDED(mu_);
  void AwaitTurn(const ShardState& now) ABSL_LOCKS_EXCLUDED(mu_);
  // Returns when the target has little left to do once the shard is closed. Errors are those of
  // AwaitFetch.
  absl::Status PrepareTarget(const ShardState& now, Shard& shard) ABSL_LOCKS_EXCLUDED(mu_);
  static bool OwnerSeemsDead(const stored::ShardRecord& record, const ClusterView& view,
                             const std::vector<DriveReport>& drives);
  // What the shard's target has reported of its newest snapshot, if anything.
  static std::optional<stored::FetchRecord> FetchOf(const ShardState& now);
  ShardAddress AddressOf(const ShardState& now) const;

  Store& store_;
  const Session& session_;
  const NodeOptions& options_;
  const ViewSource view_;
  const absl::Time started_ = Now();
  std::atomic<uint64_t> arrivals_ = 0;

  Mutex mu_;
  std::map<std::string, Slot> slots_ ABSL_GUARDED_BY(mu_);      // By the shard's key.
  std::map<uint64_t, Standbys> standbys_ ABSL_GUARDED_BY(mu_);  // By the namespace's uid.
  std::map<uint64_t, ChangingHands> changing_hands_ ABSL_GUARDED_BY(mu_);  // Likewise.
  std::vector<ShardState> to_open_ ABSL_GUARDED_BY(mu_);
  std::vector<ShardState> to_replay_ ABSL_GUARDED_BY(mu_);
  bool is_replaying_ ABSL_GUARDED_BY(mu_) = false;
  int running_ ABSL_GUARDED_BY(mu_) = 0;
  int handovers_ ABSL_GUARDED_BY(mu_) = 0;
  int fetches_ ABSL_GUARDED_BY(mu_) = 0;
  // When the last shard came here that was not behind another move.
  absl::Time last_turn_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
  int upkeeps_ ABSL_GUARDED_BY(mu_) = 0;
  // The earliest Slot::upkeep_due_since after the last pass. That slot goes first.
  absl::Time oldest_upkeep_ ABSL_GUARDED_BY(mu_) = absl::InfiniteFuture();
  bool woken_ ABSL_GUARDED_BY(mu_) = false;
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;
  Thread planner_;
  Thread collector_;
};

}  // namespace embank
