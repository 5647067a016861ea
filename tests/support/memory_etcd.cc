#include "tests/support/memory_etcd.h"

#include <algorithm>
#include <atomic>
#include <ranges>

#include "embank/peer/etcd.pb.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"

namespace embank {
namespace {

namespace pb = etcdserverpb;

// These are as in the real client.
constexpr absl::Duration kEtcdCallTimeout = absl::Seconds(3);
constexpr absl::Duration kEtcdWatchTime = absl::Seconds(10);
// A watch notices this often that it was stopped.
constexpr absl::Duration kEtcdWatchPoll = absl::Seconds(1);

// The end of a range that names just one key is empty.
std::string RangeEnd(const pb::KeyRange& range) {
  return range.range_end().empty() ? range.key() + '\0' : range.range_end();
}

}  // namespace

class MemoryEtcd::Client final : public EtcdClient {
 public:
  Client(MemoryEtcd& etcd, Transport transport) : etcd_(etcd), transport_(std::move(transport)) {}

  absl::Status CheckVersions() override { return absl::OkStatus(); }

  absl::Status Transact(const pb::TxnRequest& request, pb::TxnResponse& response) override {
    return TransactOnce(request, response, kEtcdCallTimeout);
  }

  absl::Status TransactOnce(const pb::TxnRequest& request, pb::TxnResponse& response,
                            absl::Duration timeout) override {
    const auto transact = [request](MemoryEtcd& etcd) -> absl::StatusOr<pb::TxnResponse> {
      pb::TxnResponse answer;
      RETURN_IF_ERROR(etcd.Transact(request, answer));
      return answer;
    };
    ASSIGN_OR_RETURN(response, Call<pb::TxnResponse>(timeout, transact));
    return absl::OkStatus();
  }

  absl::StatusOr<Lease> Grant(absl::Duration time) override {
    return Call<Lease>(kEtcdCallTimeout, [time](MemoryEtcd& etcd) { return etcd.Grant(time); });
  }

  absl::StatusOr<Lease> KeepAlive(int64_t lease, absl::Duration timeout) override {
    return Call<Lease>(timeout, [lease](MemoryEtcd& etcd) {
      return Lease{lease, etcd.TimeLeft(lease, /*renew=*/true)};
    });
  }

  absl::Status Revoke(int64_t lease) override {
    const auto revoke = [lease](MemoryEtcd& etcd) {
      etcd.Revoke(lease);
      return true;
    };
    return Call<bool>(kEtcdCallTimeout, revoke).status();
  }

  absl::StatusOr<absl::Duration> TimeLeft(int64_t lease, absl::Duration timeout) override {
    return Call<absl::Duration>(timeout, [lease](MemoryEtcd& etcd) {
      return absl::Floor(etcd.TimeLeft(lease, /*renew=*/false), absl::Seconds(1));
    });
  }

  void Watch(const std::string& first, const std::string& end,
             absl::FunctionRef<void()> on_change) override {
    const absl::Duration deadline = Uptime() + kEtcdWatchTime;
    for (int64_t seen = -1; !stopped_ && Uptime() < deadline;) {
      const absl::StatusOr<int64_t> last = Call<int64_t>(kEtcdCallTimeout, [=](MemoryEtcd& etcd) {
        return etcd.AwaitChange(first, end, seen, kEtcdWatchPoll);
      });
      if (!last.ok()) return;
      if (std::exchange(seen, *last) != *last) on_change();
    }
  }

  void StopWatching() override { stopped_ = true; }

 private:
  template <typename T>
  absl::StatusOr<T> Call(absl::Duration timeout,
                         std::function<absl::StatusOr<T>(MemoryEtcd&)> serve) {
    if (!transport_) return serve(etcd_);
    const auto result = std::make_shared<absl::StatusOr<T>>();
    RETURN_IF_ERROR(transport_(
        timeout, [&etcd = etcd_, result, serve = std::move(serve)] { *result = serve(etcd); }));
    return *std::move(result);
  }

