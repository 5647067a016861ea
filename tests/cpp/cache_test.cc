// The parts of a shard that need no disk.

#include <map>
#include <random>

#include "embank/stored/shard.pb.h"
#include "src/shard/row_cache.h"
#include "src/shard/snapshot_policy.h"
#include "src/shard/writer_set.h"
#include "tests/support/status_matchers.h"

namespace embank {
namespace {

TEST(RowMapTest, MatchesAMapWhileItGrowsAndShrinks) {
  PagePool pool;
  RowMap rows(pool, 3);
  std::map<int64_t, float> model;
  std::mt19937_64 random(3);
  for (const size_t target : {40'000, 500, 20'000, 0}) {
    while (model.size() != target) {
      if (model.empty() || (random() % 4 != 0) == (model.size() < target)) {
        const auto id = static_cast<int64_t>(random());
        rows.Insert(id)->values()[2] = model[id] = static_cast<float>(random() % 1000);
      } else {
        const size_t position = random() % rows.size();
        const int64_t id = rows.At(position)->id;
        ASSERT_EQ(model.erase(id), 1);
        rows.EraseAt(position);
        ASSERT_EQ(rows.Find(id), nullptr);
      }
    }
    std::vector<int64_t> ids;
    for (const auto& [id, value] : model) ids.insert(ids.end(), {id, id + 1});
    std::vector<Row*> found(ids.size());
    rows.FindAll(ids, found);
    for (size_t i = 0; i < ids.size(); i += 2) {
      ASSERT_EQ(found[i]->values()[2], model[ids[i]]);
      ASSERT_EQ(found[i + 1], nullptr);
    }
    EXPECT_EQ(pool.used_bytes(), rows.bytes());
  }
  EXPECT_EQ(pool.used_bytes(), 0);
}

class RowCacheTest : public testing::Test {
 protected:
  void Set(int64_t id, float value) {
    Row* row = cache_.rows().Find(id);
    if (row == nullptr) row = cache_.Insert(id);
    cache_.MarkDirty(*row);
    row->values()[0] = value;
  }

  float Frozen(int64_t id) {
    std::string stored;
    cache_.ReadFrozen({{id}}, stored);
    return NumberAt<float>(stored, Row::kStoredHeaderBytes);
  }

  void SweepAll() {
    for (int i = 0; i < 20; ++i) cache_.Sweep();
  }

  PagePool pool_;
  RowCache cache_{pool_, 1};
};

TEST_F(RowCacheTest, AWriteBackSeesRowsAsTheyWereAtTheFreeze) {
  for (const int64_t id : {1, 2, 3}) Set(id, 10);
  EXPECT_THAT(cache_.Freeze(), testing::ElementsAre(1, 2, 3));
  EXPECT_EQ(Frozen(1), 10);
  for (const float value : {20.0F, 30.0F}) {
    Set(1, value);
    Set(2, value);
  }
  SweepAll();
  EXPECT_EQ(Frozen(2), 10);
  EXPECT_EQ(Frozen(3), 10);
  cache_.Thaw({{1, 2, 3}}, /*written=*/true);
  SweepAll();
  EXPECT_EQ(cache_.rows().Find(3), nullptr);
  EXPECT_THAT(cache_.Freeze(), testing::ElementsAre(1, 2));
  EXPECT_EQ(Frozen(2), 30);
}

TEST_F(RowCacheTest, AFailedWriteBackLeavesItsRowsDirty) {
  for (const int64_t id : {1, 2}) Set(id, 10);
  cache_.Freeze();
  Set(2, 20);
  cache_.Thaw({{1, 2}}, /*written=*/false);
  SweepAll();
  EXPECT_EQ(cache_.unwritten_bytes(), 2 * Row::StoredBytes(1));
  EXPECT_THAT(cache_.Freeze(), testing::UnorderedElementsAre(1, 2));
}

TEST_F(RowCacheTest, ManyFrozenRowsAreAllFoundThoughSweepsMoveThem) {
  std::set<int64_t> frozen;
  for (int64_t id = 0; id < 3000; ++id) {
    if (MixId(id) % 3 == 0) {
      Set(*frozen.insert(id).first, 10);
    } else {
      cache_.Insert(id);
    }
  }
  RowCache::Ids ids = cache_.Freeze();
  EXPECT_THAT(ids, testing::IsEmpty());
  for (size_t end = 3000; end > 0; end = cache_.ListFrozen(end, 50, ids)) {
    Set(-1 - static_cast<int64_t>(end), 20);
    SweepAll();
  }
  EXPECT_LT(cache_.rows().size(), 1500);
  EXPECT_EQ(std::set(ids.begin(), ids.end()), frozen);
}

TEST_F(RowCacheTest, AScanDoesNotDisplaceRowsInUse) {
  constexpr int64_t kHot = 500;
  for (int64_t id = 0; id < kHot; ++id) RowCache::Touch(*cache_.Insert(id));
  for (int64_t step = 0; step < 50'000; ++step) {
    // Between two uses of a hot row pass 2,000 other ids, which would push it off an LRU list.
    for (int i = 0; i < 3; ++i) cache_.Insert(-1 - 3 * step - i);
    Row* row = cache_.rows().Find(step % kHot);
    ASSERT_NE(row, nullptr) << step;
    RowCache::Touch(*row);
    while (cache_.rows().size() > 1800) cache_.Sweep();
  }
}

TEST(WriterSetTest, ForgetsTheLongestIdleAndThenRefusesWhatItCannotJudge) {
  using enum WriterSet::Verdict;
  WriterSet writers;
  for (uint64_t number = 10; number < 10 + WriterSet::kCapacity; ++number) {
    writers.Record({number, 5});
  }
  writers.Record({10, 6});
  writers.Record({9000, 1});
  stored::WriterState saved;
  writers.Save(saved);
  WriterSet restored;
  restored.Restore(saved);
  for (const WriterSet* set : {&writers, &restored}) {
    EXPECT_EQ(set->Judge({10, 5}), kDuplicate);
    EXPECT_EQ(set->Judge({10, 6}), kDuplicate);
    EXPECT_EQ(set->Judge({10, 7}), kNew);
    EXPECT_EQ(set->Judge({11, 6}), kForgotten);
    EXPECT_EQ(set->Judge({3, 1}), kForgotten);
    EXPECT_EQ(set->Judge({9001, 1}), kNew);
  }
}

TEST(SnapshotPolicyTest, WaitsForTheFloorAndForFourTimesWhatItWouldWrite) {
  const auto due = [](SnapshotPolicy::Situation situation) {
    situation.changed = true;
    return SnapshotPolicy().Urgency(situation) >= 1;
  };
  EXPECT_FALSE(due({.journal_bytes = 63 * kMiB}));
  EXPECT_TRUE(due({.journal_bytes = 64 * kMiB}));
  EXPECT_FALSE(due({.journal_bytes = 399 * kMiB, .unwritten_bytes = 100 * kMiB}));
  EXPECT_TRUE(due({.journal_bytes = 400 * kMiB, .unwritten_bytes = 100 * kMiB}));
  EXPECT_TRUE(due({.journal_bytes = kGiB, .unwritten_bytes = 10 * kGiB}));
  EXPECT_TRUE(due({.age = absl::Minutes(10)}));
  EXPECT_TRUE(due({.age = absl::Seconds(1), .disk_low = true}));
  EXPECT_TRUE(due({.faulty = true}));
  EXPECT_EQ(SnapshotPolicy().Urgency({.age = absl::Hours(1)}), 0);
}

}  // namespace
}  // namespace embank
