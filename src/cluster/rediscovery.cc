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

}  // namespace

absl::StatusOr<stored::ShardRecord> RediscoverShard(Storage& storage, const ShardAddress& address,
                                                    stored::ShardRecord lost) {
  DriveSet& drives = storage.drives();
  const DriveRefs all = drives.All();
  const FoundSegments segments = ListSegments(drives, all, address.journal_folder());
  const auto traces = drives.Gather<Traces>(
      all, DriveAccess::kRead, [address](Drive& drive, size_t) -> absl::StatusOr<Traces> {
        ASSIGN_OR_RETURN(const uint64_t fence, ReadFence(drive, address.journal_folder()));
        ASSIGN_OR_RETURN(auto files, drive.List(address.files_folder()));
        return Traces{fence, std::move(files)};
      });
  std::set<uint64_t> silent;
  for (const auto& group : lost.journal()) silent.insert(group.ids().begin(), group.ids().end());
  bool has_rows = false;
  for (size_t place = 0; place < all.size(); ++place) {
    if (!traces[place].ok() || !segments.outcomes[place].ok()) continue;
    silent.erase(drives.IdOf(all[place].index));
    lost.set_epoch(std::max(lost.epoch(), traces[place]->fence));
    for (const std::string& name : traces[place]->files) {
      lost.set_epoch(std::max(lost.epoch(), EpochOf(name).value_or(0)));
      has_rows = has_rows || name.find(".sst") != std::string::npos;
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
  std::tuple<uint64_t, uint64_t, std::string> newest;
  for (const std::string& name : names) {
    if (!name.ends_with(".snapshot")) continue;
    // This skips snapshots that were being written or removed, which have too few pieces to read,
    // and old snapshots kept for checkpoints, whose journal is gone.
    if (const auto manifest = folder.Read(name);
        manifest.ok() && starts.contains(manifest->position() + 1)) {
      newest = std::max(newest, {EpochOf(name).value_or(0), manifest->position(), name});
    }
  }
  lost.set_snapshot(std::get<std::string>(newest));
  lost.clear_rediscover();
  const bool is_whole_without = !has_rows && (starts.empty() || starts.contains(1));
  if (std::ssize(silent) <= drives.layout().m && (!lost.snapshot().empty() || is_whole_without))
    return lost;
  return absl::UnavailableError(
      absl::StrCat("too few drives answer to find the newest snapshot of shard ", address.name,
                   "; start the servers that are down"));
}

}  // namespace embank
