#include "src/checkpoint/checkpoints.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "src/checkpoint/checkpoint_files.h"
#include "src/checkpoint/checkpoint_list.h"
#include "src/checkpoint/transfers.h"
#include "src/store/layout.h"
#include "src/table/limits.h"
#include "storage/drive/local_file.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using Record = stored::CheckpointRecord;

constexpr int kRememberedRestores = 16;

absl::Status Erase(Store& store, const Shelf& shelf, const v1::CheckpointList& doomed) {
  if (doomed.checkpoints().empty()) return absl::OkStatus();
  constexpr int kAtOnce = Catalog::kMostKeys - 2;
  for (int first = 0; first < doomed.checkpoints_size(); first += kAtOnce) {
    RETURN_IF_ERROR(
        shelf.space
            ->Edit([&](Namespace::Draft& draft) {
              for (int i = first; i < std::min(first + kAtOnce, doomed.checkpoints_size()); ++i) {
                draft.transaction.erased_keys.push_back(layout::CheckpointKeys(shelf.space->uid()) +
                                                        doomed.checkpoints(i).name());
              }
              return absl::OkStatus();
            })
            .status());
  }
  store.CollectGarbage(*shelf.space);
  return absl::OkStatus();
}

// A caller's record of a copy.
absl::StatusOr<Record> ParseCopy(const std::string& bytes) {
  Record record;
  bool valid = record.ParseFromString(bytes) && !record.manifests().empty() &&
               std::cmp_less_equal(record.manifests_size(), kMaxShards) &&
               std::cmp_less_equal(record.tables_size(), kMaxTablesPerNamespace) &&
               record.last_table_number() < kMaxTableNumber;
  std::set<std::string> names;
  uint32_t previous = 0;
  for (const stored::TableRecord& table : record.tables()) {
    valid = valid && names.insert(table.definition().name()).second &&
            std::exchange(previous, table.number()) < table.number() &&
            previous <= record.last_table_number();
  }
  if (valid) return record;
  return absl::InvalidArgumentError(
      "`copy` is no checkpoint's record; send what ReadCheckpoint gave");
}

// Counts shards for the caller.
class Progress {
 public:
  Progress(Checkpoints::Reporter report, size_t shards) : report_(report) {
    message_.set_shards(static_cast<int>(shards));
  }

  bool Begin() { return report_(message_); }

  void Advance() {
    message_.set_shards_done(message_.shards_done() + 1);
    report_(message_);
  }

  absl::Status Succeed(const Record& checkpoint, uint64_t generation = 0) {
    message_.set_shards_done(message_.shards());
    *message_.mutable_checkpoint() = checkpoint.info();
    message_.set_generation(generation);
    report_(message_);
    return absl::OkStatus();
  }

 private:
  Checkpoints::Reporter report_;
  v1::CheckpointProgress message_;
};

absl::Status CheckCreation(const Shelf& shelf, const v1::CreateCheckpointRequest& request,
                           bool exists) {
  const auto refuse = [&](absl::StatusCode code, const std::string& why) {
    return absl::Status(code, absl::StrFormat("checkpoint '%s' of namespace '%s': %s",
                                              request.name(), shelf.name, why));
  };
  size_t metadata_bytes = 0;
  for (const auto& [key, value] : request.metadata()) metadata_bytes += key.size() + value.size();
  if (metadata_bytes > kMaxCheckpointMetadataBytes) {
    return refuse(absl::StatusCode::kInvalidArgument,
                  absl::StrFormat("its metadata takes %d bytes; keep it to %d", metadata_bytes,
                                  kMaxCheckpointMetadataBytes));
  }
  if (request.only_await()) {
    return refuse(
        absl::StatusCode::kFailedPrecondition,
        "it was interrupted before its commit, and training may have gone on; take another");
  }
  if (!shelf.space)
    return refuse(absl::StatusCode::kNotFound,
                  "the namespace does not exist; create a table first");
  if (exists && !request.overwrite()) {
    return refuse(absl::StatusCode::kAlreadyExists,
                  "it exists; choose another name, or ask to overwrite it");
  }
  if (!exists && shelf.checkpoints.size() >= kMaxCheckpointsPerNamespace) {
    return refuse(absl::StatusCode::kResourceExhausted,
                  absl::StrFormat("there are %d, which is the limit; prune them",
                                  kMaxCheckpointsPerNamespace));
  }
  return absl::OkStatus();
}

