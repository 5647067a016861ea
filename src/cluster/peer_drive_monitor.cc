#include "src/cluster/peer_drive_monitor.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/cluster/peer/peer_drive.h"
#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/executor.h"

namespace embank {
namespace {

constexpr absl::Duration kCheckInterval = absl::Seconds(1);
// A drive is not put back into use with less free space than this.
constexpr uint64_t kLeastFreeBytes = 16 * kMiB;

void LeaveAsDraining(DriveSet& drives, DriveRef ref, const std::string& name) {
  drives.Leave(ref, DriveState::kDraining,
               absl::UnavailableError(absl::StrFormat("server %s is being drained", name)));
}

}  // namespace

PeerDriveMonitor::PeerDriveMonitor(std::shared_ptr<DriveSet> drives,
                                   std::shared_ptr<const PeerLinks> links, std::string name,
                                   std::shared_ptr<Drive> own, uint64_t own_id)
    : drives_(std::move(drives)),
      links_(std::move(links)),
      name_(std::move(name)),
      own_(std::move(own)),
      own_id_(own_id) {}

void PeerDriveMonitor::Follow(const ClusterView& view) {
  const MutexLock lock(&state_->mu);
  std::erase_if(state_->members, [&](const auto& item) {
    if (view.WithDrive(item.first) != nullptr) return false;
    drives_->Retire(
        item.second.index,
        absl::FailedPreconditionError("its server has another disk now, or has been forgotten"));
    return true;
  });
  for (const auto& [name, server] : view.servers) {
    const uint64_t id = server.member.drive();
    const auto [found, added] = state_->members.try_emplace(id);
    Member& member = found->second;
    if (added)
      member.index =
          drives_->Add(id == own_id_ ? own_ : NewPeerDrive(links_, name, id, name_), id, name);
    const uint64_t session = server.owner_id().session;
    const bool draining = server.member.draining();
    drives_->SetEmptied(member.index, server.is_drained());
    if (!added && session == member.session && draining == member.draining) continue;
    const DriveRef ref = drives_->All()[member.index];
    if (draining) {
      LeaveAsDraining(*drives_, ref, name);
    } else {
      drives_->Leave(ref, DriveState::kMissing,
                     absl::NotFoundError(absl::StrFormat(
                         "server %s %s", name, session == 0 ? "is down" : "has yet to answer")));
    }
    drives_->Locate(member.index, server.member.zone(), server.live ? server.live->boot() : 0);
    member = {member.index, session, draining, member.probing};
  }
}

void PeerDriveMonitor::Probe(bool force) {
  const MutexLock lock(&state_->mu);
  const DriveRefs all = drives_->All();
  const DriveRefs in_use = drives_->InUse();
  for (auto& [id, member] : state_->members) {
    const bool has_left = member.joined_at != absl::Time() &&
                          std::ranges::count(in_use, member.index, &DriveRef::index) == 0;
    if (has_left) {
      const bool failed_again = Now() < std::exchange(member.joined_at, {}) + kLongestPause;
      if (!failed_again) member.backoff.Reset();
      member.next_probe = failed_again ? Now() + member.backoff.Next() : Now();
    }
    if (member.session == 0 || member.probing || (!force && Now() < member.next_probe)) continue;
    member.probing = true;
    // Each probe is a task of its own, so that a server which hangs holds up no other.
    RunInBackground([drives = drives_, state = state_, id = id, ref = all[member.index],
                     session = member.session] { ProbeOne(*drives, *state, id, ref, session); });
  }
}

void PeerDriveMonitor::ProbeOne(DriveSet& drives, State& state, uint64_t id, DriveRef ref,
                                uint64_t session) {
  const auto measure = [is_joining = !drives.reports()[ref.index].in_use()](
                           Drive& drive, size_t) -> absl::StatusOr<Filesystem> {
    // A drive's file system does not change, so it is asked for only when the drive joins. The
    // drive may join even if that request fails.
    Filesystem disk;
    ASSIGN_OR_RETURN(disk.free_bytes, drive.FreeBytes());
    if (is_joining) disk.device = drive.FindFilesystem().value_or(Filesystem()).device;
    return disk;
  };
  const absl::StatusOr<Filesystem> disk =
      drives.Gather<Filesystem>({&ref, 1}, DriveAccess::kProbe, measure)[0];
  const MutexLock lock(&state.mu);
  const auto found = state.members.find(id);
  if (found == state.members.end()) return;
  Member& member = found->second;
  member.probing = false;
  if (member.session != session || member.index != ref.index) return;
  member.unreachable_since =
      disk.ok() ? absl::InfiniteFuture() : std::min(member.unreachable_since, Now());
  member.next_probe = Now() + (disk.ok() ? kCheckInterval : kShortestPause);
  const DriveReport report = drives.reports()[ref.index];
  if (!disk.ok()) {
    // Any error marks the drive as hung, so that reads do not wait for it either.
    drives.Leave(ref, DriveState::kHung, absl::DeadlineExceededError(disk.status().message()));
  } else if (member.draining) {
    LeaveAsDraining(drives, ref, report.path);
  } else if (report.in_use()) {
    drives.NoteFreeBytes(ref.index, disk->free_bytes);
  } else if (disk->free_bytes < kLeastFreeBytes) {
    drives.Leave(ref, DriveState::kFull,
                 absl::ResourceExhaustedError(absl::StrFormat(
                     "the disk of server %s is full; free space on it", report.path)));
  } else if (drives.All()[ref.index] == ref) {
    drives.Join(ref.index, disk->free_bytes, disk->device);
    member.joined_at = Now();
  }
}

int PeerDriveMonitor::Unreachable(absl::Duration duration) const {
  const MutexLock lock(&state_->mu);
  return static_cast<int>(std::ranges::count_if(state_->members, [&](const auto& item) {
    return item.second.unreachable_since < Now() - duration;
  }));
}

}  // namespace embank
