// Which of RocksDB's files a snapshot keeps.

#include "tests/support/status_matchers.h"
#include "tests/support/tables.h"
#include "tests/support/test_store.h"

namespace embank {
namespace {

class SnapshotTest : public testing::Test {
 protected:
  explicit SnapshotTest(const StoreOptions& options = {}) : store_(options) {
    Must(store_->CreateTable("", Counter("t", kDim)));
    EXPECT_OK(store_.Update(Increment(Range(kRows), kDim)));
    whole_bytes_ = Snapshot();
  }

  // Returns the size of the snapshots of all shards.
  uint64_t Snapshot() {
    uint64_t bytes = 0;
    for (const auto& shard : store_->shards()) {
      EXPECT_OK(shard->Snapshot());
      bytes += shard->report().snapshot_bytes;
    }
    return bytes;
  }

  // As a multiple of the first snapshot's size.
  double SnapshotAfterChanging(int64_t rows) {
    EXPECT_OK(store_.Update(Increment(Range(rows), kDim)));
    return static_cast<double>(Snapshot()) / static_cast<double>(whole_bytes_);
  }

  void Restart() {
    const TestStore::Rows rows = store_.Retrieve("t");
    EXPECT_EQ(rows.size(), kRows);
    store_.Kill();
    ASSERT_OK(store_.Open());
    EXPECT_EQ(store_.Retrieve("t"), rows);
  }

  static constexpr int kDim = 256;
  static constexpr int64_t kRows = 4000;
  TestStore store_;
  uint64_t whole_bytes_ = 0;
};

TEST_F(SnapshotTest, FewChangedRowsAreAddedAndMostReplaceAll) {
  EXPECT_NEAR(SnapshotAfterChanging(kRows / 4), 1.25, 0.05);
  EXPECT_NEAR(SnapshotAfterChanging(kRows * 19 / 20), 1, 0.05);
  Restart();
}

// The cache holds nearly all rows, and so is not filled after a restart.
class UncachedSnapshotTest : public SnapshotTest {
 protected:
  UncachedSnapshotTest()
      : SnapshotTest({.memory = {.row_cache_bytes = kRows * kDim * sizeof(float),
                                 .block_cache_bytes = kMiB}}) {}
};

TEST_F(UncachedSnapshotTest, RowsThatAreNotCachedKeepTheirFiles) {
  Restart();
  EXPECT_GT(SnapshotAfterChanging(kRows * 3 / 4), 1.5);
  Restart();
}

TEST_F(UncachedSnapshotTest, AnotherTableThatIsNotCachedKeepsItsFiles) {
  Restart();
  AddIdleTable(store_, kRows);
  Snapshot();
  Restart();
}

}  // namespace
}  // namespace embank
