#include "src/cluster/peer_drive_monitor.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "src/cluster/peer/peer_drive.h"
#include "storage/base/bytes.h"

namespace embank {
namespace {

constexpr absl::Duration kCheckInterval = absl::Seconds(1);
constexpr absl::Duration kShortestPause = absl::Milliseconds(100);
constexpr absl::Duration kLongestPause = absl::Seconds(10);
// A drive is not taken back with less room than this.
constexpr uint64_t kLeastFreeBytes = 16 * kMiB;

// It can still be read.
absl::Status Draining(const std::string& name) {
  return absl::OutOfRangeError(absl::StrFormat("server %s is being drained", name));
}

}  // namespace

ServerRoll::ServerRoll(std::shared_ptr<DriveSet> drives, std::shared_ptr<const PeerLinks> links,
                       std::string name, std::shared_ptr<Drive> own, uint64_t own_id)
    : drives_(std::move(drives)),
      links_(std::move(links)),
      name_(std::move(name)),
      own_(std::move(own)),
      own_id_(own_id) {}

void ServerRoll::Follow(const ClusterView& view) {
  const absl::MutexLock lock(&state_->mu);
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
    const uint64_t session = server.tenant().session;
    const bool draining = server.member.draining();
    if (!added && session == member.session && draining == member.draining) continue;
    absl::Status reason = absl::NotFoundError(
        absl::StrFormat("server %s %s", name, session == 0 ? "is down" : "has yet to answer"));
    if (draining) reason = Draining(name);
    drives_->Leave(drives_->All()[member.index], reason);
    drives_->Locate(member.index, server.member.zone(), server.live ? server.live->boot() : 0);
    member = {member.index, session, draining, member.probing};
  }
}

void ServerRoll::Probe(bool insist) {
  const absl::MutexLock lock(&state_->mu);
  const DriveSet::Holders all = drives_->All();
  const DriveSet::Holders in_use = drives_->InUse();
  for (auto& [id, member] : state_->members) {
    const bool has_left = member.joined_at != absl::Time() &&
                          std::ranges::count(in_use, member.index, &DriveSet::Holder::index) == 0;
    if (has_left) {
      const bool relapsed = absl::Now() < std::exchange(member.joined_at, {}) + kLongestPause;
      member.pause = relapsed ? std::clamp(2 * member.pause, kShortestPause, kLongestPause)
                              : absl::ZeroDuration();
      member.next_probe = absl::Now() + member.pause;
    }
    if (member.session == 0 || member.probing || (!insist && absl::Now() < member.next_probe))
      continue;
    member.probing = true;
    // Each goes by itself, so that a server which hangs holds up no other.
    RunInBackground([drives = drives_, state = state_, id = id, holder = all[member.index],
                     session = member.session] { ProbeOne(*drives, *state, id, holder, session); });
  }
}

void ServerRoll::ProbeOne(DriveSet& drives, State& state, uint64_t id, DriveSet::Holder holder,
                          uint64_t session) {
  const absl::StatusOr<uint64_t> free =
      drives.Gather<uint64_t>({&holder, 1}, DriveSet::Access::kProbe,
                              [](Drive& drive, size_t) { return drive.FreeBytes(); })[0];
  const absl::MutexLock lock(&state.mu);
  const auto found = state.members.find(id);
  if (found == state.members.end()) return;
  Member& member = found->second;
  member.probing = false;
  if (member.session != session || member.index != holder.index) return;
  member.silent_since =
      free.ok() ? absl::InfiniteFuture() : std::min(member.silent_since, absl::Now());
  member.next_probe = absl::Now() + (free.ok() ? kCheckInterval : kShortestPause);
  const DriveSet::Report report = drives.reports()[holder.index];
  if (!free.ok()) {
    // To the set, this is the kind of failure that rules reads out too.
    drives.Leave(holder, absl::DeadlineExceededError(free.status().message()));
  } else if (member.draining) {
    drives.Leave(holder, Draining(report.path));
  } else if (report.problem.ok()) {
    drives.NoteFreeBytes(holder.index, *free);
  } else if (*free < kLeastFreeBytes) {
    drives.Leave(holder, absl::ResourceExhaustedError(absl::StrFormat(
                             "the disk of server %s is full; free space on it", report.path)));
  } else if (drives.All()[holder.index] == holder) {
    drives.Join(holder.index, *free);
    member.joined_at = absl::Now();
  }
}

int ServerRoll::Unreachable(absl::Duration silence) const {
  const absl::MutexLock lock(&state_->mu);
  return static_cast<int>(std::ranges::count_if(state_->members, [&](const auto& item) {
    return item.second.silent_since < absl::Now() - silence;
  }));
}

}  // namespace embank
