// The parts of a shard that need no disk.

#include <bit>
#include <list>
#include <map>
#include <random>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "embank/stored/shard.pb.h"
#include "src/shard/apply.h"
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
    EXPECT_GE(pool.used_bytes(), rows.bytes());
    EXPECT_LT(pool.used_bytes(), rows.bytes() + 2 * PagePool::kPageBytes);
  }
  EXPECT_EQ(pool.used_bytes(), 0);
}

TEST(RowMapTest, SharesPagesAmongSmallMapsAndGivesThemBack) {
  PagePool pool;
  std::list<RowMap> maps;
  for (int64_t id = 0; id < 1024; ++id) maps.emplace_back(pool, 8).Insert(id)->values()[7] = 1;
  maps.emplace_back(pool, 1000).Insert(0)->values()[999] = 1;
  EXPECT_LE(pool.used_bytes(), 2 * kMiB + 2 * PagePool::kPageBytes);
  for (int64_t id = 0; const RowMap& map : maps) ASSERT_EQ(map.At(0)->id, id++ % 1024);
  maps.clear();
  EXPECT_EQ(pool.used_bytes(), 0);
}

// The slots are only numbers here, so they can lie in pages that no test could allocate.
template <int kPageBits, int kTagBits, int kProbeBits>
void CheckIndexAgainstAMap() {
  PagePool pool;
  RowIndex<kPageBits, kTagBits, kProbeBits> index(pool);
  index.Reset(PagePool::kPageBytes);
  std::mt19937_64 random(7);
  std::map<std::pair<size_t, size_t>, int64_t> ids;  // By page and place.
  std::vector<RowSlot> slots;
  const auto id_in = [&](RowSlot slot) { return ids.at({slot.page, slot.place}); };
  const auto occupy = [&](int64_t id) {
    RowSlot slot;
    do {
      // Many slots differ only in the highest bits of their page.
      slot = {random() % 4 << (kPageBits - 2) | random() % 2, random() % 4096};
    } while (!ids.try_emplace({slot.page, slot.place}, id).second);
    return slot;
  };
  for (int turn = 0; turn < 20'000; ++turn) {
    const auto added = static_cast<int64_t>(random());
    ASSERT_EQ(index.Find(added, id_in), std::nullopt);
    index.Add(added, slots.emplace_back(occupy(added)));
    if (slots.size() < index.buckets() * 9 / 10) continue;

    std::swap(slots[random() % slots.size()], slots.back());
    const int64_t removed = id_in(slots.back());
    index.Remove(removed, slots.back(), id_in);
    ids.erase({slots.back().page, slots.back().place});
    slots.pop_back();
    ASSERT_EQ(index.Find(removed, id_in), std::nullopt);

    RowSlot& moved = slots[random() % slots.size()];
    const RowSlot from = std::exchange(moved, occupy(id_in(moved)));
    index.Move(id_in(moved), from, moved);
    ids.erase({from.page, from.place});
  }
  size_t wrong_guesses = 0;
  for (const RowSlot slot : slots) {
    ASSERT_EQ(index.Find(id_in(slot), id_in), slot);
    const std::optional<RowSlot> guess = index.Guess(index.SearchFor(id_in(slot)));
    ASSERT_NE(guess, std::nullopt);
    wrong_guesses += guess == slot ? 0 : 1;
  }
  EXPECT_LT(wrong_guesses, 16 * slots.size() >> kTagBits);
}

TEST(RowIndexTest, TellsApartThePagesOfAWholeAddressSpace) { CheckIndexAgainstAMap<32, 14, 6>(); }

TEST(RowIndexTest, IsRightWhenBucketsOutnumberWhatItsFieldsCanCount) {
  CheckIndexAgainstAMap<3, 1, 1>();
  CheckIndexAgainstAMap<3, 2, 3>();
}

TEST(RowIndexTest, RefusesAPageThatItCannotNumber) {
  PagePool pool;
  RowIndex<3> index(pool);
  index.Reset(PagePool::kPageBytes);
  index.Add(1, {.page = 7});
  EXPECT_THROW(index.Add(2, {.page = 8}), std::bad_alloc);
}

