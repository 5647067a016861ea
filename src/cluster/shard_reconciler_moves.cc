// The part of ShardReconciler that brings a shard's files and the shard itself to another server.

#include "absl/strings/str_format.h"
#include "embank/stored/shard.pb.h"
#include "src/cluster/shard_reconciler.h"
#include "src/store/layout.h"
#include "storage/base/executor.h"
#include "storage/base/log.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

// A handover goes through at most this many snapshots.
constexpr int kMostSnapshots = 4;
// With --sync interval the successor takes a snapshot before it serves, so the journal is kept
// short.
constexpr uint64_t kShortJournalBytes = 512 * kKiB;
constexpr absl::Duration kLongestWaitForTurn = absl::Seconds(5);
constexpr absl::Duration kLongestWaitForReplay = absl::Seconds(5);
// An early replay catches up with the owner until a pass is this short, or has had so many passes.
constexpr absl::Duration kShortPass = absl::Milliseconds(50);
constexpr int kMostPasses = 4;
constexpr size_t kFetchesAtOnce = 2;

}  // namespace

absl::Status ShardReconciler::ReadIfSmall(const ShardState& now,
                                          const stored::SnapshotManifest& manifest) const {
  if (FileBytesIn(manifest) > store_.cache().limit_bytes()) return absl::OkStatus();
  const auto go_on = [&](absl::string_view) {
    return view_()->sessions.contains(now.entry.record.session()) ? absl::OkStatus()
                                                                  : absl::CancelledError("");
  };
  const std::string folder = AddressOf(now).work_folder;
  for (const SnapshotFile& file : manifest.files()) {
    ASSIGN_OR_RETURN(const auto local, OpenLocalFile(absl::StrCat(folder, "/", file.local_name())));
    RETURN_IF_ERROR(ReadInParts(*local, go_on));
  }
  return absl::OkStatus();
}

absl::StatusOr<stored::SnapshotManifest> ShardReconciler::FetchSnapshot(const ShardState& now,
                                                                        bool as_standby) {
  const ShardAddress address = AddressOf(now);
  const SnapshotFolder folder(store_.storage().files(), address.files_folder());
  const auto fetch = [&]() -> absl::StatusOr<stored::SnapshotManifest> {
    ASSIGN_OR_RETURN(auto manifest, folder.Read(now.entry.record.snapshot()));
    if (as_standby) RETURN_IF_ERROR(store_.CheckRoomForStandbys(FileBytesIn(manifest)));
    RETURN_IF_ERROR(folder.CheckOut(manifest, address.work_folder));
    return manifest;
  };
  absl::StatusOr<stored::SnapshotManifest> fetched = fetch();
  if (fetched.ok() || absl::IsResourceExhausted(fetched.status())) return fetched;
  // The shard's owner may have replaced the snapshot and removed its files.
  ASSIGN_OR_RETURN(const Catalog::Entry present,
                   store_.storage().catalog().Get(address.catalog_key));
  if (present.revision != now.entry.revision) return absl::CancelledError("");
  return absl::UnavailableError(
      absl::StrFormat("cannot fetch shard %s: %s", address.name, fetched.status().message()));
}

absl::Status ShardReconciler::StandBy(const ShardState& now) {
  const ShardAddress address = AddressOf(now);
  absl::Status fetched = FetchSnapshot(now, /*as_standby=*/true).status();
  if (!fetched.ok() && !absl::IsResourceExhausted(fetched)) return fetched;
  // Without room it is tried again with the next snapshot.
  const MutexLock lock(&mu_);
  slots_[address.catalog_key].fetched_snapshot = now.entry.record.snapshot();
  if (fetched.ok()) return fetched;
  return absl::ResourceExhaustedError(
      absl::StrFormat("there is no room to stand by for shard %s, so its failover would take "
                      "longer; free space under --data",
                      address.name));
}

std::vector<absl::Status> ShardReconciler::ReplayEarly(const std::vector<ShardState>& states) {
  const ShardContext context = store_.shard_context();
  const auto is_move = [&](size_t i) { return states[i].target == states[i].self; };
  std::vector<absl::StatusOr<stored::SnapshotManifest>> manifests(states.size());
  std::vector<EarlyReplay*> replays(states.size());
  // The opening deals with what fails here, and must not wait for a retry.
  ParallelFor(states.size(), kFetchesAtOnce, [&](size_t i) {
    const ShardState& now = states[i];
    replays[i] = &EarlyReplayOf(now);
    manifests[i] = FetchSnapshot(now, /*as_standby=*/!is_move(i));
    const std::vector<JournalSpan> spans = SpansOf(now.entry.record);
    // An owner that seemed dead before the fetch may only have been slow.
    if (!manifests[i].ok() || spans.size() != 1 ||
        !(is_move(i) || OwnerSeemsDead(now.entry.record, *view_(), context.drives.reports())))
      return absl::OkStatus();
    replays[i]
        ->Start(context, AddressOf(now), now.entry.record.snapshot(), *manifests[i], spans.front(),
                {std::bind_front(&Namespace::IsDropped, now.space)})
        .IgnoreError();
    return absl::OkStatus();
  }).IgnoreError();
  // A server's first segment takes a commit in the catalog, for which no call should wait.
  if (const auto journal = context.journals.JournalOf(states.front().self.session); journal.ok())
    (*journal)->StartFirstSegment();
  for (int pass = 0; pass < kMostPasses; ++pass) {
    const absl::Time start = Now();
    std::erase_if(replays, std::mem_fn(&EarlyReplay::empty));
    EarlyReplay::CatchUp(context, replays);
    if (Now() - start <= kShortPass) break;
  }
  std::vector<absl::Status> outcomes(states.size());
  for (size_t i = 0; i < states.size(); ++i) {
    if (is_move(i)) {
      outcomes[i] = manifests[i].ok() ? ReportFetch(states[i], *manifests[i], /*has_replayed=*/true)
                                      : manifests[i].status();
    } else if (manifests[i].ok()) {
      ReadIfSmall(states[i], *manifests[i]).IgnoreError();
    }
  }
  return outcomes;
}

