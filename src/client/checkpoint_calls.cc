// The Client's checkpoint calls.

#include "absl/random/random.h"
#include "src/client/client.h"
#include "src/client/connection.h"
#include "storage/status.h"

namespace embank {
namespace {

uint64_t NewToken() { return absl::Uniform<uint64_t>(absl::BitGen()) | 1; }

void Tell(const ProgressCallback& progress, const v1::CheckpointProgress& step) {
  if (progress) progress(step.shards_done(), step.shards());
}

}  // namespace

absl::StatusOr<v1::CheckpointInfo> Client::CreateCheckpoint(
    const std::string& name, const CheckpointOptions& options) const {
  auto request = connection_->NewRequest<v1::CreateCheckpointRequest>();
  request.set_name(name);
  request.mutable_metadata()->insert(options.metadata.begin(), options.metadata.end());
  request.set_overwrite(options.overwrite);
  request.set_uid(NewToken());
  ASSIGN_OR_RETURN(const auto last,
                   connection_->Follow(request, [&](const v1::CheckpointProgress& step) {
                     // A caller that was told of the cut may train on, and a retry must not take a
                     // later state.
                     request.set_only_await(options.progress != nullptr);
                     Tell(options.progress, step);
                   }));
  return last.checkpoint();
}

absl::StatusOr<v1::CheckpointList> Client::ListCheckpoints() const {
  v1::CheckpointList list;
  RETURN_IF_ERROR(connection_->Call("ListCheckpoints",
                                    connection_->NewRequest<v1::ListCheckpointsRequest>(), list));
  return list;
}

absl::StatusOr<v1::CheckpointInfo> Client::VerifyCheckpoint(
    const std::string& name, const ProgressCallback& progress) const {
  auto request = connection_->NewRequest<v1::CheckpointRequest>();
  request.set_name(name);
  ASSIGN_OR_RETURN(const auto last,
                   connection_->Follow(request, [&](const auto& step) { Tell(progress, step); }));
  return last.checkpoint();
}

absl::Status Client::DeleteCheckpoint(const std::string& name) const {
  auto request = connection_->NewRequest<v1::CheckpointRequest>();
  request.set_name(name);
  ASSIGN_OR_RETURN(v1::CheckpointList list, ListCheckpoints());
  for (const v1::CheckpointInfo& checkpoint : list.checkpoints()) {
    if (checkpoint.name() == name) request.set_uid(checkpoint.uid());
  }
  return connection_->CallDrop("DeleteCheckpoint", request, list);
}

absl::StatusOr<v1::CheckpointList> Client::PruneCheckpoints(int keep, const std::string& prefix,
                                                            bool dry_run) const {
  auto request = connection_->NewRequest<v1::PruneCheckpointsRequest>();
  request.set_keep(keep);
  request.set_prefix(prefix);
  request.set_dry_run(dry_run);
  v1::CheckpointList deleted;
  RETURN_IF_ERROR(connection_->Call("PruneCheckpoints", request, deleted));
  return deleted;
}

absl::StatusOr<v1::CheckpointInfo> Client::Restore(const std::string& name,
                                                   const RestoreOptions& options) const {
  auto request = connection_->NewRequest<v1::RestoreCheckpointRequest>();
  request.set_name(name);
  request.set_into(options.into);
  if (options.shards) request.set_shards(*options.shards);
  request.set_token(NewToken());
  ASSIGN_OR_RETURN(const auto last, connection_->Follow(request, [&](const auto& step) {
    Tell(options.progress, step);
  }));
  if (options.into.empty() || options.into == connection_->namespace_name()) {
    connection_->NoteGeneration(connection_->generation(), last.generation());
  }
  return last.checkpoint();
}

}  // namespace embank
