// The Client's checkpoint calls.

#include <algorithm>
#include <deque>

#include "absl/cleanup/cleanup.h"
#include "src/client/pipeline.h"
#include "src/client/requests.h"
#include "src/table/limits.h"
#include "src/table/partition.h"
#include "storage/base/executor.h"
#include "storage/base/random.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr size_t kChunksAhead = 3;

uint64_t NewToken() { return RandomBits() | 1; }

void ReportProgress(const ProgressCallback& progress, const v1::CheckpointProgress& step) {
  if (progress) progress(step.shards_done(), step.shards());
}

v1::RestoreCheckpointRequest RestoreRequest(const Connection& connection,
                                            const RestoreOptions& options) {
  auto request = connection.NewRequest<v1::RestoreCheckpointRequest>();
  request.set_into(options.into);
  if (options.shards) request.set_shards(*options.shards);
  request.set_token(NewToken());
  return request;
}

// The server files what is staged under the token's upper half. That is the same whenever this copy
// is restored into this namespace, so a later process finds what an earlier one has sent. The lower
// half stays random, so that a second restore is not taken for a retry of the first.
uint64_t ResumableToken(const v1::RestoreCheckpointRequest& request) {
  constexpr uint64_t kLowerHalf = 0xffffffff;
  const std::string& into = request.into().empty() ? request.namespace_() : request.into();
  uint64_t hash = 0;
  for (const char byte : absl::StrCat(into, "/", request.copy()))
    hash = MixId(static_cast<int64_t>(hash + static_cast<unsigned char>(byte)));
  return (hash & ~kLowerHalf) | (request.token() & kLowerHalf);
}

absl::StatusOr<v1::CheckpointInfo> RunRestore(Connection& connection,
                                              const v1::RestoreCheckpointRequest& request,
                                              const RestoreOptions& options) {
  ASSIGN_OR_RETURN(const auto last, connection.Follow(request, [&](const auto& step) {
    ReportProgress(options.progress, step);
    return absl::OkStatus();
  }));
  if (options.into.empty() || options.into == connection.namespace_name()) {
    connection.NoteGeneration(connection.generation(), last.generation());
    connection.servers().ForgetMap();
  }
  return last.checkpoint();
}

absl::StatusOr<std::string> Fetch(Connection& connection, v1::ReadCheckpointRequest request,
                                  uint64_t offset) {
  // No generation: a checkpoint is the same after a restore, so a copy may go on through one.
  request.mutable_checkpoint()->set_namespace_(connection.namespace_name());
  request.set_offset(offset);
  v1::FileChunk chunk;
  RETURN_IF_ERROR(connection.Call("ReadCheckpoint", request, chunk));
  return std::move(*chunk.mutable_data());
}

