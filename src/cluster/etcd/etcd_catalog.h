// The Catalog of a cluster: the keys under one prefix in etcd.

#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "src/cluster/etcd/etcd_client.h"
#include "storage/catalog/catalog.h"

namespace embank {

class EtcdCatalog final : public Catalog {
 public:
  // All of the catalog at one moment.
  struct Image {
    std::map<std::string, Entry> entries;
    uint64_t revision = 0;
    uint64_t commits = 0;  // Unlike the revision, it is raised by nothing else.

    Entry At(const std::string& key) const;
    std::vector<Entry> Under(const std::string& prefix) const;
  };

  EtcdCatalog(std::shared_ptr<EtcdClient> client, const std::string& cluster);

  absl::StatusOr<Entry> Get(const std::string& key) override;
  absl::StatusOr<std::vector<Entry>> List(const std::string& prefix) override;
  absl::StatusOr<uint64_t> Commit(const Transaction& transaction) override;
  absl::Status Settle() override { return absl::OkStatus(); }

  // Commit, with one of the keys that it puts ending with a lease.
  absl::StatusOr<uint64_t> CommitLeased(const Transaction& transaction, const std::string& key,
                                        int64_t lease);

  // Linearizable. Only the values that have changed since the last call travel.
  absl::StatusOr<std::shared_ptr<const Image>> Read() ABSL_LOCKS_EXCLUDED(mu_);

  // Makes all calls but Read fail while the catalog has had fewer commits, as after a rollback.
  void RequireCommits(uint64_t commits) { least_commits_ = commits; }

  // As EtcdClient::Watch, for all keys.
  void Watch(absl::FunctionRef<void()> ring);

  const std::shared_ptr<EtcdClient>& client() const { return client_; }

 private:
  // Adds the condition of RequireCommits. Aborted: one of the `expected` revisions was wrong.
  absl::Status Transact(etcdserverpb::TxnRequest& request, etcdserverpb::TxnResponse& response,
                        const std::map<std::string, uint64_t>& expected);
  absl::StatusOr<std::vector<Entry>> Find(const std::string& first, const std::string& end);

  const std::shared_ptr<EtcdClient> client_;
  const std::string prefix_;
  const std::string counter_key_;  // Outside the prefix. Every commit writes it.
  std::atomic<uint64_t> least_commits_ = 0;
  absl::Mutex mu_;
  std::shared_ptr<const Image> last_ ABSL_GUARDED_BY(mu_) = std::make_shared<Image>();
};

}  // namespace embank
