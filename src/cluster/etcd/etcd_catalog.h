// The Catalog of a cluster: the keys under one prefix in etcd.

#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "src/cluster/etcd/etcd_client.h"
#include "storage/base/mutex.h"
#include "storage/catalog/catalog.h"

namespace embank {

class EtcdCatalog final : public Catalog {
 public:
  // All of the catalog at one moment.
  struct Image {
    std::map<std::string, Entry> entries;
    uint64_t revision = 0;
    // Counts this catalog's commits, while `revision` also rises with other writes to etcd.
    uint64_t commits = 0;

    Entry At(const std::string& key) const;
    std::vector<Entry> Under(const std::string& prefix) const;
  };

  EtcdCatalog(std::shared_ptr<EtcdClient> client, const std::string& cluster);

  absl::StatusOr<Entry> Get(const std::string& key) override;
  absl::StatusOr<std::vector<Entry>> List(const std::string& prefix) override;
  absl::StatusOr<uint64_t> Commit(const Transaction& transaction) override;
  absl::Status ResolvePending() override { return absl::OkStatus(); }

  // Like Commit, but attaches `lease` to `key`, which is one of the keys that the transaction puts.
  absl::StatusOr<uint64_t> CommitLeased(const Transaction& transaction, const std::string& key,
                                        int64_t lease);

  // Reads several keys atomically. It tries only one of etcd's members.
  absl::StatusOr<std::vector<Entry>> GetAll(const std::vector<std::string>& keys,
                                            absl::Duration timeout);

  // Fails if etcd would refuse a commit now, for example because its quota is full. It adds nothing
  // to etcd's history.
  absl::Status CheckWritable();

  // Reads the whole catalog, linearizably. It applies the commit log to the last image where it
  // can, and otherwise lists the keys. A value that was written past this class, as with etcdctl,
  // may take two seconds to show.
  absl::StatusOr<std::shared_ptr<const Image>> Read() ABSL_LOCKS_EXCLUDED(mu_);

  // Makes the calls that read or commit keys, except Read, fail while the catalog has had fewer
  // than `commits` commits, as it has after a rollback of etcd.
  void RequireCommits(uint64_t commits) { least_commits_ = commits; }

  // As EtcdClient::Watch, for all keys.
  void Watch(absl::FunctionRef<void()> on_change);

  const std::shared_ptr<EtcdClient>& client() const { return client_; }

 private:
  // Runs the transaction with the condition of RequireCommits added. Aborted: one of the `expected`
  // revisions did not match. If `timeout` is given, this uses EtcdClient::TransactOnce.
  absl::Status Transact(etcdserverpb::TxnRequest& request, etcdserverpb::TxnResponse& response,
                        const std::map<std::string, uint64_t>& expected,
                        std::optional<absl::Duration> timeout = std::nullopt);
  absl::StatusOr<std::vector<Entry>> Find(const std::string& first, const std::string& end);
  // The two ways to Read. The first yields null if the commit log lacks a change.
  absl::StatusOr<std::shared_ptr<const Image>> ReadLog() ABSL_SHARED_LOCKS_REQUIRED(mu_);
  absl::StatusOr<std::shared_ptr<const Image>> ListKeys() ABSL_SHARED_LOCKS_REQUIRED(mu_);

  const std::shared_ptr<EtcdClient> client_;
  const std::string prefix_;
  // These are outside the prefix. Every commit writes the first, and one key under the second.
  const std::string counter_key_;
  const std::string log_prefix_;
  std::atomic<uint64_t> least_commits_ = 0;
  Mutex mu_;
  std::shared_ptr<const Image> last_ ABSL_GUARDED_BY(mu_) = std::make_shared<Image>();
  absl::Duration next_listing_ ABSL_GUARDED_BY(mu_);  // An Uptime.
};

}  // namespace embank
