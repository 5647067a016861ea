// The C++ client's calls on one server.

#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "tests/support/client_fixture.h"
#include "tests/support/tables.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::Each;
using testing::ElementsAre;

TEST_F(ClientTest, ManagesTablesAndNamespaces) {
  const v1::TableInfo first = Must(client_.CreateTable(Counter("first", 2)));
  const v1::TableInfo second = Must(client_.CreateTable(Counter("second", 1)));
  EXPECT_EQ(Must(client_.OpenTable(1)).uid(), second.uid());
  EXPECT_THAT(client_.CreateTable(Counter("first", 3)),
              FailsWith(StatusCode::kAlreadyExists, "dim"));
  v1::Optimizer slower = second.definition().optimizer();
  slower.set_learning_rate(0.5);
  ASSERT_OK(client_.SetOptimizer(second, slower));
  ASSERT_OK(client_.Update({{{second, {{7}}, {{-1}}}}}, /*step=*/4));
  ASSERT_OK(client_.Update({}));
  EXPECT_THAT(Lookup(second, {7, 8}), ElementsAre(0.5, 0));
  EXPECT_EQ(Must(client_.OpenTable("second")).step(), 4);

  ASSERT_OK(client_.DropTable(first));
  EXPECT_THAT(client_.DropTable(first), FailsWith(StatusCode::kNotFound, "'first'"));
  EXPECT_EQ(Must(client_.ListTables()).tables_size(), 1);
  EXPECT_EQ(Must(client_.GetStatus()).shards(2).name(), "default-00002-of-00003");
  ASSERT_OK(client_.DropNamespace("default"));
  EXPECT_EQ(Must(client_.ListNamespaces()).namespaces_size(), 0);
}

TEST_F(ClientTest, ASplitUpdateIsOneStepAndIsCheckedWholeFirst) {
  constexpr int kDim = 256;
  const auto definition = [](const std::string& name) {
    return Definition("dim: 256 optimizer { adagrad {} } initializer { seed: 1 } name: " + name);
  };
  const v1::TableInfo whole = Must(client_.CreateTable(definition("'whole'")));
  const v1::TableInfo parts = Must(client_.CreateTable(definition("'parts'")));
  std::mt19937 random(5);
  std::vector<int64_t> ids(12'000);
  for (int64_t& id : ids) id = static_cast<int64_t>(random() % 9000);
  std::vector<float> gradients(ids.size() * kDim);
  for (float& value : gradients) value = static_cast<float>(random() % 2001) / 1000 - 1;

  const float last = std::exchange(gradients.back(), NAN);
  EXPECT_THAT(client_.Update({{{whole, ids, gradients}}}),
              FailsWith(StatusCode::kInvalidArgument, "column 255"));
  EXPECT_EQ(Must(client_.OpenTable("whole")).rows(), 0);
  gradients.back() = last;
  ASSERT_OK(client_.Update({{{whole, ids, gradients}}}));

  // The same step in calls that fit one message, each with all the occurrences of its ids.
  for (int residue = 0; residue < 8; ++residue) {
    std::vector<int64_t> some_ids;
    std::vector<float> some_gradients;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] % 8 != residue) continue;
      some_ids.push_back(ids[i]);
      std::copy_n(&gradients[i * kDim], kDim, std::back_inserter(some_gradients));
    }
    ASSERT_OK(client_.Update({{{parts, some_ids, some_gradients}}}));
  }
  EXPECT_TRUE(Lookup(whole, ids) == Lookup(parts, ids));
}

TEST_F(ClientTest, FindsRowsInEveryEncoding) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 2)));
  ASSERT_OK(client_.Load(table, {{{5}}, {{1.001F, 255}}}));
  for (const auto& [encoding, first] : {std::pair(v1::FLOAT32, 1.001F),
                                        {v1::FLOAT16, 1 + 0x1p-10F},
                                        {v1::BFLOAT16, 1.0F},
                                        {v1::INT8, 1.0F}}) {
    std::array<float, 4> rows{};
    std::array<bool, 2> found{};
    ASSERT_OK(client_.Lookup({{{table, {{4, 5}}, rows, {{-255, -7}}, found, encoding}}}));
    EXPECT_THAT(rows, ElementsAre(-255, -7, first, 255));
    EXPECT_THAT(found, ElementsAre(false, true));
  }
}

