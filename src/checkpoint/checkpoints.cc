#include "src/checkpoint/checkpoints.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "src/checkpoint/checkpoint_files.h"
#include "src/checkpoint/checkpoint_list.h"
#include "src/checkpoint/descent.h"
#include "src/checkpoint/job_files.h"
#include "src/checkpoint/progress.h"
#include "src/checkpoint/pruning.h"
#include "src/checkpoint/purge.h"
#include "src/checkpoint/restore.h"
#include "src/checkpoint/transfers.h"
#include "src/store/layout.h"
#include "src/table/limits.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

using Record = stored::CheckpointRecord;

v1::CheckpointList InfosOf(const CheckpointList& saved) {
  return saved.space ? ListWithDescent(saved.space->record(), saved.checkpoints)
                     : v1::CheckpointList();
}

absl::Status Erase(Store& store, const CheckpointList& saved, const v1::CheckpointList& to_delete) {
  if (to_delete.checkpoints().empty()) return absl::OkStatus();
  constexpr int kAtOnce = Catalog::kMostKeys - 2;
  for (int first = 0; first < to_delete.checkpoints_size(); first += kAtOnce) {
    RETURN_IF_ERROR(saved.space
                        ->Edit([&](Namespace::Draft& draft) {
                          for (int i = first;
                               i < std::min(first + kAtOnce, to_delete.checkpoints_size()); ++i) {
                            draft.transaction.erased_keys.push_back(
                                layout::CheckpointKeys(saved.space->uid()) +
                                to_delete.checkpoints(i).name());
                          }
                          return absl::OkStatus();
                        })
                        .status());
  }
  store.CollectGarbage(*saved.space);
  return absl::OkStatus();
}

absl::Status CheckCreation(const CheckpointList& saved, const v1::CreateCheckpointRequest& request,
                           const Record* existing, const CheckpointCreator& creator) {
  const auto refuse = [&](absl::StatusCode code, const std::string& why) {
    return absl::Status(code, absl::StrFormat("checkpoint '%s' of namespace '%s': %s",
                                              request.name(), saved.name, why));
  };
  size_t metadata_bytes = 0;
  for (const auto& [key, value] : request.metadata()) metadata_bytes += key.size() + value.size();
  if (metadata_bytes > kMaxCheckpointMetadataBytes) {
    return refuse(absl::StatusCode::kInvalidArgument,
                  absl::StrFormat("its metadata takes %d bytes; keep it to %d", metadata_bytes,
                                  kMaxCheckpointMetadataBytes));
  }
  RETURN_IF_ERROR(CheckJobFiles(request));
  if (request.only_await()) {
    return refuse(
        absl::StatusCode::kFailedPrecondition,
        "it was interrupted before its commit, and training may have gone on; take another");
  }
  if (!saved.space)
    return refuse(absl::StatusCode::kNotFound,
                  "the namespace does not exist; create a table first");
  if (existing != nullptr && !request.overwrite()) {
    return refuse(absl::StatusCode::kAlreadyExists,
                  "it exists; choose another name, or ask to overwrite it");
  }
  if (existing != nullptr && !creator.may_overwrite(existing->creator())) {
    return refuse(
        absl::StatusCode::kPermissionDenied,
        absl::StrCat(existing->creator().empty() ? "it has no record of the token that made it"
                                                 : "another token made it",
                     ", so overwriting it needs the role admin; choose another name, or "
                     "have an admin delete it"));
  }
  if (existing == nullptr && saved.checkpoints.size() >= kMaxCheckpointsPerNamespace) {
    return refuse(absl::StatusCode::kResourceExhausted,
                  absl::StrFormat("there are %d, which is the limit; prune them",
                                  kMaxCheckpointsPerNamespace));
  }
  return absl::OkStatus();
}

}  // namespace

// Locks the checkpoints of some namespaces against other calls on this server. It takes all names
// at once, which rules out deadlock.
class Checkpoints::NamespaceLock {
 public:
  NamespaceLock(Checkpoints& owner, std::initializer_list<std::string> names) : owner_(owner) {
    for (const std::string& name : names) names_.insert(NamespaceOrDefault(name));
    const auto free = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      for (const std::string& name : names_) {
        if (owner_.busy_.contains(name)) return false;
      }
      return true;
    };
    const MutexLock lock(&owner_.mu_, absl::Condition(&free));
    owner_.busy_.insert(names_.begin(), names_.end());
  }
  NamespaceLock(const NamespaceLock&) = delete;
  NamespaceLock& operator=(const NamespaceLock&) = delete;

  // In a cluster, also locks out the other servers. The names are locked in sorted order, so that
  // servers cannot deadlock.
  absl::Status LockInCluster(Cluster& cluster) {
    for (const std::string& name : names_) {
      RETURN_IF_ERROR(CheckPathName("namespace", name, kMaxNamespaceNameBytes));
      ASSIGN_OR_RETURN(locks_.emplace_back(), cluster.LockNamespace(name));
    }
    // An earlier attempt at this call may have committed and died before it told the other servers.
    return cluster.Announce();
  }

  ~NamespaceLock() {
    locks_.clear();
    const MutexLock lock(&owner_.mu_);
    for (const std::string& name : names_) owner_.busy_.erase(name);
  }

 private:
  Checkpoints& owner_;
  std::set<std::string> names_;
  std::vector<Cluster::Lock> locks_;
};

