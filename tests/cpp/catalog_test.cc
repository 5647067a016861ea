// One suite for both kinds of Catalog, and what only the one in etcd does.

#include <thread>

#include "src/cluster/etcd/etcd_catalog.h"
#include "tests/support/etcd_process.h"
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
  std::optional<EtcdCatalog> in_etcd_;
  Catalog* catalog_ = nullptr;
};

INSTANTIATE_TEST_SUITE_P(Kinds, CatalogTest, testing::Values("drives", "etcd"),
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

TEST(EtcdCatalogTest, ImagesFollowChangesAndARollbackStopsEverything) {
  const EtcdProcess etcd;
  EtcdCatalog catalog(etcd.Connect(), "test");
  EtcdCatalog neighbour(etcd.Connect(), "test2");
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

TEST(EtcdCatalogTest, AWatchRingsAtItsStartAndAtEachChange) {
  const EtcdProcess etcd;
  EtcdCatalog catalog(etcd.Connect(), "test");
  int rings = 0;
  catalog.Watch([&] {
    if (++rings < 3) {
      EXPECT_OK(catalog.Commit({.puts = {{"key", ""}}}));
    } else {
      catalog.client()->StopWatching();
    }
  });
  EXPECT_EQ(rings, 3);
}

}  // namespace
}  // namespace embank