TEST_F(ClientTest, NarrowGradientsAreRoundedBeforeTheyAreSummedInCallsOfAnySize) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 256)));
  for (const int64_t count : {3, 6000}) {
    const std::vector<int64_t> ids(count, count);
    const std::vector<float> gradients(count * 256, -1.001F);
    ASSERT_OK(client_.Update({{{table, ids, gradients, std::nullopt, v1::BFLOAT16}}}));
    EXPECT_THAT(Lookup(table, {count}), Each(count));
    EXPECT_THAT(client_.Update({{{table, ids, gradients, std::nullopt, v1::INT8}}}),
                FailsWith(StatusCode::kInvalidArgument, "BFLOAT16 or FLOAT16"));
  }
}

TEST_F(ClientTest, RowwiseAccumulatorsAreOneFloatARow) {
  const v1::TableInfo table =
      Must(client_.CreateTable(Definition("name: 't' dim: 2 optimizer { rowwise_adagrad {} }")));
  const std::vector<int64_t> ids = {1, 2};
  const std::vector<float> values = {1, 2, 3, 4};
  EXPECT_THAT(client_.Load(table, {ids, values, {{"accumulators", values}}}),
              FailsWith(StatusCode::kInvalidArgument, "each id takes 1"));
  ASSERT_OK(client_.Load(table, {ids, values, {{"accumulators", std::span(values).last(2)}}}));
  std::vector<float> retrieved;
  ASSERT_OK(client_.Retrieve(table, std::nullopt, [&](const RowsView& rows) {
    std::ranges::copy(rows.slots.at("accumulators"), std::back_inserter(retrieved));
    return absl::OkStatus();
  }));
  EXPECT_THAT(retrieved, ElementsAre(3, 4));
}

TEST_F(ClientTest, LoadsAndRetrievesPartitionsThroughARestart) {
  const v1::TableInfo table = Must(client_.CreateTable(
      Definition("name: 't' dim: 64 vocabulary_size: 100001 optimizer { adagrad {} }")));
  v1::Partition partition;
  partition.set_num_shards(2);
  partition.set_shard_id(1);
  partition.set_layout(v1::Partition::MOD);
  std::vector<float> weights(50'000 * 64);
  std::iota(weights.begin(), weights.end(), 0.0F);
  EXPECT_THAT(
      client_.Load(table, {.parameters = weights, .slots = {{"linears", weights}}}, partition),
      FailsWith(StatusCode::kInvalidArgument, "no slot 'linears'"));
  ASSERT_OK(client_.Load(table, {.parameters = weights}, partition));

  std::vector<float> retrieved;
  ASSERT_OK(client_.Retrieve(table, partition, [&](const RowsView& rows) {
    EXPECT_EQ(rows.ids[0], 1 + 2 * retrieved.size() / 64);
    EXPECT_EQ(rows.slots.at("accumulators")[0], 0.1F);
    if (retrieved.empty()) {
      server_.Stop(SIGKILL);
      server_.Start();
    }
    retrieved.insert(retrieved.end(), rows.parameters.begin(), rows.parameters.end());
    return absl::OkStatus();
  }));
  EXPECT_TRUE(retrieved == weights);
  EXPECT_THAT(client_.RetrieveIds(table, {{3, 1}},
                                  [](const RowsView& rows) {
                                    EXPECT_EQ(rows.parameters[0], 64);
                                    return absl::UnavailableError("enough");
                                  }),
              FailsWith(StatusCode::kUnavailable, "enough"));
}

TEST_F(ClientTest, UpdatesAreAppliedOnceThroughKills) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  std::vector<int64_t> ids(64);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<float> gradients(ids.size(), -1);
  std::atomic<int> acknowledged = 0;
  {
    const auto write = [&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        EXPECT_OK(client_.Update({{{table, ids, gradients}}}));
        ++acknowledged;
        acknowledged.notify_all();
      }
    };
    const std::array writers = {std::jthread(write), std::jthread(write), std::jthread(write)};
    for (int kill = 0; kill < 5; ++kill) {
      for (int i = 0; i < 20; ++i) acknowledged.wait(acknowledged);
      server_.Stop(SIGKILL);
      server_.Start();
    }
  }
  EXPECT_THAT(Lookup(table, ids), Each(acknowledged.load()));
}