absl::Status Checkpoints::Create(Store& store, const v1::CreateCheckpointRequest& request,
                                 Reporter report, const CheckpointCreator& creator) {
  NamespaceLock namespace_lock(*this, {request.namespace_()});
  RETURN_IF_ERROR(namespace_lock.LockInCluster(store.cluster()));
  ASSIGN_OR_RETURN(const CheckpointList saved,
                   CheckpointList::Of(store, request.namespace_(), request.generation()));
  const absl::StatusOr<Record> existing = saved.Find(request.name());
  if (!absl::IsNotFound(existing.status())) RETURN_IF_ERROR(existing.status());
  if (existing.ok() && existing->info().uid() == request.uid()) {
    return ShardProgress(report, existing->manifests_size()).Succeed(*existing);
  }
  RETURN_IF_ERROR(CheckCreation(saved, request, existing.ok() ? &*existing : nullptr, creator));

  // Frees the files of a checkpoint that was overwritten, or of this one if it fails.
  const absl::Cleanup collect = [&] { store.CollectGarbage(*saved.space); };
  ShardProgress progress(report, saved.space->shard_count());
  Catalog& catalog = store.storage().catalog();
  const std::string pin_key = layout::PinKey(saved.space->uid());
  // Listing the tables opens every shard. That must come before the pin is committed, because
  // opening a shard releases the pin.
  RETURN_IF_ERROR(saved.space->ListTables().status());
  const bool has_files = !request.files().empty();
  stored::UploadRecord upload;
  if (has_files) {
    upload.set_upload(request.upload());
    upload.set_job_folder(NewJobFolder());
  }
  const DriveChanges drives = store.storage().drives().changes();
  ASSIGN_OR_RETURN(const uint64_t pin_revision,
                   catalog.Commit({.puts = {{pin_key, upload.SerializeAsString()}}}));
  const auto check_pin = [&] {
    ASSIGN_OR_RETURN(const Catalog::Entry present, catalog.Get(pin_key));
    if (present.revision == pin_revision) return absl::OkStatus();
    return absl::UnavailableError("a shard has moved during the checkpoint; try again");
  };
  bool awaited = false;
  ASSIGN_OR_RETURN(Record record, saved.space->Capture(
                                      pin_revision, [&] { awaited = progress.Begin(has_files); },
                                      [&] { progress.Advance(); }));
  // A caller that left before the state was captured may have gone on training, so this may be a
  // later state than the one it asked for.
  if (!awaited) return absl::CancelledError("the caller left before the checkpoint's cut");
  if (has_files) {
    record.set_job_folder(upload.job_folder());
    const auto keep_waiting = [&] {
      return progress.Repeat() ? check_pin()
                               : absl::CancelledError("the caller left before its files came");
    };
    RETURN_IF_ERROR(AwaitJobFiles(store, *saved.space, request, keep_waiting, record));
    // A healing that followed such a change has missed the files.
    if (store.storage().drives().changes() != drives)
      return absl::UnavailableError("a drive has come or gone during the checkpoint; try again");
  }
  record.set_creator(creator.mark);
  v1::CheckpointInfo& info = *record.mutable_info();
  info.set_name(request.name());
  info.set_uid(request.uid() != 0 ? request.uid() : NewUid());
  *info.mutable_metadata() = request.metadata();
  RETURN_IF_ERROR(saved.space
                      ->Edit([&](Namespace::Draft& draft) {
                        info.set_sequence(draft.record.last_sequence() + 1);
                        draft.record.set_last_sequence(info.sequence());
                        draft.transaction = {
                            .expected_revisions = {{pin_key, pin_revision}},
                            .puts = {{layout::CheckpointKeys(saved.space->uid()) + request.name(),
                                      record.SerializeAsString()}}};
                        return check_pin();
                      })
                      .status());
  return progress.Succeed(record);
}

