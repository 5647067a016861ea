// What follows from the shards of a server sharing one journal.

#include <algorithm>

#include "src/operations/lookup.h"
#include "src/table/encoding.h"
#include "storage/base/clock.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tables.h"
#include "tests/support/test_store.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::Each;

class SharedJournalTest : public testing::Test {
 protected:
  void Start(StoreOptions options = {}, ErasureLayout layout = {}) {
    store_ = std::make_unique<TestStore>(std::move(options), 1, layout);
    Must(store()->CreateTable("", Counter("t", kDim)));
    writer_ = Must(store()->OpenWriter());
  }

  TestStore& store() { return *store_; }
  ServerJournal& journal() { return *store()->journals().current(); }

  // Reaches all shards, under the writer's next sequence number.
  v1::UpdateRequest Next() {
    v1::UpdateRequest request = Increment(ids_, kDim);
    writer_.set_sequence(writer_.sequence() + 1);
    *request.mutable_writer() = writer_;
    return request;
  }

  std::vector<float> Weights() { return Must(store().Lookup("t", ids_)); }

  uint64_t JournalBytes() {
    uint64_t bytes = 0;
    for (const auto& [path, contents] : store().drive().contents())
      bytes += path.starts_with(kJournalsFolder) ? contents.size() : 0;
    return bytes;
  }

  // For work in the background.
  static bool Eventually(absl::FunctionRef<bool()> holds) {
    for (const absl::Time end = Now() + absl::Minutes(1); !holds(); Sleep(absl::Milliseconds(10))) {
      if (Now() > end) return false;
    }
    return true;
  }

  static constexpr int kDim = 64;
  const std::vector<int64_t> ids_ = Range(1000);
  std::unique_ptr<TestStore> store_;
  v1::Writer writer_;
};

TEST_F(SharedJournalTest, AnUpdateOfAllShardsIsOneRecord) {
  Start();
  ASSERT_OK(store().Update(Next()));
  EXPECT_EQ(journal().end(), 1);
  for (const auto& shard : store()->shards()) EXPECT_EQ(shard->report().journal.synced_position, 1);
}

TEST_F(SharedJournalTest, NarrowGradientsStayNarrowAndReplayToTheSameBits) {
  Start();
  std::vector<int64_t> ids = ids_;
  ids.insert(ids.end(), {7, 7, 7, 12});
  std::vector<float> gradients(ids.size() * kDim);
  for (size_t i = 0; i < gradients.size(); ++i)
    gradients[i] = 1.0F / static_cast<float>(i % 97 + 1);
  for (const v1::Encoding encoding : {v1::BFLOAT16, v1::FLOAT16}) {
    v1::UpdateRequest request = Increment(ids, kDim);
    request.mutable_features(0)->set_encoding(encoding);
    request.mutable_features(0)->set_gradients(EncodeFloats(encoding, gradients));
    const uint64_t before = JournalBytes();
    ASSERT_OK(store().Update(request));
    EXPECT_LT(JournalBytes() - before, AsBytes(gradients).size() * 0.62);
  }
  const TestStore::Rows rows = store().Retrieve("t");
  store().Kill();
  ASSERT_OK(store().Open());
  EXPECT_EQ(store().Retrieve("t"), rows);
}

TEST_F(SharedJournalTest, ALookupSeesAnUpdateWhoseWriteHangs) {
  Start();
  ASSERT_OK(store().Update(Next()));
  store().drive().Hang(true);
  v1::UpdateRequest confirmation;
  for (const int count : {2, 3}) {
    v1::UpdateRequest request = Next();
    request.set_answer_early(true);
    *confirmation.mutable_after() = Must(store().Respond(request)).receipt();
    EXPECT_THAT(Weights(), Each(count));
  }
  EXPECT_GT(journal().queued_bytes(), 0);
  store().drive().Hang(false);
  ASSERT_OK(store().Update(confirmation));
  store().Kill();
  store().drive().LosePower();
  ASSERT_OK(store().Open());
  EXPECT_THAT(Weights(), Each(3));
}

