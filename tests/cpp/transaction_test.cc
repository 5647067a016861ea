// Updates that take effect in two phases: whole or not at all, whoever dies.

#include <thread>

#include "src/checkpoint/checkpoints.h"
#include "src/operations/lookup.h"
#include "src/table/partition.h"
#include "storage/base/bytes.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tables.h"
#include "tests/support/test_store.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::AnyOf;
using testing::Each;

constexpr uint32_t kTransactionShards = 3;

// A caller that runs the phases itself, with one call for each shard.
class TransactionTest : public testing::Test {
 protected:
  explicit TransactionTest(StoreOptions options = {.shards = kTransactionShards}, int dim = 1)
      : store_(std::move(options)), dim_(dim) {
    Must(store_->CreateTable("", Counter("t", dim)));
    writer_ = Must(store_->OpenWriter());
    writer_.set_sequence(1);
  }

  v1::UpdateRequest Signed(v1::UpdateRequest request, const v1::Transaction& transaction) const {
    *request.mutable_transaction() = transaction;
    *request.mutable_writer() = writer_;
    request.mutable_writer()->set_sequence(writer_.sequence() + transaction.message());
    return request;
  }

  // Whether the shard has taken it.
  bool SendTo(uint32_t shard, v1::UpdateRequest request, const v1::Transaction& transaction) {
    request.mutable_only()->set_shards(kTransactionShards);
    request.mutable_only()->add_indexes(shard);
    return !Must(store_.Respond(Signed(std::move(request), transaction))).refused();
  }

  bool Prepare(uint32_t shard, uint32_t attempt = 0) {
    v1::Transaction transaction;
    transaction.set_attempt(attempt);
    return SendTo(shard, Increment(ids_, dim_), transaction);
  }

  bool Commit(uint32_t shard) {
    v1::Transaction transaction;
    transaction.set_commit(true);
    return SendTo(shard, {}, transaction);
  }

  void PrepareAll(uint32_t attempt = 0) {
    for (uint32_t shard = 0; shard < kTransactionShards; ++shard)
      ASSERT_TRUE(Prepare(shard, attempt));
  }

  void Restart() {
    store_.Kill();
    store_.drive().LosePower();
    ASSERT_OK(store_.Open());
  }

  void Checkpoint() {
    v1::CreateCheckpointRequest request;
    request.set_name("c");
    ASSERT_OK(Checkpoints().Create(*store_, request, [](const auto&) { return true; }));
  }

  void Restore() {
    v1::RestoreCheckpointRequest request;
    request.set_name("c");
    ASSERT_OK(Checkpoints().Restore(*store_, request, [](const auto&) { return true; }));
  }

  std::vector<float> Counts() { return Must(store_.Lookup("t", ids_)); }

  TestStore store_;
  const int dim_;
  std::vector<int64_t> ids_ = Range(30);
  v1::Writer writer_;
};

TEST_F(TransactionTest, AnUpdateThatLacksAPartNeverShowsAndItsNextAttemptCounts) {
  ASSERT_TRUE(Prepare(0));
  ASSERT_TRUE(Prepare(1));
  EXPECT_THAT(Counts(), Each(0));
  Restart();
  EXPECT_THAT(Counts(), Each(0));
  Restart();
  EXPECT_FALSE(Prepare(2));
  PrepareAll(1);
  for (uint32_t shard = 0; shard < kTransactionShards; ++shard) ASSERT_TRUE(Commit(shard));
  EXPECT_THAT(Counts(), Each(1));
  // Late copies of the calls change nothing.
  PrepareAll(0);
  ASSERT_TRUE(Commit(0));
  Restart();
  EXPECT_THAT(Counts(), Each(1));
}

TEST_F(TransactionTest, OnlyALookupThatIncludesAnUpdateSeesItBeforeItIsOnTheDisk) {
  v1::LookupRequest request;
  *request.add_features()->mutable_table() = Named("t");
  request.mutable_features(0)->set_ids(std::string(AsBytes(ids_)));
  *request.mutable_including() = writer_;
  const auto look_up = [&] {
    v1::LookupResponse response;
    EXPECT_OK(Must(Lookup::Plan(*store_, request)).Run(response));
    return response;
  };
  const std::string ones(AsBytes(std::vector<float>(ids_.size(), 1)));
  EXPECT_FALSE(look_up().included());

  store_.drive().Hang(true);
  std::thread sender([&] { EXPECT_OK(store_.Update(Signed(Increment(ids_), {}))); });
  v1::LookupResponse response;
  while (!response.included()) response = look_up();
  EXPECT_EQ(response.rows(0), ones);
  EXPECT_THAT(Counts(), Each(0));
  store_.drive().Hang(false);
  sender.join();

  for (uint32_t shard = 0; shard < kTransactionShards; ++shard) {
    ASSERT_TRUE(Commit(shard));
    response = look_up();
    EXPECT_TRUE(response.included());
    EXPECT_EQ(response.rows(0), ones);
  }
}

