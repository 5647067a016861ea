#include "src/cluster/session.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "src/cluster/etcd/etcd_errors.h"
#include "src/store/layout.h"
#include "src/store/namespace.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"

namespace embank {
namespace {

constexpr int kRenewalsPerLease = 6;
constexpr absl::Duration kFailurePause = absl::Milliseconds(100);
// A server that cannot follow the catalog, for example because its disk hangs, holds up every edit.
// So after this long without a call of Publish, it stops renewing its lease.
constexpr absl::Duration kLongestWithoutRefresh = absl::Seconds(30);
// With a shorter grace period, a busy server would often stop serving between two confirmations.
constexpr absl::Duration kShortestGrace = absl::Milliseconds(1500);
// A session uses only this fraction of its grace period, because clocks run at slightly different
// rates.
constexpr double kTrustedShare = 0.95;

int64_t NowNs() { return absl::ToInt64Nanoseconds(Uptime()); }

int64_t EndOfGraceNs(int64_t sent_ns, absl::Duration grace) {
  return sent_ns + absl::ToInt64Nanoseconds(grace * kTrustedShare);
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
  const absl::Duration length = absl::Seconds(options_.lease_seconds);
  const absl::Duration timeout = 2 * length / kRenewalsPerLease;
  const int64_t lease = lease_;
  const uint64_t id = id_;
  const int64_t sent = NowNs();
  if (lease == 0 || id == 0 || absl::Nanoseconds(sent - published_ns_) > kLongestWithoutRefresh)
    return kFailurePause;
  // etcd renews a lease even for a client whose other calls it refuses. Such a server cannot work,
  // so it stops renewing and lets its shards go to other servers.
  const bool renews = !refused_;
  if (renews) {
    const absl::StatusOr<EtcdClient::Lease> renewed = catalog_.client()->KeepAlive(lease, timeout);
    if (!renewed.ok()) return kFailurePause;
    if (renewed->time == absl::ZeroDuration()) {
      ended_lease_ = lease;
      return kFailurePause;
    }
  }
  const absl::StatusOr<absl::Duration> grace = Confirm(id, timeout);
  refused_ = IsEtcdRefusal(grace.status());
  if (absl::IsNotFound(grace.status())) ended_lease_ = lease;
  if (!grace.ok() || !renews) return kFailurePause;
  if (lease == lease_) valid_until_ns_ = EndOfGraceNs(sent, *grace);
  return std::min(length / kRenewalsPerLease, kOverdue / 2) - absl::Nanoseconds(NowNs() - sent);
}

absl::StatusOr<absl::Duration> Session::Confirm(uint64_t id, absl::Duration timeout) {
  ASSIGN_OR_RETURN(
      const std::vector<Catalog::Entry> found,
      catalog_.GetAll({layout::kLiveKeys + options_.name, layout::SessionKey(id)}, timeout));
  const Catalog::Entry& live_entry = found[0];
  const Catalog::Entry& entry = found[1];
  ASSIGN_OR_RETURN(const auto live, ParseEntry<stored::LiveRecord>(live_entry));
  if (live.session() != id || entry.revision == 0)
    return absl::NotFoundError("the session has ended");
  ASSIGN_OR_RETURN(SessionRecord record, SessionRecord::Parse(entry));
  if (std::exchange(record.suspected, false)) {
    RETURN_IF_ERROR(catalog_
                        .Commit({.expected_revisions = {{entry.key, entry.revision},
                                                        {live_entry.key, live_entry.revision}},
                                 .puts = {{entry.key, record.Serialize()}}})
                        .status());
  }
  return absl::Milliseconds(record.grace_ms);
}

absl::Status Session::Publish(const ClusterView& view, stored::LiveRecord::State state,
                              bool closing_shards) {
  published_ns_ = NowNs();
  const MutexLock lock(&mu_);
  if (left_ || (id_ != 0 && view.image->revision < began_at_ && lease_ != ended_lease_))
    return absl::OkStatus();
  const ClusterView::Server* self = view.Named(options_.name);
  if (id_ != 0 && (self == nullptr || self->owner_id().session != id_ || lease_ == ended_lease_)) {
    LogWarning("this server's lease has ended, and it gives up its shards");
    End();
  }
  stored::LiveRecord live;
  live.set_session(id_);
  live.set_boot(boot_);
  live.set_state(state);
  live.set_closing_shards(closing_shards);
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
  // This process has locked the drive. So at startup, a live session with the same drive must
  // belong to a process that has died, and can be replaced.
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
  member.set_drained(self != nullptr && self->is_drained());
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
  // The earlier sessions with this drive have stopped serving, so nobody need wait for them.
  for (const auto& [id, earlier] : view.sessions) {
    if (earlier.record.drive == drive_) transaction.erased_keys.push_back(layout::SessionKey(id));
  }
  const int64_t sent = NowNs();
  ASSIGN_OR_RETURN(const EtcdClient::Lease lease,
                   catalog_.client()->Grant(absl::Seconds(options_.lease_seconds)));
  // With this grace period, the wait after a crash ends at the same time as the dead server's
  // lease.
  const absl::Duration grace = std::max(lease.time - kOverdue, kShortestGrace);
  transaction.puts[layout::SessionKey(live.session())] =
      SessionRecord{.server = options_.name,
                    .drive = drive_,
                    .lease = lease.id,
                    .lease_seconds = absl::ToInt64Seconds(lease.time),
                    .grace_ms = absl::ToInt64Milliseconds(grace)}
          .Serialize();
  const absl::StatusOr<uint64_t> revision =
      catalog_.CommitLeased(transaction, old_live.key, lease.id);
  if (!absl::IsAborted(revision.status())) last_id_ = live.session();
  ASSIGN_OR_RETURN(began_at_, revision);
  valid_until_ns_ = EndOfGraceNs(sent, grace);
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
  const MutexLock lock(&mu_);
  left_ = true;
  const int64_t lease = lease_;
  const uint64_t id = id_;
  End();
  if (id == 0) return;
  // If these fail, the others take over a few seconds later.
  catalog_.Commit({.erased_keys = {layout::SessionKey(id)}}).IgnoreError();
  catalog_.client()->Revoke(lease).IgnoreError();
}

}  // namespace embank