TEST_F(SharedJournalTest, AReceiptOfAnEarlierStartIsRefused) {
  Start();
  v1::UpdateRequest request = Next();
  request.set_answer_early(true);
  v1::Receipt receipt = Must(store().Respond(request)).receipt();
  v1::UpdateRequest later = Next();
  *later.mutable_after() = receipt;
  later.mutable_after()->set_position(receipt.position() + 1);
  EXPECT_THAT(store().Update(later), FailsWith(StatusCode::kInvalidArgument, "as it was issued"));
  ASSERT_OK(journal().Sync());
  store().Kill();
  ASSERT_OK(store().Open());
  *later.mutable_after() = receipt;
  EXPECT_THAT(store().Update(later), FailsWith(StatusCode::kOutOfRange, "again"));
  v1::LookupRequest lookup;
  *lookup.mutable_after() = receipt;
  EXPECT_THAT(Lookup::Plan(*store(), lookup), FailsWith(StatusCode::kOutOfRange, "restarted"));
  EXPECT_THAT(Weights(), Each(1));
}

TEST_F(SharedJournalTest, AnUpdateThatCannotBeWrittenIsInNoSnapshotAndHoldsUpLaterOnes) {
  Start();
  const v1::UpdateRequest first = Next();
  const v1::UpdateRequest second = Next();
  store().drive().SetFaults({.syncs = 1});
  EXPECT_FALSE(store().Update(first).ok());
  EXPECT_FALSE(store().Update(first).ok());
  EXPECT_FALSE(store().Update(second).ok());
  EXPECT_FALSE(store()->shards()[0]->Snapshot().ok());
  EXPECT_THAT(Weights(), Each(1));
  store().drive().SetFaults({});
  ASSERT_OK(store().Update(first));
  ASSERT_OK(store().Update(second));
  store().Kill();
  store().drive().LosePower();
  ASSERT_OK(store().Open());
  EXPECT_THAT(Weights(), Each(2));
}

TEST_F(SharedJournalTest, SnapshotsMendAFailedSyncThoughACheckpointHasPutThemOff) {
  Start({.sync = SyncMode::kInterval});
  for (const auto& shard : store()->shards()) shard->AwaitSnapshots();
  store().drive().SetFaults({.syncs = 1});
  store().Update(Next()).IgnoreError();  // The sync in the background may fail first.
  ASSERT_FALSE(journal().Sync().ok());
  EXPECT_GE(store()->shards()[0]->SnapshotUrgency(/*disk_low=*/false), 1);
  store().drive().SetFaults({});
  const v1::UpdateRequest request = Next();
  ASSERT_TRUE(Eventually([&] { return store().Update(request).ok(); }));
  ASSERT_OK(journal().Sync());
  store().Kill();
  store().drive().LosePower();
  ASSERT_OK(store().Open());
  EXPECT_THAT(Weights(), Each(2));
}

TEST_F(SharedJournalTest, IdleShardsDoNotKeepItBeyondItsBudget) {
  Start({.shards = 2, .policy = {.journal_cap_bytes = 2 * kMiB}});
  Must(store()->CreateTable("idle", Counter("t", 1)));
  for (int i = 0; i < 40; ++i) {
    const v1::UpdateRequest request = Next();
    ASSERT_TRUE(Eventually([&] { return store().Update(request).ok(); }));
    // One more update, and what a snapshot that has just been committed is about to trim.
    ASSERT_TRUE(Eventually([&] { return JournalBytes() < 3 * kMiB; }));
  }
  store().Kill();
  ASSERT_OK(store().Open());
  EXPECT_THAT(Weights(), Each(40));
}

TEST_F(SharedJournalTest, ItsSpaceReturnsAfterARestartAndAfterTheLastDrop) {
  for (const ErasureLayout layout : {ErasureLayout{}, ErasureLayout{2, 1}}) {
    Start({}, layout);
    const auto is_empty = [&] { return JournalBytes() < 8 * kBlockBytes; };
    ASSERT_OK(store().Update(Next()));
    ASSERT_FALSE(is_empty());
    store().Kill();
    ASSERT_OK(store().Open());
    EXPECT_TRUE(Eventually(is_empty));
    ASSERT_OK(store().Update(Next()));
    EXPECT_THAT(Weights(), Each(2));
    ASSERT_OK(store()->DropNamespace("default", 0));
    EXPECT_TRUE(Eventually(is_empty));
  }
}

}  // namespace
}  // namespace embank
