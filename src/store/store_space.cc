// The part of Store that keeps enough of the disks free.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/store/store.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

// Kept free for manifests, the catalog and a restart.
constexpr uint64_t kSpareDiskBytes = 8 * kMiB;
constexpr uint64_t kSpareForStandbys = 64 * kMiB;

absl::Status CheckRoom(FileStore& place, uint64_t needed) {
  ASSIGN_OR_RETURN(const uint64_t free, place.FreeBytes());
  if (free >= needed) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the disk is full: %s has %s free, and writing needs %s; evict rows, drop a table or "
      "free some other space, and writes will be accepted again. Lookups still work",
      place.Describe(""), HumanBytes(free), HumanBytes(needed)));
}

}  // namespace

bool Store::MeasureSpace() {
  uint64_t unstored = 0;
  uint64_t largest = 0;
  for (const auto& shard : shards()) {
    // With a single drive, a snapshot usually hard-links its files, which takes no space.
    if (storage_.drives().policy().stripes_data) unstored += shard->unstored_bytes();
    largest = std::max(largest, shard->file_bytes());
  }
  unstored_bytes_ = unstored;
  largest_shard_bytes_ = largest;
  if (cluster_.assigns_shards())
    has_room_for_standbys_ = CheckWorkSpace(largest + kSpareForStandbys).ok();
  const bool is_low = !CheckSpace(cache_.unwritten_bytes() + unstored + kSpareDiskBytes).ok();
  const std::shared_ptr<ServerJournal> journal = journals_.current();
  if ((is_low || refused_bytes_ != 0) && journal && journal->has_spares()) {
    journal->StopRecyclingOlder();
    journal->Trim().IgnoreError();  // The next snapshot tries again.
  }
  return is_low;
}

absl::Status Store::CheckRoomForStandbys(uint64_t bytes) const {
  return CheckWorkSpace(bytes + 2 * (largest_shard_bytes_ + kSpareForStandbys));
}

absl::Status Store::CheckWritable(uint64_t bytes) const {
  const absl::Status room = CheckSpace(bytes);
  if (!room.ok() || refused_bytes_ != 0) refused_bytes_ = room.ok() ? 0 : bytes;
  RETURN_IF_ERROR(room);
  return catalog_.ResolvePending();
}

absl::Status Store::CheckMayEvict(uint64_t bytes) const {
  // The snapshots that free the space must be able to finish.
  const uint64_t needed = bytes + cache_.unwritten_bytes() + kSpareDiskBytes / 4;
  RETURN_IF_ERROR(CheckRoom(storage_.files(), needed + unstored_bytes_));
  return catalog_.ResolvePending();
}

uint64_t Store::reserved_bytes() const {
  return cache_.unwritten_bytes() + largest_shard_bytes_ + kSpareDiskBytes;
}

absl::Status Store::CheckSpace(uint64_t bytes) const {
  RETURN_IF_ERROR(CheckRoom(storage_.files(), bytes + reserved_bytes() + unstored_bytes_));
  absl::Status room = CheckWorkSpace(bytes);
  // This server's shards are about to move to servers that have room, so the client should retry.
  if (!room.ok() && cluster_.HasSuccessors()) return absl::UnavailableError(room.message());
  return room;
}

absl::Status Store::CheckWorkSpace(uint64_t bytes) const {
  const uint64_t needed = bytes + reserved_bytes();
  if (absl::Status room = CheckRoom(*work_, needed); !absl::IsNotFound(room)) return room;
  // Someone has deleted the folder of working copies. The shards will notice that and be rebuilt.
  RETURN_IF_ERROR(MakeLocalFolder(options_.work_folder));
  return CheckRoom(*work_, needed);
}

}  // namespace embank
