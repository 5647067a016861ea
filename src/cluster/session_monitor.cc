#include "src/cluster/session_monitor.h"

#include <algorithm>
#include <utility>
#include "storage/base/clock.h"

namespace embank {
namespace {

constexpr absl::Duration kLeaseCheckInterval = absl::Milliseconds(200);
constexpr absl::Duration kLeaseCheckTimeout = absl::Seconds(1);

}  // namespace

SessionMonitor::SessionMonitor(EtcdCatalog& catalog, const Session& own, ViewSource view)
    : catalog_(catalog), own_(own), view_(std::move(view)), thread_(&SessionMonitor::Run, this) {}

SessionMonitor::~SessionMonitor() {
  const MutexLock lock(&mu_);
  stopping_ = woken_ = true;
}

void SessionMonitor::Wake() {
  const MutexLock lock(&mu_);
  woken_ = true;
}

void SessionMonitor::Run() {
  absl::Duration next_check = Uptime();
  for (bool stopping = false; !stopping;) {
    absl::Duration due = Uptime() + kLeaseCheckInterval;
    // A server that has lost touch with etcd leaves this to the others.
    if (own_.IsValid()) {
      if (Uptime() >= next_check) {
        next_check = due;
        SuspectOverdue(*view_());
      }
      due = std::min(next_check, EraseEnded(*view_()));
    }
    const MutexLock lock(&mu_);
    mu_.AwaitWithTimeout(absl::Condition(&woken_), due - Uptime());
    woken_ = false;
    stopping = stopping_;
  }
}

void SessionMonitor::SuspectOverdue(const ClusterView& view) {
  const uint64_t own = own_.id();
  auto next = view.sessions.upper_bound(own);
  for (size_t count = view.sessions.size(); count > 0; --count, ++next) {
    if (next == view.sessions.end()) next = view.sessions.begin();
    const auto& [id, session] = *next;
    if (id == own || !session.live || session.record.suspected) continue;
    const absl::StatusOr<absl::Duration> left =
        catalog_.client()->TimeLeft(session.record.lease, kLeaseCheckTimeout);
    if (!left.ok() || *left >= absl::Seconds(session.record.lease_seconds) - Session::kOverdue)
      return;
    SessionRecord record = session.record;
    record.suspected = true;
    const std::string key = layout::SessionKey(id);
    // What fails is tried again at the next check.
    catalog_
        .Commit(
            {.expected_revisions = {{key, session.revision}}, .puts = {{key, record.Serialize()}}})
        .IgnoreError();
  }
}

absl::Duration SessionMonitor::EraseEnded(const ClusterView& view) {
  std::erase_if(suspicions_, [&](const auto& item) {
    const auto found = view.sessions.find(item.first);
    return found == view.sessions.end() || found->second.revision != item.second.revision;
  });
  absl::Duration next = absl::InfiniteDuration();
  for (const auto& [id, session] : view.sessions) {
    if (session.live && !session.record.suspected) continue;
    const Suspicion& suspicion =
        suspicions_.try_emplace(id, Suspicion{session.revision, Uptime()}).first->second;
    if (session.live) continue;
    const absl::Duration due = suspicion.since + absl::Milliseconds(session.record.grace_ms);
    if (Uptime() < due) {
      next = std::min(next, due);
      continue;
    }
    // The commit fails if the session has confirmed itself since, because that changed the
    // revision.
    const std::string key = layout::SessionKey(id);
    catalog_.Commit({.expected_revisions = {{key, suspicion.revision}}, .erased_keys = {key}})
        .IgnoreError();
  }
  return next;
}

}  // namespace embank
