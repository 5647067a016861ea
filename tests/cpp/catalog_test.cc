// One suite for every kind of Catalog, and one for what only etcd does. The simulator's stand-in
// for etcd has to pass both.

#include <random>
#include <thread>

#include "embank/peer/etcd.pb.h"
#include "src/cluster/etcd/commit_log.h"
#include "src/cluster/etcd/etcd_catalog.h"
#include "storage/base/clock.h"
#include "tests/support/etcd_process.h"
#include "tests/support/memory_etcd.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_machine.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

std::vector<std::string> KeysOf(const std::vector<Catalog::Entry>& entries) {
  std::vector<std::string> keys(entries.size());
  std::ranges::transform(entries, keys.begin(), &Catalog::Entry::key);
  return keys;
}

class CatalogTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { Reopen(); }

  // After a crash of whatever holds it.
  void Reopen() {
    if (GetParam() == "drives") {
      storage_.reset();
      machine_.LosePower();
      storage_ = Must(machine_.Open());
      catalog_ = &storage_->catalog();
      return;
    }
    if (GetParam() == "memory") {
      catalog_ = &in_etcd_.emplace(memory_.Connect(), "test");
      return;
    }
    if (etcd_) {
      etcd_->Restart();
    } else {
      etcd_.emplace();
    }
    catalog_ = &in_etcd_.emplace(etcd_->Connect(), "test");
  }

  TestMachine machine_{{2, 1}};
  std::unique_ptr<Storage> storage_;
  std::optional<EtcdProcess> etcd_;
  MemoryEtcd memory_;
  std::optional<EtcdCatalog> in_etcd_;
  Catalog* catalog_ = nullptr;
};

INSTANTIATE_TEST_SUITE_P(Kinds, CatalogTest, testing::Values("drives", "etcd", "memory"),
                         [](const auto& kind) { return kind.param; });

TEST_P(CatalogTest, CommitsAllOrNothingAndSurvivesACrash) {
  const uint64_t first = Must(catalog_->Commit(
      {.expected_revisions = {{"a/1", 0}},
       .puts = {{"a/1", "x"}, {"a/2", "y"}, {"a/4", ""}, {"a0", ""}, {"b", "z"}}}));
  EXPECT_THAT(catalog_->Commit({.expected_revisions = {{"a/1", 0}, {"b", first}},
                                .erased_keys = {"b"},
                                .puts = {{"c", ""}}}),
              FailsWith(StatusCode::kAborted, "a/1"));
  EXPECT_THAT(KeysOf(Must(catalog_->List("a/"))), ElementsAre("a/1", "a/2", "a/4"));
  const std::string bytes("\0\xff", 2);
  const uint64_t second =
      Must(catalog_->Commit({.expected_revisions = {{"a/1", first}},
                             .erased_keys = {"b", "c"},
                             .erased_prefixes = {"a/"},
                             .puts = {{"a/2", "w"}, {"a/3", bytes}, {"c", ""}}}));
  EXPECT_GT(second, first);

  Reopen();
  EXPECT_THAT(KeysOf(Must(catalog_->List(""))), ElementsAre("a/2", "a/3", "a0", "c"));
  const Catalog::Entry entry = Must(catalog_->Get("a/3"));
  EXPECT_EQ(std::tie(entry.value, entry.revision), std::tie(bytes, second));
  EXPECT_EQ(Must(catalog_->Get("b")).revision, 0);
  EXPECT_GT(Must(catalog_->Commit({})), second);
}

TEST_P(CatalogTest, TakesTransactionsOfTheLargestSize) {
  Catalog::Transaction transaction;
  for (size_t i = 0; i < Catalog::kMostKeys; ++i) {
    transaction.expected_revisions[absl::StrCat(i)] = 0;
    transaction.puts[absl::StrCat(i)];
  }
  ASSERT_OK(catalog_->Commit(transaction));
  EXPECT_EQ(Must(catalog_->List("")).size(), Catalog::kMostKeys);
}