// Release 0.1.0 journaled these updates, of a table of dim 1 under SGD at a rate of 0.01:
// ids {1, 1, 2, 2, 3} with gradients {3e38, 3e38, -3e38, -3e38, 1}, and then a bag for each of the
// ids {4, 5, 5} with the gradient 3e38 and the weights {4, 4, -4}.
constexpr std::array<absl::string_view, 2> kFirstFormatRecords = {
    "340000000a090881808080802010012227080112180a01741001220a0d0ad7233c1200b001012a050d000000"
    "0020032803350ad7233c48010100000000000000020000000000000003000000000000000200000002000000"
    "010000000000807f000080ff0000803f",
    "1c0000000a09088180808080201002220f080120022803350ad7233c48015003040000000000000005000000"
    "0000000001000000020000000000000000000000000080400100000001000000000080400100000002000000"
    "000080c0e6b1617fe6b1617fe6b1617f"};

// Each row's bits after those records, and the steps that were skipped. With `renewed`, they are
// first written as this release would.
std::pair<std::map<int64_t, uint32_t>, int64_t> ReplayOverflows(bool renewed) {
  PagePool pool;
  TableCaches caches(pool, 1);
  TableFacts facts;
  std::shared_ptr<const Table> table;
  const auto resolve = [&](uint32_t number, const std::string& definition) {
    if (!definition.empty()) table = Must(Table::Parse(number, definition));
    return table;
  };
  for (const absl::string_view hex : kFirstFormatRecords) {
    Change change = Must(DecodeChange(absl::HexStringToBytes(hex), resolve));
    if (renewed) {
      change.parts.at(0).skips_overflow = Change::Part().skips_overflow;
      const EncodedChange record(change, [](const Table&) { return false; });
      change = Must(DecodeChange(absl::StrJoin(record.pieces(), ""), resolve));
    }
    const Change::Part& part = change.parts.at(0);
    const PreparedPart prepared{std::vector<Row*>(part.ids.size()), DeriveGradients(part)};
    std::vector<int64_t> changed;
    facts.Add(ApplyPart(change, part, facts, prepared, caches, changed));
  }
  std::map<int64_t, uint32_t> bits;
  const RowMap& rows = caches[RowKind::kRow].rows();
  for (size_t i = 0; i < rows.size(); ++i)
    bits[rows.At(i)->id] = std::bit_cast<uint32_t>(rows.At(i)->values()[0]);
  return {bits, facts.skipped_steps};
}

TEST(ReplayTest, OnlyARecordOfFormatOneClampsASumThatOverflows) {
  using Bits = std::map<int64_t, uint32_t>;
  // The rows and the count that 0.1.0 had.
  EXPECT_THAT(
      ReplayOverflows(/*renewed=*/false),
      testing::Pair(Bits{{1, 0xfc23d709}, {2, 0x7c23d709}, {3, 0xbc23d70a}, {4, 0xfc23d709}}, 1));
  EXPECT_THAT(ReplayOverflows(/*renewed=*/true), testing::Pair(Bits{{3, 0xbc23d70a}}, 4));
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
    EXPECT_EQ(set->Classify({10, 5}), kDuplicate);
    EXPECT_EQ(set->Classify({10, 6}), kDuplicate);
    EXPECT_EQ(set->Classify({10, 7}), kNew);
    EXPECT_EQ(set->Classify({11, 6}), kForgotten);
    EXPECT_EQ(set->Classify({3, 1}), kForgotten);
    EXPECT_EQ(set->Classify({9001, 1}), kNew);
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
  EXPECT_TRUE(due({.pinned_bytes = 4 * kGiB, .unwritten_bytes = 10 * kGiB}));
  EXPECT_FALSE(due({.replay_time = absl::Seconds(5)}));
  EXPECT_TRUE(due({.unwritten_bytes = 10 * kGiB, .replay_time = absl::Seconds(6)}));
  EXPECT_TRUE(due({.age = absl::Minutes(10)}));
  EXPECT_TRUE(due({.age = absl::Seconds(1), .disk_low = true}));
  EXPECT_TRUE(due({.faulty = true}));
  EXPECT_EQ(SnapshotPolicy().Urgency({.age = absl::Hours(1)}), 0);
}

}  // namespace
}  // namespace embank
