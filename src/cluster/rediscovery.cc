#include "src/cluster/rediscovery.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "embank/stored/shard.pb.h"
#include "storage/drive/fenced_drive.h"

namespace embank {
namespace {

// What one drive has of a shard.
struct Traces {
  uint64_t fence = 0;
  std::vector<std::string> files;
};

// The entries after a snapshot of format 2.
std::vector<stored::JournalSpan> SpansAfter(const stored::SnapshotManifest& manifest) {
  std::vector<stored::JournalSpan> spans(manifest.inherited().begin(), manifest.inherited().end());
  if (manifest.next().journal() != 0) spans.push_back(manifest.next());
  return spans;
}

// Whether the journals that follow a snapshot are still there.
absl::StatusOr<bool> CanBeContinued(DriveSet& drives, const stored::SnapshotManifest& manifest,
                                    const std::set<uint64_t>& format1_starts) {
  if (!manifest.has_next()) return format1_starts.contains(manifest.position() + 1);
  // If an inherited one is lost, the opening has to say so.
  const stored::JournalSpan& next = manifest.next();
  if (next.journal() == 0) return true;
  const FoundSegments found = ListSegments(drives, drives.All(), JournalPath(next.journal()));
  RETURN_IF_ERROR(drives.quorum().CheckRead(found.outcomes));
  return std::ranges::any_of(
      found.places, [&](const auto& segment) { return segment.first.number == next.segment(); });
}

// Says that any of these drives may have the journal, unless another shard has said so.
absl::Status RegisterLostJournal(Catalog& catalog, uint64_t journal,
                                 const stored::ShardRecord& lost, int parity) {
  stored::JournalRecord record;
  record.set_closed(true);
  for (const auto& drives : lost.journal()) {
    stored::JournalRecord::Group& group = *record.add_groups();
    *group.mutable_ids() = drives.ids();
    group.set_parity(parity);
  }
  const std::string key = JournalPath(journal);
  const absl::Status put =
      catalog
          .Commit({.expected_revisions = {{key, 0}}, .puts = {{key, record.SerializeAsString()}}})
          .status();
  return absl::IsAborted(put) ? absl::OkStatus() : put;
}

}  // namespace

absl::StatusOr<stored::ShardRecord> RediscoverShard(Storage& storage, const ShardAddress& address,
                                                    const std::set<std::string>& pinned,
                                                    stored::ShardRecord lost, int parity) {
  DriveSet& drives = storage.drives();
  const DriveRefs all = drives.All();
  const FoundSegments segments = ListSegments(drives, all, address.format1_journal_folder());
  const auto traces = drives.Gather<Traces>(
      all, DriveAccess::kRead, [address](Drive& drive, size_t) -> absl::StatusOr<Traces> {
        ASSIGN_OR_RETURN(const uint64_t fence, ReadFence(drive, address.format1_journal_folder()));
        ASSIGN_OR_RETURN(auto files, drive.List(address.files_folder()));
        return Traces{fence, std::move(files)};
      });
  std::set<uint64_t> silent;
  for (const auto& group : lost.journal()) silent.insert(group.ids().begin(), group.ids().end());
  std::optional<uint64_t> last_epoch;  // Of the shard's files.
  for (size_t place = 0; place < all.size(); ++place) {
    if (!traces[place].ok() || !segments.outcomes[place].ok()) continue;
    silent.erase(drives.IdOf(all[place].index));
    lost.set_epoch(std::max(lost.epoch(), traces[place]->fence));
    for (const std::string& name : traces[place]->files) {
      lost.set_epoch(std::max(lost.epoch(), EpochOf(name).value_or(0)));
      if (!name.ends_with(kDraftSuffix)) last_epoch = std::max(last_epoch, EpochOf(name));
    }
  }
  std::set<uint64_t> starts;
  for (const auto& [name, places] : segments.places) {
    lost.set_epoch(std::max(lost.epoch(), name.epoch));
    starts.insert(name.first_position);
  }

  const SnapshotFolder folder(storage.files(), address.files_folder());
  ASSIGN_OR_RETURN(const std::vector<std::string> names,
                   storage.files().List(address.files_folder()));
  std::tuple<uint64_t, uint64_t, uint64_t, std::string> newest;
  std::optional<std::vector<stored::JournalSpan>> spans;  // Format 1 has none.
  for (const std::string& name : names) {
    if (!name.ends_with(".snapshot")) continue;
    // This skips snapshots that were being written or removed, which have too few pieces to read,
    // and old snapshots kept for checkpoints, whose journal is gone.
    const auto manifest = folder.Read(name);
    if (absl::IsDataLoss(manifest.status()) || absl::IsNotFound(manifest.status())) continue;
    RETURN_IF_ERROR(manifest.status());
    ASSIGN_OR_RETURN(const bool is_usable, CanBeContinued(drives, *manifest, starts));
    const std::tuple rank(EpochOf(name).value_or(0), manifest->position(),
                          manifest->next().segment(), name);
    if (!is_usable || rank < newest) continue;
    newest = rank;
    spans = manifest->has_next() ? std::optional(SpansAfter(*manifest)) : std::nullopt;
  }
  lost.set_snapshot(std::get<std::string>(newest));
  lost.clear_rediscover();
  // A checkpoint keeps its snapshot after a later owner has replaced it.
  const bool may_be_outdated = lost.snapshot().empty() || pinned.contains(lost.snapshot());
  if (std::ssize(silent) > parity || (may_be_outdated && EpochOf(lost.snapshot()) < last_epoch)) {
    return absl::UnavailableError(
        absl::StrCat("too few drives answer to find the newest snapshot of shard ", address.name,
                     "; start the servers that are down"));
  }
  if (!spans) return lost;
  for (const stored::JournalSpan& span : *spans) {
    RETURN_IF_ERROR(RegisterLostJournal(storage.catalog(), span.journal(), lost, parity));
    *lost.add_spans() = span;
  }
  lost.clear_journal();
  return lost;
}

}  // namespace embank