TEST_P(CatalogTest, OfSeveralWritersOneWinsEachTime) {
  const auto add_twenty = [&] {
    for (int added = 0; added < 20;) {
      const Catalog::Entry entry = Must(catalog_->Get("n"));
      added += catalog_
                   ->Commit({.expected_revisions = {{"n", entry.revision}},
                             .puts = {{"n", entry.value + "."}}})
                   .ok();
    }
  };
  {
    const std::array writers = {std::jthread(add_twenty), std::jthread(add_twenty),
                                std::jthread(add_twenty)};
  }
  EXPECT_EQ(Must(catalog_->Get("n")).value.size(), 60);
}

class EtcdCatalogTest : public testing::TestWithParam<std::string> {
 protected:
  std::shared_ptr<EtcdClient> Connect() {
    if (GetParam() == "memory") return memory_.Connect();
    if (!etcd_) etcd_.emplace();
    return etcd_->Connect();
  }

 private:
  std::optional<EtcdProcess> etcd_;
  MemoryEtcd memory_;
};

INSTANTIATE_TEST_SUITE_P(Kinds, EtcdCatalogTest, testing::Values("etcd", "memory"),
                         [](const auto& kind) { return kind.param; });

TEST_P(EtcdCatalogTest, AKeyEndsWithItsLease) {
  constexpr absl::Duration kLength = absl::Seconds(2);
  constexpr absl::Duration kTimeout = absl::Seconds(10);
  EtcdCatalog catalog(Connect(), "test");
  EtcdClient& client = *catalog.client();
  const auto put_leased = [&](const std::string& key, absl::Duration length) {
    const EtcdClient::Lease lease = Must(client.Grant(length));
    EXPECT_EQ(lease.time, length);
    EXPECT_OK(catalog.CommitLeased({.puts = {{key, ""}, {key + "-plain", ""}}}, key, lease.id));
    return lease.id;
  };
  const int64_t kept = put_leased("kept", absl::Minutes(1));
  const int64_t revoked = put_leased("revoked", absl::Minutes(1));
  const int64_t expired = put_leased("expired", kLength);

  ASSERT_OK(client.Revoke(revoked));
  const uint64_t before = Must(catalog.Read())->revision;
  while (Must(catalog.Get("expired")).revision != 0) Sleep(absl::Milliseconds(20));
  const auto image = Must(catalog.Read());
  EXPECT_THAT(KeysOf(image->Under("")),
              ElementsAre("expired-plain", "kept", "kept-plain", "revoked-plain"));
  EXPECT_GE(image->revision, before);
  EXPECT_EQ(image->commits, 3);

  for (const int64_t ended : {revoked, expired}) {
    EXPECT_EQ(Must(client.KeepAlive(ended, kTimeout)).time, absl::ZeroDuration());
    EXPECT_EQ(Must(client.TimeLeft(ended, kTimeout)), absl::ZeroDuration());
    EXPECT_THAT(catalog.CommitLeased({.puts = {{"late", ""}}}, "late", ended),
                FailsWith(StatusCode::kUnavailable, "lease"));
  }
  const absl::Duration left = Must(client.TimeLeft(kept, kTimeout));
  EXPECT_LE(left, absl::Minutes(1) - kLength);
  EXPECT_EQ(Must(client.KeepAlive(kept, kTimeout)).time, absl::Minutes(1));
  EXPECT_GT(Must(client.TimeLeft(kept, kTimeout)), absl::ZeroDuration());
}

TEST_P(EtcdCatalogTest, AProbeAndAFailedCommitLeaveTheRevisionAsItIs) {
  EtcdCatalog catalog(Connect(), "test");
  const uint64_t revision = Must(catalog.Commit({.puts = {{"key", ""}}}));
  EXPECT_OK(catalog.CheckWritable());
  EXPECT_THAT(catalog.Commit({.expected_revisions = {{"key", 0}}, .erased_keys = {"key"}}),
              FailsWith(StatusCode::kAborted, "key"));
  EXPECT_EQ(Must(catalog.Read())->revision, revision);
  EXPECT_EQ(Must(catalog.Commit({})), revision + 1);
}