absl::Status SendFile(Connection& connection, uint64_t upload, const std::string& name,
                      const FileSource& read) {
  auto part = connection.NewRequest<v1::PutJobFileRequest>();
  part.set_upload(upload);
  v1::PutJobFileRequest end = part;
  end.set_name(name);
  const auto send_part = [&] {
    RETURN_IF_ERROR(connection.Call("PutJobFile", part, *end.add_parts()));
    part.clear_data();
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(read([&](absl::string_view bytes) {
    while (!bytes.empty()) {
      if (part.data().size() == kMaxJobFilePartBytes) RETURN_IF_ERROR(send_part());
      const size_t taken = std::min(bytes.size(), kMaxJobFilePartBytes - part.data().size());
      part.mutable_data()->append(bytes.data(), taken);
      bytes.remove_prefix(taken);
    }
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(send_part());
  return Ask<v1::JobFilePart>(connection, "PutJobFile", end).status();
}

}  // namespace

absl::StatusOr<v1::CheckpointInfo> Client::CreateCheckpoint(
    const std::string& name, const CheckpointOptions& options) const {
  RETURN_IF_ERROR(Flush());
  auto request = connection_->NewRequest<v1::CreateCheckpointRequest>();
  request.set_name(name);
  request.mutable_metadata()->insert(options.metadata.begin(), options.metadata.end());
  request.set_overwrite(options.overwrite);
  request.set_uid(NewToken());
  for (const auto& [file, read] : options.files) request.add_files(file);
  if (!options.files.empty()) request.set_upload(request.uid());
  const auto report = [&](const v1::CheckpointProgress& step) {
    // A caller that was told that the state is captured may go on training, so a retry must not
    // capture a later state.
    request.set_only_await(options.progress != nullptr);
    ReportProgress(options.progress, step);
    for (const auto& [file, read] : options.files) {
      if (!step.wants_files()) break;
      const absl::Status sent = SendFile(*connection_, request.upload(), file, read);
      // The server has given this attempt up, and its stream says why.
      if (absl::IsFailedPrecondition(sent)) break;
      RETURN_IF_ERROR(sent);
    }
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const auto last, connection_->Follow(request, report));
  return last.checkpoint();
}

absl::Status Client::ReadJobFile(const std::string& checkpoint, const std::string& name,
                                 absl::FunctionRef<absl::Status(absl::string_view)> visit) const {
  v1::GetJobFileRequest request;
  request.mutable_checkpoint()->set_namespace_(connection_->namespace_name());
  request.mutable_checkpoint()->set_name(checkpoint);
  request.set_name(name);
  ASSIGN_OR_RETURN(const v1::CheckpointList list, ListCheckpoints());
  for (const v1::CheckpointInfo& info : list.checkpoints()) {
    if (info.name() == checkpoint) request.mutable_checkpoint()->set_uid(info.uid());
  }
  while (true) {
    ASSIGN_OR_RETURN(const auto chunk, Ask<v1::FileChunk>(*connection_, "GetJobFile", request));
    if (chunk.data().empty()) return absl::OkStatus();
    RETURN_IF_ERROR(visit(chunk.data()));
    request.set_offset(request.offset() + chunk.data().size());
  }
}

absl::StatusOr<v1::CheckpointList> Client::ListCheckpoints() const {
  return Ask<v1::CheckpointList>(*connection_, "ListCheckpoints",
                                 connection_->NewRequest<v1::ListCheckpointsRequest>());
}

absl::StatusOr<v1::CheckpointInfo> Client::VerifyCheckpoint(
    const std::string& name, const ProgressCallback& progress) const {
  auto request = connection_->NewRequest<v1::CheckpointRequest>();
  request.set_name(name);
  ASSIGN_OR_RETURN(const auto last, connection_->Follow(request, [&](const auto& step) {
    ReportProgress(progress, step);
    return absl::OkStatus();
  }));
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
  return Ask<v1::CheckpointList>(*connection_, "PruneCheckpoints", request);
}

absl::StatusOr<v1::CheckpointInfo> Client::Restore(const std::string& name,
                                                   const RestoreOptions& options) const {
  pipeline_->AwaitDone();
  auto request = RestoreRequest(*connection_, options);
  request.set_name(name);
  return RunRestore(*connection_, request, options);
}

absl::StatusOr<std::string> Client::ReadCheckpoint(const std::string& name) const {
  v1::ReadCheckpointRequest request;
  request.mutable_checkpoint()->set_name(name);
  return Fetch(*connection_, request, 0);
}

absl::Status Client::ReadCheckpointFile(
    const v1::CheckpointInfo& checkpoint, int shard, const std::string& file,
    absl::FunctionRef<absl::Status(absl::string_view)> visit) const {
  v1::ReadCheckpointRequest request;
  request.mutable_checkpoint()->set_name(checkpoint.name());
  request.mutable_checkpoint()->set_uid(checkpoint.uid());
  request.set_shard(shard);
  request.set_file(file);
  std::deque<Future<absl::StatusOr<std::string>>> chunks;
  const absl::Cleanup await_rest = [&] {
    for (auto& chunk : chunks) chunk.Take();
  };
  for (uint64_t asked = 0;; chunks.pop_front()) {
    // Most files are small, so it asks ahead only after a first full chunk.
    for (const size_t ahead = asked == 0 ? 1 : kChunksAhead; chunks.size() < ahead;
         asked += kFileChunkBytes) {
      chunks.emplace_back([this, request, asked] { return Fetch(*connection_, request, asked); });
    }
    ASSIGN_OR_RETURN(const std::string bytes, *chunks.front().Take());
    RETURN_IF_ERROR(visit(bytes));
    if (bytes.size() < kFileChunkBytes) return absl::OkStatus();
  }
}

absl::StatusOr<v1::CheckpointInfo> Client::RestoreCopy(const std::string& record,
                                                       absl::FunctionRef<absl::Status(Stager)> send,
                                                       const RestoreOptions& options) const {
  pipeline_->AwaitDone();
  auto request = RestoreRequest(*connection_, options);
  request.set_copy(record);
  request.set_token(ResumableToken(request));
  RETURN_IF_ERROR(
      send([&](int shard, const std::string& file, uint64_t offset, absl::string_view bytes) {
        v1::StageCheckpointRequest part;
        part.set_token(request.token());
        part.set_shard(shard);
        part.set_file(file);
        part.set_offset(offset);
        part.set_data(bytes.data(), bytes.size());
        v1::StageCheckpointResponse response;
        return connection_->Call("StageCheckpoint", part, response);
      }));
  return RunRestore(*connection_, request, options);
}

}  // namespace embank
