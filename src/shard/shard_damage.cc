// The part of Shard that deals with damage to its working copy and to its stored files.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/shard/shard.h"
#include "storage/base/log.h"
#include "storage/base/status.h"
#include "storage/drive/unreachable.h"

namespace embank {
namespace {

constexpr absl::string_view kReopeningMark = "embank/reopen";

absl::Status RowsAreLost(const std::string& shard, absl::string_view detail) {
  return absl::DataLossError(absl::StrFormat(
      "shard %s cannot read some of its rows (%s); restore a checkpoint that `embank status` does "
      "not name as damaged, or a copy",
      shard, detail));
}

}  // namespace

bool Shard::Newest::Needs(const std::string& stored_name) const {
  return stored_name == name ||
         std::ranges::count(manifest->files(), stored_name, &SnapshotFile::stored_name) > 0;
}

bool Shard::CallsForReopening(const absl::Status& error) {
  return error.GetPayload(kReopeningMark).has_value();
}

absl::Status Shard::DiscardDamage(const ShardContext& context, const ShardAddress& address,
                                  const Newest& snapshot, const absl::Status& damage) {
  ASSIGN_OR_RETURN(const Diagnosis found,
                   DiagnoseWorkingCopy({context.files, address.files_folder(), &context.damage},
                                       snapshot.name, *snapshot.manifest, address.work_folder));
  if (!found.lost.empty()) return found.lost.begin()->second;
  RETURN_IF_ERROR(found.RemoveReplaceable());
  ++context.rebuilt_working_copies;
  absl::Status error = absl::UnavailableError(
      absl::StrCat("its working copy was damaged (", damage.message(), "); try again"));
  error.SetPayload(kReopeningMark, {});
  return error;
}

absl::Status Shard::Loss() const {
  const MutexLock lock(&report_mu_);
  if (!diagnosis_) return absl::OkStatus();
  for (const auto& [stored_name, loss] : diagnosis_->lost) {
    if (newest_.Needs(stored_name) && context_.damage.Has(folder_.PathOf(stored_name)))
      return RowsAreLost(name_, loss.message());
  }
  return absl::OkStatus();
}

Shard::Condition Shard::condition() const {
  if (db_->damage().ok()) return Condition::kSound;
  if (!Loss().ok()) return Condition::kLost;
  const MutexLock lock(&report_mu_);
  return diagnosis_ && diagnosis_->lost.empty() ? Condition::kRebuildable : Condition::kDamaged;
}

absl::Status Shard::ExplainRead(const absl::Status& outcome) const {
  if (absl::IsUnavailable(outcome)) RETURN_IF_ERROR(Loss());
  return outcome;
}

absl::Status Shard::CheckUndamaged() const {
  RETURN_IF_ERROR(Loss());
  if (const absl::Status damage = db_->damage(); !damage.ok())
    return db_->NoteDamage(damage.message());
  for (const Newest snapshot = newest(); const SnapshotFile& file : snapshot.manifest->files()) {
    if (const std::string path = folder_.PathOf(file.stored_name()); context_.damage.Has(path)) {
      return absl::UnavailableError(absl::StrFormat(
          "%s is damaged, and has yet to be stored again from the working copy; see `embank heal "
          "--wait`",
          context_.files.Describe(path)));
    }
  }
  return absl::OkStatus();
}

void Shard::Scrub(Pace pace) {
  if (condition() != Condition::kSound) return;
  ScrubTableFiles(*db_, *newest().manifest, pace);
  // Pinning the files also verifies RocksDB's metadata files.
  const MutexLock lock(&snapshot_mu_);
  PinFiles().IgnoreError();
}

absl::Status Shard::Diagnose() {
  if (closed_ || condition() != Condition::kDamaged) return absl::OkStatus();
  // A snapshot still succeeds if all the damaged files were stored earlier. It saves the next
  // opening from replaying the journal, which might have to read rows from those files. If the
  // snapshot fails, the journal must be synced before the shard is closed.
  if (!Snapshot().ok()) {
    const absl::Status synced = Sync();
    // Drives that could not be reached still have what they were sent, for the next opening to
    // read.
    if (!synced.ok() && !IsUnreachable(synced) && !journal_->syncs_always()) {
      return absl::UnavailableError(absl::StrCat(
          "its journal cannot be synced either (", synced.message(),
          "); mend the disk and restart the server, which may give up the last second of updates"));
    }
  }
  const Newest snapshot = newest();
  ASSIGN_OR_RETURN(Diagnosis found,
                   DiagnoseWorkingCopy(folder_, snapshot.name, *snapshot.manifest, db_->folder()));
  const bool is_lost = !found.lost.empty();
  {
    const MutexLock lock(&report_mu_);
    diagnosis_ = std::move(found);
  }
  if (!is_lost) return absl::OkStatus();
  // The damage may be confined to a filter block or to padding. A compaction does not read those,
  // and replaces the file.
  if (db_->Compact().ok()) return Snapshot();
  if (const absl::Status loss = Loss(); !loss.ok()) LogWarning(loss.message());
  return absl::OkStatus();
}

absl::Status Shard::Reupload(const std::set<std::string>& paths) {
  {
    const MutexLock lock(&snapshot_mu_);
    if (closed_) return absl::OkStatus();
    ASSIGN_OR_RETURN(const LocalDb::Files present, PinFiles());
    ASSIGN_OR_RETURN(const bool is_replaceable, snapshots_->Reupload(paths, *db_, present));
    if (!is_replaceable) return absl::OkStatus();
  }
  return Snapshot();
}

}  // namespace embank