TEST_P(EtcdCatalogTest, ImagesFollowChangesAndARollbackStopsEverything) {
  EtcdCatalog catalog(Connect(), "test");
  EtcdCatalog neighbour(Connect(), "test2");
  ASSERT_OK(catalog.Commit({.puts = {{"kept", "1"}, {"changed", "2"}, {"erased", "3"}}}));
  EXPECT_EQ(Must(catalog.Read())->entries.size(), 3);
  ASSERT_OK(catalog.Commit({.erased_keys = {"erased"}, .puts = {{"changed", "4"}}}));
  ASSERT_OK(neighbour.Commit({.puts = {{"other", ""}}}));
  const auto image = Must(catalog.Read());
  EXPECT_THAT(KeysOf(image->Under("")), ElementsAre("changed", "kept"));
  EXPECT_EQ(image->At("kept").value + image->At("changed").value, "14");
  EXPECT_EQ(image->commits, 2);

  catalog.RequireCommits(3);
  EXPECT_THAT(catalog.Commit({}), FailsWith(StatusCode::kUnavailable, "lost"));
  EXPECT_THAT(catalog.List(""), FailsWith(StatusCode::kUnavailable, "lost"));
}

// Some readings follow few commits, some more than the log keeps, and some a commit that is too
// large for it.
TEST_P(EtcdCatalogTest, AnImageIsWhatAListingFinds) {
  EtcdCatalog writer(Connect(), "test");
  EtcdCatalog reader(Connect(), "test");
  std::mt19937 random(1);
  const auto folder = [&] { return absl::StrCat(random() % 3, "/"); };
  const auto key = [&] { return absl::StrCat(folder(), random() % 8); };
  for (int round = 0; round < 60; ++round) {
    for (size_t left = round == 30 ? kCommitLogKeys + 1 : random() % 4; left > 0; --left) {
      Catalog::Transaction transaction{.erased_keys = {key()}};
      if (random() % 4 == 0) transaction.erased_prefixes = {folder()};
      transaction.puts[key()] = absl::StrCat(random());
      transaction.puts[key()] = std::string(random() % 8 == 0 ? 8 * kKiB : 0, 'x');
      ASSERT_OK(writer.Commit(transaction));
    }
    const auto image = Must(reader.Read());
    const std::vector<Catalog::Entry> listed = Must(writer.List(""));
    ASSERT_EQ(KeysOf(image->Under("")), KeysOf(listed));
    for (const auto& [name, value, revision] : listed) {
      EXPECT_EQ(image->At(name).value, value);
      EXPECT_EQ(image->At(name).revision, revision);
    }
  }
}

TEST_P(EtcdCatalogTest, AValueThatIsWrittenPastTheCatalogShowsInTime) {
  EtcdCatalog catalog(Connect(), "test");
  ASSERT_OK(catalog.Commit({.puts = {{"key", "old"}}}));
  ASSERT_OK(catalog.Read());
  etcdserverpb::TxnRequest request;
  etcdserverpb::RequestOp::Put& put = *request.add_success()->mutable_put();
  put.set_key("/embank/test/catalog/key");
  put.set_value("new");
  etcdserverpb::TxnResponse response;
  ASSERT_OK(catalog.client()->Transact(request, response));
  for (int tries = 0; tries < 100 && Must(catalog.Read())->At("key").value == "old"; ++tries)
    Sleep(absl::Milliseconds(100));
  EXPECT_EQ(Must(catalog.Read())->At("key").value, "new");
}

TEST_P(EtcdCatalogTest, AWatchReportsAtItsStartAndAtEachChange) {
  EtcdCatalog catalog(Connect(), "test");
  int reports = 0;
  catalog.Watch([&] {
    if (++reports < 3) {
      EXPECT_OK(catalog.Commit({.puts = {{"key", ""}}}));
    } else {
      catalog.client()->StopWatching();
    }
  });
  EXPECT_EQ(reports, 3);
}

}  // namespace
}  // namespace embank