// The generation that an earlier attempt with this token has made, if one has.
std::optional<uint64_t> RestoredBefore(const Namespace* target, uint64_t token) {
  if (target == nullptr || token == 0) return std::nullopt;
  for (const auto& restore : target->record().restores()) {
    if (restore.token() == token) return restore.generation();
  }
  return std::nullopt;
}

// What a restore makes of the namespace `into`, which is `target` unless it is new.
absl::StatusOr<stored::NamespaceRecord> Successor(const std::string& into, const Namespace* target,
                                                  const v1::RestoreCheckpointRequest& request,
                                                  const Record& checkpoint) {
  const int shards = request.has_shards() ? request.shards() : checkpoint.manifests_size();
  if (shards < 1 || std::cmp_greater(shards, kMaxShards)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("cannot restore checkpoint '%s' onto %d shards; give a number from 1 to %d",
                        checkpoint.info().name(), shards, kMaxShards));
  }
  stored::NamespaceRecord next;
  next.set_name(into);
  next.set_shards(shards);
  next.set_last_table_number(checkpoint.last_table_number());
  next.add_restores()->set_token(request.token());
  if (target != nullptr) next.mutable_restores()->MergeFrom(target->record().restores());
  if (next.restores_size() > kRememberedRestores) next.mutable_restores()->RemoveLast();
  return next;
}

// The caller holds both namespaces.
absl::Status RestoreInto(const std::string& into, Store& store,
                         const v1::RestoreCheckpointRequest& request,
                         Checkpoints::Reporter report) {
  ASSIGN_OR_RETURN(const auto target, store.Find(into, 0));
  const std::optional<uint64_t> done = RestoredBefore(target.get(), request.token());
  ASSIGN_OR_RETURN(const Shelf shelf,
                   Shelf::Of(store, request.namespace_(), done ? 0 : request.generation()));
  const bool is_copy = !request.copy().empty();
  absl::StatusOr<Record> found = is_copy ? ParseCopy(request.copy()) : shelf.Find(request.name());
  // The checkpoint may have been deleted since an earlier attempt restored it.
  if (done && !found.ok()) found.emplace().mutable_info()->set_name(request.name());
  ASSIGN_OR_RETURN(const Record record, std::move(found));
  Progress progress(report, record.manifests_size());
  if (done) return progress.Succeed(record, *done);
  const CheckpointFiles files = is_copy ? CheckpointFiles(store, request.token(), record)
                                        : CheckpointFiles(store, shelf.space->record(), record);

  ASSIGN_OR_RETURN(stored::NamespaceRecord next, Successor(into, target.get(), request, record));
  // Other shards are written anew, and may be compacted at once.
  const bool same_shards = std::cmp_equal(next.shards(), record.manifests_size());
  RETURN_IF_ERROR(store.CheckSpace(same_shards ? 0 : 2 * record.info().bytes()));
  progress.Begin();
  ASSIGN_OR_RETURN(
      const auto restored,
      store.Replace(std::move(next), {record.tables().begin(), record.tables().end()},
                    [&](const ShardContext& context, const std::vector<ShardAddress>& addresses) {
                      return files.Rebuild(context, addresses, [&] { progress.Advance(); });
                    }));
  return progress.Succeed(record, restored->generation());
}

}  // namespace