  MemoryEtcd& etcd_;
  const Transport transport_;
  std::atomic<bool> stopped_ = false;
};

std::shared_ptr<EtcdClient> MemoryEtcd::Connect(Transport transport) {
  return std::make_shared<Client>(*this, std::move(transport));
}

absl::Status MemoryEtcd::Transact(const pb::TxnRequest& request, pb::TxnResponse& response) {
  const MutexLock lock(&mu_);
  EndOverdueLeases();
  response.set_succeeded(true);
  for (const pb::Compare& compare : request.compare()) {
    const auto found = keys_.find(compare.key());
    const Key key = found == keys_.end() ? Key() : found->second;
    const auto [actual, given] = compare.target() == pb::Compare::MOD
                                     ? std::pair(key.revision, compare.mod_revision())
                                     : std::pair(key.version, compare.version());
    if (compare.result() == pb::Compare::EQUAL ? actual != given : actual <= given)
      response.set_succeeded(false);
  }
  const auto& operations = response.succeeded() ? request.success() : request.failure();
  for (const pb::RequestOp& operation : operations) {
    if (operation.put().lease() != 0 && !leases_.contains(operation.put().lease()))
      return absl::UnavailableError("etcd does not know the lease");
  }

  const int64_t next = revision_ + 1;
  for (const pb::RequestOp& operation : operations) {
    pb::ResponseOp& result = *response.add_responses();
    if (operation.has_put()) {
      const pb::RequestOp::Put& put = operation.put();
      Key& key = keys_[put.key()];
      key = {put.value(), next, key.version + 1, put.lease()};
      changes_.emplace(revision_ = next, put.key());
      continue;
    }
    const pb::KeyRange& range = operation.has_erase() ? operation.erase() : operation.range();
    const std::string end = RangeEnd(range);
    for (auto it = keys_.lower_bound(range.key()); it != keys_.end() && it->first < end;) {
      if (operation.has_erase()) {
        changes_.emplace(revision_ = next, it->first);
        it = keys_.erase(it);
        continue;
      }
      const auto& [name, key] = *it++;
      result.mutable_range()->set_count(result.range().count() + 1);
      if (range.count_only() || key.revision < range.min_mod_revision()) continue;
      pb::KeyValue& found = *result.mutable_range()->add_kvs();
      found.set_key(name);
      found.set_mod_revision(key.revision);
      found.set_version(key.version);
      if (!range.keys_only()) found.set_value(key.value);
    }
  }
  response.mutable_header()->set_revision(revision_);
  return absl::OkStatus();
}

EtcdClient::Lease MemoryEtcd::Grant(absl::Duration length) {
  const MutexLock lock(&mu_);
  length = absl::Ceil(length, absl::Seconds(1));
  leases_[++last_lease_] = {length, Uptime() + length};
  return {last_lease_, length};
}

absl::Duration MemoryEtcd::TimeLeft(int64_t lease, bool renew) {
  const MutexLock lock(&mu_);
  EndOverdueLeases();
  const auto found = leases_.find(lease);
  if (found == leases_.end()) return absl::ZeroDuration();
  const absl::Duration now = Uptime();
  if (renew) found->second.ends = now + found->second.length;
  return std::max(found->second.ends - now, absl::ZeroDuration());
}

void MemoryEtcd::Revoke(int64_t lease) {
  const MutexLock lock(&mu_);
  EndLease(lease);
}

void MemoryEtcd::RefreshLeases() {
  const MutexLock lock(&mu_);
  for (auto& [id, lease] : leases_) lease.ends = Uptime() + lease.length;
}

bool MemoryEtcd::EndAnyLease(uint64_t choice) {
  const MutexLock lock(&mu_);
  if (leases_.empty()) return false;
  EndLease(std::next(leases_.begin(), static_cast<ptrdiff_t>(choice % leases_.size()))->first);
  return true;
}

void MemoryEtcd::EndLease(int64_t lease) {
  leases_.erase(lease);
  const int64_t next = revision_ + 1;
  std::erase_if(keys_, [&](const auto& item) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    if (item.second.lease != lease) return false;
    changes_.emplace(revision_ = next, item.first);
    return true;
  });
}

void MemoryEtcd::EndOverdueLeases() {
  const absl::Duration now = Uptime();
  for (auto it = leases_.begin(); it != leases_.end();) {
    const auto [id, lease] = *it++;
    if (lease.ends <= now) EndLease(id);
  }
}

int64_t MemoryEtcd::AwaitChange(const std::string& first, const std::string& end, int64_t seen,
                                absl::Duration timeout) {
  const auto last_change = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    for (const auto& [revision, key] : std::views::reverse(changes_)) {
      if (revision <= seen) break;
      if (key >= first && key < end) return revision;
    }
    return std::max<int64_t>(seen, 0);
  };
  const auto has_changed = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return last_change() > seen; };
  const MutexLock lock(&mu_);
  EndOverdueLeases();
  mu_.AwaitWithTimeout(absl::Condition(&has_changed), timeout);
  return last_change();
}

}  // namespace embank