TEST_F(ClientTest, CheckpointsAndRestoresAndIsFencedByAnothersRestore) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  const auto increment = [&](const Client& client) {
    return client.Update({{{table, {{1}}, {{-1}}}}});
  };
  std::vector<int> progress;
  const auto train_at_the_cut = [&](int done, int /*shards*/) {
    if (progress.empty()) EXPECT_OK(increment(client_));
    progress.push_back(done);
  };
  ASSERT_OK(increment(client_));
  ASSERT_OK(
      client_.CreateCheckpoint("one", {.metadata = {{"k", "v"}}, .progress = train_at_the_cut}));
  EXPECT_THAT(progress, ElementsAre(0, 1, 2, 3, 3));
  EXPECT_EQ(Must(client_.VerifyCheckpoint("one")).metadata().at("k"), "v");

  const Client other = Client::Connect(server_.address());
  ASSERT_OK(other.OpenTable("t"));
  ASSERT_OK(client_.Restore("one", {.shards = 2}));
  EXPECT_THAT(increment(other), FailsWith(StatusCode::kFailedPrecondition, "connect again"));
  EXPECT_THAT(Lookup(table, {1}), ElementsAre(1));
  EXPECT_EQ(Must(client_.PruneCheckpoints(0, "", /*dry_run=*/true)).checkpoints_size(), 1);
  ASSERT_OK(client_.DeleteCheckpoint("one"));
  EXPECT_EQ(Must(client_.ListCheckpoints()).checkpoints_size(), 0);
}

TEST_F(ClientTest, AnEmptyNamespaceIsTheDefaultOneInARestoreToo) {
  const Client client = Client::Connect(server_.address(), {.namespace_name = ""});
  ASSERT_OK(client.CreateTable(Counter("t", 1)));
  ASSERT_OK(client.CreateCheckpoint("one"));
  ASSERT_OK(client.Restore("one", {.into = "default"}));
  EXPECT_OK(client.OpenTable("t"));
}

TEST_F(ClientTest, EvictsFollowsAndSamplesStringKeys) {
  EXPECT_EQ(static_cast<uint64_t>(IdOfKey("Hello")), 15404698994557526151U);
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  const std::vector<int64_t> ids = IdsOfKeys({{"old", "new", "unwanted"}});
  ASSERT_OK(client_.Update({{{table, ids, {{-1, -1, -1}}}}}, 1));
  ASSERT_OK(client_.Update({{{.table = table,
                              .ids = std::span(ids).last(2),
                              .gradients = {{-1, -1}},
                              .counts = {{2, 8}}}}},
                           2));
  const Samples samples = Must(client_.Sample(table, 50, /*seed=*/1));
  ASSERT_EQ(samples.ids.size(), 50);
  for (size_t i = 0; i < samples.ids.size(); ++i) {
    EXPECT_FLOAT_EQ(samples.probabilities[i] * 13, Counts(table).at(samples.ids[i]));
  }

  EXPECT_EQ(Must(client_.Evict(table, 2)), 1);
  EXPECT_EQ(Must(client_.EvictIds(table, {{ids[2], 5}})), 1);
  std::vector<int64_t> evicted;
  ASSERT_OK(client_.Retrieve(table, {.since_step = 3}, [&](const RowsView& rows) {
    EXPECT_TRUE(rows.ids.empty());
    evicted.insert(evicted.end(), rows.evicted_ids.begin(), rows.evicted_ids.end());
    return absl::OkStatus();
  }));
  EXPECT_THAT(evicted, testing::UnorderedElementsAre(ids[0], ids[2]));
  ASSERT_OK(client_.Load(table, {.ids = {{4}}, .parameters = {{0}}, .counts = {{7}}}));
  EXPECT_EQ(Counts(table), (std::map<int64_t, uint32_t>{{4, 7}, {ids[1], 3}}));
  EXPECT_THAT(client_.Drain({}), FailsWith(StatusCode::kFailedPrecondition, "cluster"));
}

}  // namespace
}  // namespace embank