// Has the checkpoints of some namespaces to itself. Taking them all at once rules out deadlock.
class Checkpoints::Hold {
 public:
  Hold(Checkpoints& owner, std::initializer_list<std::string> names) : owner_(owner) {
    for (const std::string& name : names) names_.insert(NamespaceOrDefault(name));
    const auto free = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      for (const std::string& name : names_) {
        if (owner_.busy_.contains(name)) return false;
      }
      return true;
    };
    const absl::MutexLock lock(&owner_.mu_, absl::Condition(&free));
    owner_.busy_.insert(names_.begin(), names_.end());
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  // Keeps the other servers off too, if there are any. The names are locked in order.
  absl::Status Extend(Cluster* cluster) {
    if (cluster == nullptr) return absl::OkStatus();
    for (const std::string& name : names_) {
      RETURN_IF_ERROR(CheckPathName("namespace", name, kMaxNamespaceNameBytes));
      ASSIGN_OR_RETURN(locks_.emplace_back(), cluster->LockNamespace(name));
    }
    // This call may be the retry of one whose commit no server has heard of.
    return cluster->Announce();
  }

  ~Hold() {
    locks_.clear();
    const absl::MutexLock lock(&owner_.mu_);
    for (const std::string& name : names_) owner_.busy_.erase(name);
  }

 private:
  Checkpoints& owner_;
  std::set<std::string> names_;
  std::vector<Cluster::Lock> locks_;
};

absl::Status Checkpoints::Create(Store& store, const v1::CreateCheckpointRequest& request,
                                 Reporter report) {
  Hold hold(*this, {request.namespace_()});
  RETURN_IF_ERROR(hold.Extend(store.cluster()));
  ASSIGN_OR_RETURN(const Shelf shelf, Shelf::Of(store, request.namespace_(), request.generation()));
  const absl::StatusOr<Record> existing = shelf.Find(request.name());
  if (!absl::IsNotFound(existing.status())) RETURN_IF_ERROR(existing.status());
  if (existing.ok() && existing->info().uid() == request.uid()) {
    return Progress(report, existing->manifests_size()).Succeed(*existing);
  }
  RETURN_IF_ERROR(CheckCreation(shelf, request, existing.ok()));

  // Lets go of a checkpoint that was overwritten, or of this one if it fails.
  const absl::Cleanup collect = [&] { store.CollectGarbage(*shelf.space); };
  Progress progress(report, shelf.space->shard_count());
  Catalog& catalog = store.storage().catalog();
  const std::string turn_key = layout::TurnKey(shelf.space->uid());
  // Every shard is open before the turn begins, since an opening ends it.
  RETURN_IF_ERROR(shelf.space->ListTables().status());
  ASSIGN_OR_RETURN(const uint64_t turn, catalog.Commit({.puts = {{turn_key, ""}}}));
  bool awaited = false;
  ASSIGN_OR_RETURN(
      Record record,
      shelf.space->Capture(turn, [&] { awaited = progress.Begin(); }, [&] { progress.Advance(); }));
  // A caller that gave up before the cut may have trained on, so this is not the state it meant.
  if (!awaited) return absl::CancelledError("the caller left before the checkpoint's cut");
  v1::CheckpointInfo& info = *record.mutable_info();
  info.set_name(request.name());
  info.set_uid(request.uid() != 0 ? request.uid() : NewUid());
  *info.mutable_metadata() = request.metadata();
  RETURN_IF_ERROR(shelf.space
                      ->Edit([&](Namespace::Draft& draft) {
                        draft.transaction = {
                            .expected_revisions = {{turn_key, turn}},
                            .puts = {{layout::CheckpointKeys(shelf.space->uid()) + request.name(),
                                      record.SerializeAsString()}}};
                        ASSIGN_OR_RETURN(const Catalog::Entry present, catalog.Get(turn_key));
                        if (present.revision == turn) return absl::OkStatus();
                        return absl::UnavailableError(
                            "a shard has moved during the checkpoint; try again");
                      })
                      .status());
  return progress.Succeed(record);
}

