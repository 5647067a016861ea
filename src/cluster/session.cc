#include "src/cluster/session.h"

#include <ctime>

#include "absl/strings/str_format.h"
#include "src/store/layout.h"
#include "src/store/namespace.h"
#include "storage/base/log.h"

namespace embank {
namespace {

constexpr int kRenewalsPerLease = 6;
constexpr absl::Duration kFailurePause = absl::Milliseconds(100);
// A server that cannot follow the catalog, as with a disk that hangs, holds up every edit. So it
// lets its lease end.
constexpr absl::Duration kLongestNeglect = absl::Seconds(30);
// The share of a lease that counts, since clocks run at slightly different rates.
constexpr double kTrustedShare = 0.95;

// This clock is never set, and also runs while the process is stopped or the machine suspended.
int64_t NowNs() {
  timespec now = {};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return absl::ToInt64Nanoseconds(absl::DurationFromTimespec(now));
}

}  // namespace

Session::Session(EtcdCatalog& catalog, const NodeOptions& options, uint64_t drive, uint32_t boot,
                 std::function<void()> on_end)
    : catalog_(catalog),
      options_(options),
      drive_(drive),
      boot_(boot),
      on_end_(std::move(on_end)),
      thread_([this] {
        while (!stopping_.WaitForNotificationWithTimeout(Renew())) {
        }
      }) {}

bool Session::IsValid() const { return followed_ && NowNs() < valid_until_ns_; }

absl::Duration Session::Renew() {
  const absl::Duration interval = absl::Seconds(options_.lease_seconds) / kRenewalsPerLease;
  const int64_t lease = lease_;
  const int64_t sent = NowNs();
  if (lease == 0 || absl::Nanoseconds(sent - tended_ns_) > kLongestNeglect) return kFailurePause;
  const absl::StatusOr<EtcdClient::Lease> renewed =
      catalog_.client()->KeepAlive(lease, 2 * interval);
  if (!renewed.ok()) return kFailurePause;
  if (renewed->time == absl::ZeroDuration()) {
    ended_lease_ = lease;
  } else if (lease == lease_) {
    valid_until_ns_ = sent + absl::ToInt64Nanoseconds(renewed->time * kTrustedShare);
  }
  return interval;
}

absl::Status Session::Tend(const ClusterView& view, stored::LiveRecord::State state) {
  tended_ns_ = NowNs();
  const absl::MutexLock lock(&mu_);
  if (left_ || (id_ != 0 && view.image->revision < began_at_ && lease_ != ended_lease_))
    return absl::OkStatus();
  const ClusterView::Server* self = view.Named(options_.name);
  if (id_ != 0 && (self == nullptr || self->tenant().session != id_ || lease_ == ended_lease_)) {
    LogWarning("this server's lease has ended, and it gives up its shards");
    End();
  }
  stored::LiveRecord live;
  live.set_session(id_);
  live.set_boot(boot_);
  live.set_state(state);
  if (id_ == 0) return Begin(view, live);
  followed_ = true;
  live.set_seen_edit(view.image->At(layout::kEditKey).revision);
  const Catalog::Entry entry = view.image->At(layout::kLiveKeys + options_.name);
  if (entry.value == live.SerializeAsString()) return absl::OkStatus();
  return catalog_
      .CommitLeased({.expected_revisions = {{entry.key, entry.revision}},
                     .puts = {{entry.key, live.SerializeAsString()}}},
                    entry.key, lease_)
      .status();
}

absl::Status Session::Begin(const ClusterView& view, stored::LiveRecord live) {
  const ClusterView::Server* self = view.Named(options_.name);
  // The drive is locked, so at a start a session with this very drive is that of a dead process.
  if (self != nullptr && self->live &&
      (last_id_ == 0 ? self->member.drive() != drive_ : self->live->session() != last_id_)) {
    return absl::AlreadyExistsError(
        absl::StrFormat("a server named '%s' is up at %s; stop it, or give another --name",
                        options_.name, self->member.address()));
  }
  stored::MemberRecord member;
  member.set_drive(drive_);
  member.set_address(options_.advertise);
  member.set_zone(options_.zone);
  member.set_draining(self != nullptr && self->member.draining());
  live.set_session(NewUid());
  const Catalog::Entry old_member = view.image->At(layout::kMemberKeys + options_.name);
  const Catalog::Entry old_live = view.image->At(layout::kLiveKeys + options_.name);
  Catalog::Transaction transaction{
      .expected_revisions = {{old_member.key, old_member.revision},
                             {old_live.key, old_live.revision},
                             {layout::kClusterKey, view.image->At(layout::kClusterKey).revision}},
      .puts = {{old_live.key, live.SerializeAsString()}}};
  if (old_member.value != member.SerializeAsString()) {
    transaction.puts[old_member.key] = member.SerializeAsString();
    transaction.puts[layout::kEditKey];
  }
  const int64_t sent = NowNs();
  ASSIGN_OR_RETURN(const EtcdClient::Lease lease,
                   catalog_.client()->Grant(absl::Seconds(options_.lease_seconds)));
  const absl::StatusOr<uint64_t> revision =
      catalog_.CommitLeased(transaction, old_live.key, lease.id);
  if (!absl::IsAborted(revision.status())) last_id_ = live.session();
  ASSIGN_OR_RETURN(began_at_, revision);
  valid_until_ns_ = sent + absl::ToInt64Nanoseconds(lease.time * kTrustedShare);
  lease_ = lease.id;
  id_ = live.session();
  return absl::OkStatus();
}

void Session::End() {
  followed_ = false;
  id_ = 0;
  lease_ = 0;
  on_end_();
}

void Session::Leave() {
  const absl::MutexLock lock(&mu_);
  left_ = true;
  const int64_t lease = lease_;
  End();
  // Otherwise it ends a few seconds later.
  if (lease != 0) catalog_.client()->Revoke(lease).IgnoreError();
}

}  // namespace embank