absl::Status Checkpoints::Verify(Store& store, const v1::CheckpointRequest& request,
                                 Reporter report) {
  NamespaceLock namespace_lock(*this, {request.namespace_()});
  RETURN_IF_ERROR(namespace_lock.LockInCluster(store.cluster()));
  ASSIGN_OR_RETURN(const CheckpointList saved,
                   CheckpointList::Of(store, request.namespace_(), request.generation()));
  ASSIGN_OR_RETURN(const Record record, saved.Find(request.name(), request.uid()));
  const CheckpointFiles files(store, saved.space->record(), record);
  ShardProgress progress(report, record.manifests_size());
  progress.Begin();
  RETURN_IF_ERROR(files.Verify([&] { progress.Advance(); }));
  return progress.Succeed(record);
}

absl::Status Checkpoints::Restore(Store& store, const v1::RestoreCheckpointRequest& request,
                                  Reporter report, std::optional<uint64_t> staging_id) {
  const uint64_t staged = staging_id.value_or(request.token());
  const std::string into =
      NamespaceOrDefault(request.into().empty() ? request.namespace_() : request.into());
  NamespaceLock namespace_lock(*this, {request.namespace_(), into});
  absl::Status outcome = namespace_lock.LockInCluster(store.cluster());
  if (outcome.ok()) outcome = RestoreInto(into, store, request, staged, report);
  // Clients retry only after Unavailable, and then need the staged files again.
  if (!request.copy().empty() && !absl::IsUnavailable(outcome))
    RemoveLocal(StagingFolder(store, staged)).IgnoreError();
  return outcome;
}

absl::StatusOr<v1::CheckpointList> Checkpoints::Delete(Store& store,
                                                       const v1::CheckpointRequest& request) {
  NamespaceLock namespace_lock(*this, {request.namespace_()});
  RETURN_IF_ERROR(namespace_lock.LockInCluster(store.cluster()));
  ASSIGN_OR_RETURN(const CheckpointList saved,
                   CheckpointList::Of(store, request.namespace_(), request.generation()));
  ASSIGN_OR_RETURN(const Record record, saved.Find(request.name(), request.uid()));
  v1::CheckpointList to_delete;
  *to_delete.add_checkpoints() = record.info();
  RETURN_IF_ERROR(Erase(store, saved, to_delete));
  return to_delete;
}

absl::StatusOr<v1::CheckpointList> Checkpoints::Prune(Store& store,
                                                      const v1::PruneCheckpointsRequest& request) {
  if (!request.has_keep() || request.keep() < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("keep is ", request.has_keep() ? absl::StrCat(request.keep()) : "not given",
                     "; say how many checkpoints to keep, zero or more"));
  }
  NamespaceLock namespace_lock(*this, {request.namespace_()});
  RETURN_IF_ERROR(namespace_lock.LockInCluster(store.cluster()));
  ASSIGN_OR_RETURN(const CheckpointList saved,
                   CheckpointList::Of(store, request.namespace_(), request.generation()));
  v1::CheckpointList to_delete = SelectForPruning(InfosOf(saved), request.keep(), request.prefix());
  if (!request.dry_run()) RETURN_IF_ERROR(Erase(store, saved, to_delete));
  return to_delete;
}

absl::StatusOr<std::vector<std::string>> Checkpoints::Purge(Store& store,
                                                            const v1::EvictRequest& request) {
  NamespaceLock namespace_lock(*this, {request.namespace_()});
  RETURN_IF_ERROR(namespace_lock.LockInCluster(store.cluster()));
  ASSIGN_OR_RETURN(const auto space, store.Find(request, request.table()));
  ASSIGN_OR_RETURN(const auto entry, space->tables()->Resolve(request.table()));
  ASSIGN_OR_RETURN(const auto ids, entry->table->CheckIds(request.ids()));
  return EraseRows(store, *space, entry->record, ids);
}

absl::Status Checkpoints::DropNamespace(Store& store, const v1::DropNamespaceRequest& request) {
  NamespaceLock namespace_lock(*this, {request.namespace_()});
  RETURN_IF_ERROR(namespace_lock.LockInCluster(store.cluster()));
  return store.DropNamespace(request.namespace_(), request.uid());
}

absl::StatusOr<v1::CheckpointList> Checkpoints::List(const Store& store,
                                                     const v1::ListCheckpointsRequest& request) {
  ASSIGN_OR_RETURN(const CheckpointList saved,
                   CheckpointList::Of(store, request.namespace_(), request.generation()));
  return InfosOf(saved);
}

}  // namespace embank