absl::Status Checkpoints::Verify(Store& store, const v1::CheckpointRequest& request,
                                 Reporter report) {
  Hold hold(*this, {request.namespace_()});
  RETURN_IF_ERROR(hold.Extend(store.cluster()));
  ASSIGN_OR_RETURN(const Shelf shelf, Shelf::Of(store, request.namespace_(), request.generation()));
  ASSIGN_OR_RETURN(const Record record, shelf.Find(request.name(), request.uid()));
  const CheckpointFiles files(store, shelf.space->record(), record);
  Progress progress(report, record.manifests_size());
  progress.Begin();
  RETURN_IF_ERROR(files.Verify([&] { progress.Advance(); }));
  return progress.Succeed(record);
}

absl::Status Checkpoints::Restore(Store& store, const v1::RestoreCheckpointRequest& request,
                                  Reporter report) {
  const std::string into =
      NamespaceOrDefault(request.into().empty() ? request.namespace_() : request.into());
  Hold hold(*this, {request.namespace_(), into});
  absl::Status outcome = hold.Extend(store.cluster());
  if (outcome.ok()) outcome = RestoreInto(into, store, request, report);
  // Only Unavailable brings a retry, which needs the files that were staged.
  if (!request.copy().empty() && !absl::IsUnavailable(outcome))
    RemoveLocal(StagingFolder(store, request.token())).IgnoreError();
  return outcome;
}

absl::StatusOr<v1::CheckpointList> Checkpoints::Delete(Store& store,
                                                       const v1::CheckpointRequest& request) {
  Hold hold(*this, {request.namespace_()});
  RETURN_IF_ERROR(hold.Extend(store.cluster()));
  ASSIGN_OR_RETURN(const Shelf shelf, Shelf::Of(store, request.namespace_(), request.generation()));
  ASSIGN_OR_RETURN(const Record record, shelf.Find(request.name(), request.uid()));
  v1::CheckpointList doomed;
  *doomed.add_checkpoints() = record.info();
  RETURN_IF_ERROR(Erase(store, shelf, doomed));
  return doomed;
}

absl::StatusOr<v1::CheckpointList> Checkpoints::Prune(Store& store,
                                                      const v1::PruneCheckpointsRequest& request) {
  if (!request.has_keep() || request.keep() < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("keep is ", request.has_keep() ? absl::StrCat(request.keep()) : "not given",
                     "; say how many checkpoints to keep, zero or more"));
  }
  Hold hold(*this, {request.namespace_()});
  RETURN_IF_ERROR(hold.Extend(store.cluster()));
  ASSIGN_OR_RETURN(const Shelf shelf, Shelf::Of(store, request.namespace_(), request.generation()));
  v1::CheckpointList doomed;
  for (const Record& record : shelf.checkpoints) {
    if (record.info().name().starts_with(request.prefix()))
      *doomed.add_checkpoints() = record.info();
  }
  const int spared = std::min(request.keep(), doomed.checkpoints_size());
  doomed.mutable_checkpoints()->DeleteSubrange(doomed.checkpoints_size() - spared, spared);
  if (!request.dry_run()) RETURN_IF_ERROR(Erase(store, shelf, doomed));
  return doomed;
}

absl::Status Checkpoints::DropNamespace(Store& store, const v1::DropNamespaceRequest& request) {
  Hold hold(*this, {request.namespace_()});
  RETURN_IF_ERROR(hold.Extend(store.cluster()));
  return store.DropNamespace(request.namespace_(), request.uid());
}

absl::StatusOr<v1::CheckpointList> Checkpoints::List(const Store& store,
                                                     const v1::ListCheckpointsRequest& request) {
  ASSIGN_OR_RETURN(const Shelf shelf, Shelf::Of(store, request.namespace_(), request.generation()));
  v1::CheckpointList list;
  for (const Record& record : shelf.checkpoints) *list.add_checkpoints() = record.info();
  return list;
}

}  // namespace embank
