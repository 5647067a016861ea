#include "src/checkpoint/restore.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/checkpoint/checkpoint_files.h"
#include "src/checkpoint/checkpoint_list.h"
#include "src/checkpoint/descent.h"
#include "src/checkpoint/job_files.h"
#include "src/checkpoint/restore_checks.h"
#include "src/store/layout.h"
#include "src/table/definition.h"
#include "src/table/limits.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr int kRememberedRestores = 16;

// Parses and checks the record that a caller sends when it restores a copy.
absl::StatusOr<stored::CheckpointRecord> ParseCopy(const std::string& bytes) {
  stored::CheckpointRecord record;
  if (record.ParseFromString(bytes) && CheckRecord(record).ok()) return record;
  return absl::InvalidArgumentError(
      "`copy` is no checkpoint's record; send what ReadCheckpoint gave");
}

// The generation that an earlier attempt with this token has made, if one has.
std::optional<uint64_t> RestoredBefore(const Namespace* target, uint64_t token) {
  if (target == nullptr || token == 0) return std::nullopt;
  for (const auto& restore : target->record().restores()) {
    if (restore.token() == token) return restore.generation();
  }
  return std::nullopt;
}

// The record that the namespace `into` has after the restore. `target` is that namespace as it is
// now, or null if it does not exist.
absl::StatusOr<stored::NamespaceRecord> RestoredNamespace(
    const std::string& into, const Namespace* target, const v1::RestoreCheckpointRequest& request,
    const stored::CheckpointRecord& checkpoint) {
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

// Each table starts a new line. One that comes from elsewhere takes over the uid of the `live`
// table that it replaces, so that readers carry on.
std::vector<stored::TableRecord> RestoredTables(const stored::CheckpointRecord& checkpoint,
                                                const TableSet* live) {
  std::vector<stored::TableRecord> tables(checkpoint.tables().begin(), checkpoint.tables().end());
  for (stored::TableRecord& table : tables) {
    // In a checkpoint of format 1 every state of a table has the same version.
    table.set_parent_line(checkpoint.info().sequence() == 0 ? 0 : LineOf(table));
    table.set_line(NewUid());
    const auto old = live != nullptr ? live->Named(table.definition().name()) : nullptr;
    if (old && !live->WithUid(table.uid()) &&
        HaveSameShape(old->record.definition(), table.definition()) &&
        std::ranges::count(checkpoint.tables(), old->record.uid(), &stored::TableRecord::uid) == 0)
      table.set_uid(old->record.uid());
  }
  return tables;
}

absl::Status CheckMayAdd(const CheckpointList& target, const v1::CheckpointInfo& added) {
  const absl::StatusOr<stored::CheckpointRecord> same = target.Find(added.name());
  if (!absl::IsNotFound(same.status())) RETURN_IF_ERROR(same.status());
  if (same.ok() ? same->info().uid() == added.uid()
                : target.checkpoints.size() < kMaxCheckpointsPerNamespace)
    return absl::OkStatus();
  return {same.ok() ? absl::StatusCode::kAlreadyExists : absl::StatusCode::kResourceExhausted,
          absl::StrFormat("checkpoint '%s' has job files, so it is added to namespace '%s', which "
                          "has %s; delete that first, or restore into another namespace",
                          added.name(), target.name,
                          same.ok() ? "another of that name" : "one checkpoint too many")};
}

}  // namespace

absl::Status RestoreInto(const std::string& into, Store& store,
                         const v1::RestoreCheckpointRequest& request, uint64_t staging_id,
                         ShardProgress::Reporter report) {
  ASSIGN_OR_RETURN(const CheckpointList target, CheckpointList::Of(store, into, 0));
  const std::optional<uint64_t> done = RestoredBefore(target.space.get(), request.token());
  ASSIGN_OR_RETURN(const CheckpointList saved, CheckpointList::Of(store, request.namespace_(),
                                                                  done ? 0 : request.generation()));
  const bool is_copy = !request.copy().empty();
  auto found = is_copy ? ParseCopy(request.copy()) : saved.Find(request.name());
  // The checkpoint may have been deleted since an earlier attempt restored it.
  if (done && !found.ok()) found.emplace().mutable_info()->set_name(request.name());
  ASSIGN_OR_RETURN(const stored::CheckpointRecord record, std::move(found));
  ShardProgress progress(report, record.manifests_size());
  if (done) return progress.Succeed(record, *done);
  const CheckpointFiles files = is_copy ? CheckpointFiles(store, staging_id, record)
                                        : CheckpointFiles(store, saved.space->record(), record);

  ASSIGN_OR_RETURN(stored::NamespaceRecord next,
                   RestoredNamespace(into, target.space.get(), request, record));
  DescendFrom(record, target.checkpoints, next);
  const bool is_foreign = is_copy || saved.name != into;
  const bool is_added = is_foreign && !record.job_folder().empty();
  if (is_added) RETURN_IF_ERROR(CheckMayAdd(target, record.info()));
  // With another number of shards the rows are written anew, and may be compacted at once.
  const bool same_shards = std::cmp_equal(next.shards(), record.manifests_size());
  RETURN_IF_ERROR(store.CheckSpace(same_shards ? 0 : 2 * record.info().bytes()));
  progress.Begin();
  const auto live = is_foreign && target.space ? target.space->tables() : nullptr;
  const auto seed =
      [&](const ShardContext& context, const stored::NamespaceRecord& generation,
          const std::vector<ShardAddress>& addresses) -> absl::StatusOr<Store::Seeded> {
    ASSIGN_OR_RETURN(CheckpointFiles::Rebuilt rebuilt,
                     files.Rebuild(context, addresses, [&] { progress.Advance(); }));
    Store::Seeded seeded{std::move(rebuilt.facts)};
    if (!is_added) return seeded;
    stored::CheckpointRecord& added = seeded.checkpoint.emplace(record);
    added.set_generation(generation.generation());
    added.mutable_manifests()->Assign(rebuilt.manifests.begin(), rebuilt.manifests.end());
    added.mutable_info()->set_shards(added.manifests_size());
    added.set_job_folder(NewJobFolder());
    added.clear_creator();
    // Its shards may differ from those that cursors were made for.
    if (!same_shards) {
      for (stored::TableRecord& table : *added.mutable_tables()) table.set_line(NewUid());
    }
    const SnapshotFolder folder(context.files,
                                layout::ManifestFolder(generation, added, added.manifests_size()));
    RETURN_IF_ERROR(files.CopyJobFiles(folder, added.job_folder()));
    return seeded;
  };
  ASSIGN_OR_RETURN(const auto restored,
                   store.Replace(std::move(next), RestoredTables(record, live.get()), seed));
  return progress.Succeed(record, restored->generation());
}

}  // namespace embank