TEST_F(TransactionTest, TheServerFinishesAnUpdateWhoseCallerLeftInItsCommit) {
  PrepareAll();
  ASSERT_TRUE(Commit(0));
  while (std::ranges::count(Counts(), 0) > 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_THAT(Counts(), Each(1));
}

TEST_F(TransactionTest, ASnapshotKeepsWhatIsPending) {
  ASSERT_TRUE(Prepare(0));
  ASSERT_OK(store_->shards()[0]->Snapshot());
  PrepareAll();
  ASSERT_TRUE(Commit(1));
  for (const auto& shard : store_->shards()) ASSERT_OK(shard->Snapshot());
  Restart();
  EXPECT_THAT(Counts(), Each(1));
}

TEST_F(TransactionTest, ACheckpointCompletesAnUpdateThatIsPrepared) {
  PrepareAll();
  ASSERT_TRUE(Commit(0));
  Checkpoint();
  Restore();
  EXPECT_THAT(Counts(), Each(1));
}

TEST_F(TransactionTest, ACheckpointRefusesAnUpdateThatLacksAPart) {
  ASSERT_TRUE(Prepare(0));
  Checkpoint();
  EXPECT_FALSE(Prepare(1));
  Restore();
  EXPECT_THAT(Counts(), Each(0));
}

TEST_F(TransactionTest, AWritersNextRequestIsNoProofOfOneThatItGaveUp) {
  ASSERT_TRUE(Prepare(0));
  v1::UpdateRequest next = Increment(ids_);
  *next.mutable_writer() = writer_;
  next.mutable_writer()->set_sequence(2);
  ASSERT_OK(store_.Update(next));
  Restart();
  EXPECT_THAT(Counts(), Each(1));
}

TEST_F(TransactionTest, ALateCommitDoesNotMakeALaterRequestNewAgain) {
  WriterSet writers;
  writers.Record({.writer = 1, .sequence = 6});
  writers.Record({.writer = 1, .sequence = 5});
  EXPECT_EQ(writers.Classify({.writer = 1, .sequence = 6}), WriterSet::Verdict::kDuplicate);
}

TEST_F(TransactionTest, AShardThatIsAwayDoesNotHoldUpAnOutcomeThatIsKnown) {
  PrepareAll();
  ASSERT_TRUE(Commit(2));
  store_->shards()[0]->StopServing(absl::UnavailableError("away"));
  ASSERT_THAT(store_.space()->SettleAllUpdates(), FailsWith(StatusCode::kUnavailable, "away"));
  std::erase_if(ids_, [](int64_t id) { return ShardOf(id, kTransactionShards) == 0; });
  EXPECT_THAT(Counts(), Each(1));
}

TEST_F(TransactionTest, EveryReplicaLearnsOfARefusalWithoutTheOthers) {
  const TransactionId round{{{.writer = 1, .sequence = 1}, {.writer = 2, .sequence = 1}}};
  Shard& shard = *store_->shards()[0];
  ASSERT_TRUE(Must(shard.QueryUpdate(round, /*refuse_if_missing=*/true)).refused);
  EXPECT_TRUE(shard.VoteForReplica(round.requests[1], 0).value_or(Votes()).refused);
  EXPECT_FALSE(shard.VoteForReplica(round.requests[1], 1).has_value());
}

TEST_F(TransactionTest, DeathAtAnyWriteLeavesAnUpdateWholeOrAbsent) {
  float before = 0;
  for (int operations = 0;; ++operations) {
    store_.drive().DieAfter(operations);
    const bool acknowledged = store_.Update(Increment(ids_)).ok();
    store_.Kill();
    store_.drive().Revive();
    if (operations % 2 == 0) store_.drive().LosePower();
    ASSERT_OK(store_.Open());
    const std::vector<float> counts = Counts();
    ASSERT_THAT(counts, AnyOf(Each(before + 1), Each(acknowledged ? before + 1 : before)))
        << operations;
    before = counts[0];
    if (acknowledged) break;
  }
}

TEST_F(TransactionTest, MalformedCallsAreRefused) {
  const auto outcome = [&](absl::FunctionRef<void(v1::UpdateRequest&, v1::Transaction&)> edit) {
    v1::UpdateRequest request = Signed(Increment(ids_), {});
    edit(request, *request.mutable_transaction());
    return store_.Update(request);
  };
  const auto invalid = [](const char* text) {
    return FailsWith(StatusCode::kInvalidArgument, text);
  };
  EXPECT_THAT(outcome([](auto& request, auto&) { request.clear_writer(); }), invalid("no writer"));
  EXPECT_THAT(outcome([](auto&, auto& own) { own.set_message(1); }), invalid("message 1 of 1"));
  EXPECT_THAT(outcome([](auto&, auto& own) { own.set_commit(true); }), invalid("has features"));
  EXPECT_THAT(outcome([](auto&, auto& own) {
                own.mutable_shards()->set_shards(kTransactionShards);
                own.mutable_shards()->add_indexes(1);
              }),
              invalid("not in its transaction"));
  EXPECT_FALSE(Commit(0));
  EXPECT_THAT(Counts(), Each(0));
}

class LargeTransactionTest : public TransactionTest {
 protected:
  static constexpr uint64_t kCacheBytes = kMiB;

  LargeTransactionTest()
      : TransactionTest({.shards = kTransactionShards,
                         .memory = {.row_cache_bytes = kCacheBytes, .block_cache_bytes = kMiB}},
                        64) {}
};

TEST_F(LargeTransactionTest, AnUpdateMayBeLargerThanTheCache) {
  constexpr uint32_t kMessages = 24;
  ids_ = Range(1000);  // A quarter of the cache.
  v1::Transaction transaction;
  transaction.set_messages(kMessages);
  for (uint32_t message = 0; message < kMessages; ++message) {
    EXPECT_THAT(Counts(), Each(0));
    transaction.set_message(message);
    ASSERT_FALSE(Must(store_.Respond(Signed(Increment(ids_, dim_), transaction))).refused());
    ASSERT_LT(store_->cache().used_bytes(), 2 * kCacheBytes);
    if (message == kMessages / 2) {
      ASSERT_OK(store_->shards()[1]->Snapshot());
    }
  }
  ASSERT_TRUE(Commit(0));
  Restart();
  EXPECT_THAT(Counts(), Each(kMessages));
  Restart();
  EXPECT_THAT(Counts(), Each(kMessages));
}

}  // namespace
}  // namespace embank
