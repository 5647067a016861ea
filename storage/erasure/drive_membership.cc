#include "storage/erasure/drive_membership.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "storage/base/clock.h"
#include "storage/base/invariant.h"
#include "storage/base/log.h"
#include "storage/drive/unreachable.h"
#include "storage/erasure/drive_placement.h"

namespace embank {

size_t DriveMembership::Add(std::shared_ptr<Drive> drive, uint64_t id, const std::string& path) {
  const auto handle = std::make_shared<DriveHandle>();
  handle->drive = std::move(drive);
  const MutexLock lock(&mu_);
  members_.push_back({.handle = handle,
                      .report = {.path = path,
                                 .state = DriveState::kMissing,
                                 .problem = absl::NotFoundError(path + " has not been looked at"),
                                 .left_at = Now()},
                      .id = id});
  return members_.size() - 1;
}

void DriveMembership::Locate(size_t index, std::string zone, uint32_t boot) {
  const MutexLock lock(&mu_);
  members_[index].report.zone = std::move(zone);
  members_[index].boot = boot;
}

void DriveMembership::Join(size_t index, uint64_t free_bytes, uint64_t device) {
  const MutexLock lock(&mu_);
  Member& member = members_[index];
  member.report.state = DriveState::kInUse;
  member.report.problem = absl::OkStatus();
  member.report.free_bytes = free_bytes;
  member.device = device;
  ++member.incarnation;
  ++changes_.joins;
}

void DriveMembership::Leave(DriveRef ref, DriveState state, const absl::Status& problem) {
  EMBANK_INVARIANT(state != DriveState::kInUse && !problem.ok(), "drive ", ref.index,
                   " is left out without a reason");
  const MutexLock lock(&mu_);
  Member& member = members_[ref.index];
  if (member.incarnation != ref.incarnation) return;
  if (member.report.in_use()) {
    ++member.incarnation;
    ++member.report.departures;
    member.report.left_at = Now();
    ++changes_.departures;
    LogWarning(absl::StrCat("drive ", member.report.path, " is left out: ", problem.message()));
  }
  member.report.state = state;
  member.report.problem = problem;
  member.report.free_bytes = 0;
}

void DriveMembership::Retire(size_t index, const absl::Status& reason) {
  Leave(All()[index], DriveState::kForeign, reason);
  const MutexLock lock(&mu_);
  members_[index].report.retired = true;
}

void DriveMembership::SetEmptied(size_t index, bool emptied) {
  const MutexLock lock(&mu_);
  members_[index].report.emptied = emptied;
}

void DriveMembership::NoteFreeBytes(size_t index, uint64_t free_bytes) {
  const MutexLock lock(&mu_);
  DriveReport& report = members_[index].report;
  if (report.in_use()) report.free_bytes = free_bytes;
}

size_t DriveMembership::size() const {
  const ReaderMutexLock lock(&mu_);
  return members_.size();
}

uint64_t DriveMembership::IdOf(size_t index) const {
  const ReaderMutexLock lock(&mu_);
  return members_[index].id;
}

DriveRef DriveMembership::RefAt(size_t index) const {
  return {index, members_[index].incarnation, members_[index].boot};
}

DriveRefs DriveMembership::All() const {
  const ReaderMutexLock lock(&mu_);
  DriveRefs refs(members_.size());
  for (size_t index = 0; index < refs.size(); ++index) refs[index] = RefAt(index);
  return refs;
}

DriveRefs DriveMembership::InUse() const {
  const ReaderMutexLock lock(&mu_);
  DriveRefs refs;
  refs.reserve(members_.size());
  for (size_t index = 0; index < members_.size(); ++index) {
    if (members_[index].report.in_use()) refs.push_back(RefAt(index));
  }
  return refs;
}

DriveRefs DriveMembership::Rank(const std::string& key, const DriveRefs& taken) const {
  const ReaderMutexLock lock(&mu_);
  std::vector<PlacementCandidate> candidates(members_.size());
  for (size_t index = 0; index < members_.size(); ++index) {
    const Member& member = members_[index];
    candidates[index] = {RefAt(index), member.id, member.report.zone, member.report.in_use()};
  }
  return RankDrives(key, candidates, taken);
}

std::vector<DriveReport> DriveMembership::reports() const {
  const ReaderMutexLock lock(&mu_);
  std::vector<DriveReport> all(members_.size());
  std::ranges::transform(members_, all.begin(), &Member::report);
  std::map<std::pair<uint32_t, uint64_t>, int> disks;  // By machine and device.
  std::vector<uint64_t> drives_on = {1};               // By disk.
  for (size_t index = 0; index < all.size(); ++index) {
    const Member& member = members_[index];
    if (!member.report.in_use()) continue;
    int& disk = disks[{member.boot, member.device}];
    if (disk == 0 || member.device == 0) {
      disk = static_cast<int>(drives_on.size());
      drives_on.push_back(0);
    }
    ++drives_on[all[index].disk = disk];
  }
  for (DriveReport& report : all) report.free_bytes /= drives_on[report.disk];
  return all;
}

void DriveMembership::NoteReshaped() {
  const MutexLock lock(&mu_);
  ++changes_.reshapings;
}

DriveChanges DriveMembership::changes() const {
  const ReaderMutexLock lock(&mu_);
  return changes_;
}

void DriveMembership::NoteUnreachable(size_t index, const absl::Status& error) {
  const MutexLock lock(&mu_);
  members_[index].last_miss = error;
  members_[index].missed_at = ++missed_calls_;
}

UnreachableDrives DriveMembership::UnreachableSince(uint64_t missed_calls) const {
  const ReaderMutexLock lock(&mu_);
  UnreachableDrives unreachable;
  for (size_t index = 0; index < members_.size(); ++index) {
    const Member& member = members_[index];
    if (member.missed_at > missed_calls && !member.report.retired)
      unreachable[index] = member.last_miss;
  }
  return unreachable;
}

bool DriveMembership::IsBusy(size_t index) const {
  const ReaderMutexLock lock(&mu_);
  const Member& member = members_[index];
  return member.handle->running > 0 && member.report.state != DriveState::kHung;
}

AdmittedCall DriveMembership::Admit(DriveRef ref, DriveAccess access) const {
  const ReaderMutexLock lock(&mu_);
  const Member& member = members_[ref.index];
  const DriveReport& report = member.report;
  bool allowed = false;
  switch (access) {
    case DriveAccess::kWrite:
      allowed = report.in_use() && member.incarnation == ref.incarnation;
      break;
    case DriveAccess::kRead:
      allowed = IsReadable(report.state);
      break;
    case DriveAccess::kProbe:
      // A probe may put the drive back to use. An old write that is still running could then land
      // after a new one.
      allowed = report.in_use() || member.handle->running == 0;
      break;
  }
  if (allowed) {
    ++member.handle->running;
    return member.handle;
  }
  if (access == DriveAccess::kProbe) return report.problem;
  return MarkUnreachable(
      absl::UnavailableError(absl::StrCat("drive ", report.path, " was left out",
                                          report.in_use() ? "" : ": ", report.problem.message())));
}

}  // namespace embank
