#include "src/cli/copies.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/checkpoint/copy_set.h"
#include "storage/drive/folder_drive.h"
#include "storage/s3/s3_drive.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

constexpr size_t kMostDamageShown = 20;

absl::StatusOr<CopySet> Open(
    const CheckpointFlags& flags, CopySet::Progress progress = [](uint64_t, uint64_t) {}) {
  std::vector<std::shared_ptr<Drive>> drives;
  std::set<std::string> seen;
  for (const std::string& location : flags.locations) {
    const bool is_s3 = location.starts_with("s3://");
    if (location.empty() || (!is_s3 && absl::StrContains(location, "://"))) {
      return absl::InvalidArgumentError(
          absl::StrFormat("'%s' is no location; give a folder or s3://bucket/prefix", location));
    }
    std::string name =
        is_s3 ? location
              : std::filesystem::weakly_canonical(std::filesystem::absolute(location)).string();
    while (name.size() > 1 && name.back() == '/') name.pop_back();
    if (!seen.insert(name).second) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the location %s is given twice; give each piece a place of its own", name));
    }
    ASSIGN_OR_RETURN(drives.emplace_back(), is_s3 ? NewS3Drive(name) : NewFolderDrive(name));
  }
  return CopySet(std::move(drives), std::move(progress));
}

v1::CheckpointList ListOf(const std::vector<stored::CopyIndex>& indexes) {
  v1::CheckpointList list;
  for (const stored::CopyIndex& index : indexes)
    *list.add_checkpoints() = index.checkpoint().info();
  return list;
}

}  // namespace

absl::StatusOr<v1::CheckpointInfo> WriteCopy(const Client& client, const CheckpointFlags& flags,
                                             ProgressLine& line, uint64_t& fetched) {
  ASSIGN_OR_RETURN(CopySet copies, Open(flags, line.Bytes("copying")));
  ASSIGN_OR_RETURN(const std::string bytes, client.ReadCheckpoint(flags.name));
  stored::CheckpointRecord record;
  if (!record.ParseFromString(bytes))
    return absl::InternalError("the server's record does not parse");
  const int parity = flags.parity.value_or(ErasureLayout::DefaultParity(flags.locations.size()));
  ASSIGN_OR_RETURN(
      fetched,
      copies.Write(record, parity, [&](int shard, const std::string& file, CopySet::Visitor visit) {
        return client.ReadCheckpointFile(record.info(), shard, file, visit);
      }));
  return record.info();
}

absl::StatusOr<v1::CheckpointInfo> RestoreCopy(const Client& client, const CheckpointFlags& flags,
                                               const RestoreOptions& options, ProgressLine& line) {
  ASSIGN_OR_RETURN(CopySet copies, Open(flags, line.Bytes("sending")));
  ASSIGN_OR_RETURN(const stored::CopyIndex index, copies.Find(flags.name));
  return client.RestoreCopy(
      index.checkpoint().SerializeAsString(),
      [&](Client::Stager stage) { return copies.Read(index, stage); }, options);
}

absl::StatusOr<v1::CheckpointList> ListCopies(const CheckpointFlags& flags) {
  ASSIGN_OR_RETURN(CopySet copies, Open(flags));
  ASSIGN_OR_RETURN(const auto indexes, copies.List());
  return ListOf(indexes);
}

absl::StatusOr<v1::CheckpointInfo> VerifyCopy(const CheckpointFlags& flags, ProgressLine& line) {
  ASSIGN_OR_RETURN(CopySet copies, Open(flags, line.Bytes("verifying")));
  ASSIGN_OR_RETURN(const stored::CopyIndex index, copies.Find(flags.name));
  ASSIGN_OR_RETURN(CopySet::Health health, copies.Verify(index));
  const size_t count = health.damage.size();
  if (count == 0) return index.checkpoint().info();
  health.damage.resize(std::min(count, kMostDamageShown));
  return absl::DataLossError(absl::StrFormat(
      "the %d+%d copy of '%s' %s; copy the checkpoint again to repair it. %d files are damaged or "
      "missing, among them:\n  %s",
      index.data_pieces(), index.parity_pieces(), flags.name,
      health.restorable ? "can still be restored" : "cannot be restored from these locations",
      count, absl::StrJoin(health.damage, "\n  ")));
}

absl::Status DeleteCopy(const CheckpointFlags& flags) {
  ASSIGN_OR_RETURN(CopySet copies, Open(flags));
  ASSIGN_OR_RETURN(const stored::CopyIndex index, copies.Find(flags.name));
  return copies.Delete({index});
}

absl::StatusOr<v1::CheckpointList> PruneCopies(const CheckpointFlags& flags, bool dry_run) {
  ASSIGN_OR_RETURN(CopySet copies, Open(flags));
  ASSIGN_OR_RETURN(auto doomed, copies.List());
  std::erase_if(doomed, [&](const auto& index) {
    return !index.checkpoint().info().name().starts_with(flags.prefix);
  });
  doomed.resize(doomed.size() - std::min<size_t>(flags.keep, doomed.size()));
  if (!dry_run) RETURN_IF_ERROR(copies.Delete(doomed));
  return ListOf(doomed);
}

}  // namespace embank::cli