absl::Status ShardReconciler::Fetch(const ShardState& now) {
  ASSIGN_OR_RETURN(const auto manifest, FetchSnapshot(now, /*as_standby=*/false));
  ReadIfSmall(now, manifest).IgnoreError();  // The opening deals with damage.
  return ReportFetch(now, manifest, /*has_replayed=*/false);
}

absl::Status ShardReconciler::ReportFetch(const ShardState& now,
                                          const stored::SnapshotManifest& manifest,
                                          bool has_replayed) {
  stored::FetchRecord record;
  record.set_session(now.self.session);
  record.set_epoch(now.entry.record.epoch());
  record.set_position(manifest.position());
  record.set_has_replayed(has_replayed);
  return store_.storage()
      .catalog()
      .Commit({.expected_revisions = {{AddressOf(now).catalog_key, now.entry.revision}},
               .puts = {{layout::FetchKey(now.space->record(), now.index),
                         record.SerializeAsString()}}})
      .status();
}

absl::Status ShardReconciler::AwaitFetch(const ShardState& now, uint64_t position, bool replayed) {
  const std::string key = layout::ShardKey(now.space->record(), now.index);
  for (const absl::Time deadline = Now() + kLongestWaitForReplay;; Sleep(kFetchPoll)) {
    {
      const MutexLock lock(&mu_);
      if (stopping_ || slots_[key].target != now.target.name || !now.space->local().at(now.index))
        return absl::CancelledError("");
    }
    const std::shared_ptr<const ClusterView> view = view_();
    const ClusterView::Server* target = view->Named(now.target.name);
    if (target == nullptr || target->owner_id() != now.target || !view->AllowsMoves())
      return absl::CancelledError("");
    if (!view->IsAble(options_.name)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto fetched, ParseEntry<stored::FetchRecord>(view->image->At(
                                             layout::FetchKey(now.space->record(), now.index))));
    if (fetched.session() == now.target.session && fetched.position() >= position &&
        (!replayed || fetched.has_replayed() || Now() >= deadline))
      return absl::OkStatus();
  }
}

// A server that opens several shards at once would keep each of them closed for longer.
void ShardReconciler::AwaitTurn(const ShardState& now) {
  const ClusterView::Server* self = now.view->Named(options_.name);
  if (self == nullptr || !self->is_in(stored::LiveRecord::UP)) return;
  const MutexLock lock(&mu_);
  const Slot& slot = slots_[layout::ShardKey(now.space->record(), now.index)];
  const auto may_go = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return stopping_ || !slot.is_behind_other_move;
  };
  mu_.AwaitWithTimeout(absl::Condition(&may_go), kLongestWaitForTurn);
}

absl::Status ShardReconciler::PrepareTarget(const ShardState& now, Shard& shard) {
  const bool syncs_always = shard.journal().syncs_always();
  // If this server cannot take a snapshot of the shard, it hands the shard over without waiting.
  for (int round = 0; round < kMostSnapshots && view_()->IsAble(options_.name); ++round) {
    if ((round == 0 || !syncs_always) && !shard.Snapshot().ok()) break;
    if (round == 0) {
      RETURN_IF_ERROR(AwaitFetch(now, shard.report().snapshot_position, /*replayed=*/false));
      AwaitTurn(now);
    }
    // Another snapshot would make the target's replay useless.
    shard.AwaitSnapshots();
    const Shard::Report before = shard.report();
    RETURN_IF_ERROR(AwaitFetch(now, before.snapshot_position, /*replayed=*/true));
    const Shard::Report after = shard.report();
    if (after.snapshots == before.snapshots &&
        (syncs_always || after.journal.bytes <= kShortJournalBytes))
      break;
  }
  return absl::OkStatus();
}

absl::Status ShardReconciler::HandOver(const ShardState& now) {
  std::shared_ptr<Shard> shard = now.space->local().at(now.index);
  if (!shard) return absl::CancelledError("");
  RETURN_IF_ERROR(PrepareTarget(now, *shard));
  shard = now.space->local().Take(now.index);
  if (!shard) return absl::CancelledError("");
  shard->StopWriting(Moving());
  std::vector<JournalSpan> spans = shard->claim().spans();
  shard->journal().EndSpans(spans);
  const absl::Status handed = shard->claim().HandTo(now.target, std::move(spans));
  shard->Close(Moving());
  RETURN_IF_ERROR(handed);
  LogInfo(absl::StrFormat("handed shard %s to server %s", shard->name(), now.target.name));
  return absl::OkStatus();
}

absl::Status ShardReconciler::Reassign(const ShardState& now) {
  stored::ShardRecord record = now.entry.record;
  record.set_owner(now.target.name);
  record.set_session(now.target.session);
  if (const std::shared_ptr<ServerJournal> journal = store_.journals().current()) {
    std::vector<JournalSpan> spans = SpansOf(record);
    journal->EndSpans(spans);
    SetSpans(record, spans);
  }
  const std::string key = layout::ShardKey(now.space->record(), now.index);
  return store_.storage()
      .catalog()
      .Commit({.expected_revisions = {{key, now.entry.revision}},
               .puts = {{key, record.SerializeAsString()}}})
      .status();
}

}  // namespace embank
