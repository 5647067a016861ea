#include "src/cluster/etcd/etcd_catalog.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "embank/peer/etcd.pb.h"
#include "src/cluster/etcd/commit_log.h"
#include "storage/base/clock.h"
#include "storage/base/random.h"

namespace embank {
namespace {

namespace pb = etcdserverpb;

constexpr absl::Duration kListingInterval = absl::Seconds(2);

// The lowest key above all that start with `prefix`, which is ASCII.
std::string EndOf(std::string prefix) {
  ++prefix.back();
  return prefix;
}

void SetRange(pb::KeyRange& range, const std::string& first, const std::string& end) {
  range.set_key(first);
  range.set_range_end(end);
}

Catalog::Entry EntryOf(const pb::KeyValue& found, const std::string& prefix) {
  return {found.key().substr(prefix.size()), found.value(),
          static_cast<uint64_t>(found.mod_revision())};
}

// From a read of the counter's key.
uint64_t CommitsIn(const pb::ResponseOp& read) {
  return read.range().kvs().empty() ? 0 : read.range().kvs(0).version();
}

}  // namespace

Catalog::Entry EtcdCatalog::Image::At(const std::string& key) const {
  const auto found = entries.find(key);
  return found == entries.end() ? Entry{.key = key} : found->second;
}

std::vector<Catalog::Entry> EtcdCatalog::Image::Under(const std::string& prefix) const {
  return EntriesUnder(entries, prefix);
}

EtcdCatalog::EtcdCatalog(std::shared_ptr<EtcdClient> client, const std::string& cluster)
    : client_(std::move(client)),
      prefix_(absl::StrCat("/embank/", cluster, "/catalog/")),
      counter_key_(absl::StrCat("/embank/", cluster, "/commits")),
      log_prefix_(absl::StrCat("/embank/", cluster, "/log/")) {}

absl::Status EtcdCatalog::Transact(pb::TxnRequest& request, pb::TxnResponse& response,
                                   const std::map<std::string, uint64_t>& expected,
                                   std::optional<absl::Duration> timeout) {
  pb::Compare& intact = *request.add_compare();
  intact.set_key(counter_key_);
  intact.set_result(pb::Compare::GREATER);
  intact.set_version(static_cast<int64_t>(least_commits_) - 1);
  request.add_failure()->mutable_range()->set_key(counter_key_);
  for (const auto& [key, revision] : expected) {
    pb::Compare& compare = *request.add_compare();
    compare.set_key(prefix_ + key);
    compare.set_target(pb::Compare::MOD);
    compare.set_mod_revision(static_cast<int64_t>(revision));
    pb::KeyRange& read = *request.add_failure()->mutable_range();
    read.set_key(compare.key());
    read.set_keys_only(true);
  }
  RETURN_IF_ERROR(timeout ? client_->TransactOnce(request, response, *timeout)
                          : client_->Transact(request, response));
  if (response.succeeded()) return absl::OkStatus();
  const auto found = [&](int index) {
    const auto& keys = response.responses(index).range().kvs();
    return keys.empty() ? pb::KeyValue() : keys[0];
  };
  int index = 0;
  for (const auto& [key, revision] : expected) {
    const auto actual = static_cast<uint64_t>(found(++index).mod_revision());
    if (actual != revision && found(0).version() > intact.version())
      return Conflict(key, actual, revision);
  }
  return absl::UnavailableError("etcd has lost some of the cluster's data; see `embank status`");
}

absl::StatusOr<std::vector<Catalog::Entry>> EtcdCatalog::Find(const std::string& first,
                                                              const std::string& end) {
  pb::TxnRequest request;
  SetRange(*request.add_success()->mutable_range(), first, end);
  pb::TxnResponse response;
  RETURN_IF_ERROR(Transact(request, response, {}));
  std::vector<Entry> entries;
  for (const pb::KeyValue& found : response.responses(0).range().kvs())
    entries.push_back(EntryOf(found, prefix_));
  return entries;
}

absl::StatusOr<Catalog::Entry> EtcdCatalog::Get(const std::string& key) {
  ASSIGN_OR_RETURN(const std::vector<Entry> found, Find(prefix_ + key, ""));
  return found.empty() ? Entry{.key = key} : found[0];
}

absl::StatusOr<std::vector<Catalog::Entry>> EtcdCatalog::GetAll(
    const std::vector<std::string>& keys, absl::Duration timeout) {
  pb::TxnRequest request;
  for (const std::string& key : keys)
    request.add_success()->mutable_range()->set_key(prefix_ + key);
  pb::TxnResponse response;
  RETURN_IF_ERROR(Transact(request, response, {}, timeout));
  std::vector<Entry> entries;
  for (const std::string& key : keys) {
    const auto& found = response.responses(static_cast<int>(entries.size())).range().kvs();
    entries.push_back(found.empty() ? Entry{.key = key} : EntryOf(found[0], prefix_));
  }
  return entries;
}

absl::StatusOr<std::vector<Catalog::Entry>> EtcdCatalog::List(const std::string& prefix) {
  return Find(prefix_ + prefix, EndOf(prefix_ + prefix));
}

absl::StatusOr<uint64_t> EtcdCatalog::Commit(const Transaction& transaction) {
  return CommitLeased(transaction, "", 0);
}

absl::StatusOr<uint64_t> EtcdCatalog::CommitLeased(const Transaction& transaction,
                                                   const std::string& key, int64_t lease) {
  pb::TxnRequest request;
  // etcd refuses a transaction that both erases and writes a key, so the erasures leave out the
  // keys that are put.
  for (const std::string& erased : transaction.erased_keys) {
    if (!transaction.puts.contains(erased))
      request.add_success()->mutable_erase()->set_key(prefix_ + erased);
  }
  for (const std::string& prefix : transaction.erased_prefixes) {
    std::string first = prefix_ + prefix;
    for (const auto& [put, value] : transaction.puts) {
      if (!put.starts_with(prefix)) continue;
      SetRange(*request.add_success()->mutable_erase(), first, prefix_ + put);
      first = prefix_ + put + '\0';
    }
    SetRange(*request.add_success()->mutable_erase(), first, EndOf(prefix_ + prefix));
  }
  for (const auto& [name, value] : transaction.puts) {
    pb::RequestOp::Put& put = *request.add_success()->mutable_put();
    put.set_key(prefix_ + name);
    put.set_value(value);
    if (name == key) put.set_lease(lease);
  }
  request.add_success()->mutable_put()->set_key(counter_key_);
  pb::RequestOp::Put& logged = *request.add_success()->mutable_put();
  logged.set_key(absl::StrCat(log_prefix_, RandomBits() % kCommitLogKeys));
  logged.set_value(CommitRecordOf(transaction));
  pb::TxnResponse response;
  RETURN_IF_ERROR(Transact(request, response, transaction.expected_revisions));
  return response.header().revision();
}

absl::Status EtcdCatalog::CheckWritable() {
  // The failure branch of a transaction without conditions never runs, but etcd checks the
  // permissions and the quota for both branches.
  pb::TxnRequest request;
  request.add_failure()->mutable_put()->set_key(counter_key_);
  request.add_failure()->mutable_put()->set_key(prefix_);
  pb::TxnResponse response;
  return client_->Transact(request, response);
}

absl::StatusOr<std::shared_ptr<const EtcdCatalog::Image>> EtcdCatalog::Read() {
  const MutexLock lock(&mu_);
  if (Uptime() < next_listing_) {
    ASSIGN_OR_RETURN(auto image, ReadLog());
    if (image) return last_ = std::move(image);
  }
  ASSIGN_OR_RETURN(last_, ListKeys());
  next_listing_ = Uptime() + kListingInterval;
  return last_;
}

absl::StatusOr<std::shared_ptr<const EtcdCatalog::Image>> EtcdCatalog::ReadLog() {
  pb::TxnRequest request;
  request.add_success()->mutable_range()->set_key(counter_key_);
  pb::KeyRange& keys = *request.add_success()->mutable_range();
  SetRange(keys, prefix_, EndOf(prefix_));
  keys.set_count_only(true);
  pb::KeyRange& log = *request.add_success()->mutable_range();
  SetRange(log, log_prefix_, EndOf(log_prefix_));
  log.set_min_mod_revision(static_cast<int64_t>(last_->revision) + 1);
  pb::TxnResponse response;
  RETURN_IF_ERROR(client_->Transact(request, response));

  const uint64_t revision = response.header().revision();
  const uint64_t commits = CommitsIn(response.responses(0));
  auto& records = *response.mutable_responses(2)->mutable_range()->mutable_kvs();
  if (revision < last_->revision || commits != last_->commits + records.size()) return nullptr;
  std::shared_ptr<const Image> image = last_;
  if (!records.empty()) {
    auto changed = std::make_shared<Image>(last_->entries, revision, commits);
    std::ranges::sort(records, {}, &pb::KeyValue::mod_revision);
    for (const pb::KeyValue& record : records) {
      if (!ApplyCommitRecord(record.value(), record.mod_revision(), changed->entries))
        return nullptr;
    }
    image = std::move(changed);
  }
  // The end of a lease erases its keys without a commit.
  return std::ssize(image->entries) == response.responses(1).range().count() ? image : nullptr;
}

absl::StatusOr<std::shared_ptr<const EtcdCatalog::Image>> EtcdCatalog::ListKeys() {
  // A second pass reads all values. It is needed if etcd was rolled back, because the catalog then
  // has old values that `last_` lacks.
  for (bool whole = false;; whole = true) {
    pb::TxnRequest request;
    request.add_success()->mutable_range()->set_key(counter_key_);
    pb::KeyRange& keys = *request.add_success()->mutable_range();
    SetRange(keys, prefix_, EndOf(prefix_));
    pb::KeyRange& changes = *request.add_success()->mutable_range() = keys;
    keys.set_keys_only(true);
    changes.set_min_mod_revision(whole ? 0 : static_cast<int64_t>(last_->revision) + 1);
    pb::TxnResponse response;
    RETURN_IF_ERROR(client_->Transact(request, response));

    auto image = std::make_shared<Image>();
    image->revision = response.header().revision();
    image->commits = CommitsIn(response.responses(0));
    for (const pb::KeyValue& found : response.responses(2).range().kvs()) {
      image->entries[found.key().substr(prefix_.size())] = EntryOf(found, prefix_);
    }
    bool complete = image->revision >= last_->revision;
    for (const pb::KeyValue& found : response.responses(1).range().kvs()) {
      const Entry bare = EntryOf(found, prefix_);
      const Entry& entry = image->entries.try_emplace(bare.key, last_->At(bare.key)).first->second;
      complete = complete && entry.revision == bare.revision;
    }
    if (complete || whole) return image;
  }
}

void EtcdCatalog::Watch(absl::FunctionRef<void()> on_change) {
  client_->Watch(prefix_, EndOf(prefix_), on_change);
}

}  // namespace embank
