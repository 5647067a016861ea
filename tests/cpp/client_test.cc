// The C++ client against a real server process.

#include "src/client/client.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <numeric>
#include <random>
#include <thread>

#include "src/server/memory_gate.h"
#include "src/table/partition.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/server_process.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tables.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::Each;
using testing::ElementsAre;

// Ids below `distinct`, with gradients that are multiples of 1/8, so that sums are exact.
struct Batch {
  Batch(size_t count, int distinct, size_t dim) : ids(count), gradients(count * dim) {
    std::mt19937 random(count);
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % distinct);
    for (float& value : gradients) value = static_cast<float>(random() % 17) / 8 - 1;
  }

  std::vector<int64_t> ids;
  std::vector<float> gradients;
};

// Bags of `size` ids, and one that is empty.
std::vector<int64_t> OffsetsOf(const Batch& batch, int64_t size) {
  std::vector<int64_t> offsets = {0};
  for (int64_t end = 0; end <= std::ssize(batch.ids); end += size) offsets.push_back(end);
  return offsets;
}

// A loopback port that takes connections and never answers.
class SilentPort {
 public:
  SilentPort() {
    sockaddr_in where{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(where);
    auto* generic = reinterpret_cast<sockaddr*>(&where);
    EXPECT_TRUE(bind(fd_, generic, size) == 0 && listen(fd_, 8) == 0 &&
                getsockname(fd_, generic, &size) == 0);
    address = "127.0.0.1:" + std::to_string(ntohs(where.sin_port));
  }
  SilentPort(const SilentPort&) = delete;
  SilentPort& operator=(const SilentPort&) = delete;
  ~SilentPort() { close(fd_); }

  std::string address;

 private:
  const int fd_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

// Shard i is at servers[i].
v1::ShardMap MapOf(const std::vector<std::string>& servers) {
  v1::ShardMap map;
  for (const std::string& server : servers) {
    map.add_owners(map.servers_size());
    map.add_servers(server);
  }
  return map;
}

class ClientTest : public testing::Test {
 protected:
  // Under the sanitizers, this is also where the server's leaks would show.
  ~ClientTest() override {
    client_ = Client::Connect(server_.address());  // The server would wait for an open channel.
    EXPECT_EQ(server_.Stop(SIGTERM), 0);
  }

  std::vector<float> Lookup(const v1::TableInfo& table, const std::vector<int64_t>& ids) {
    std::vector<float> rows(ids.size() * table.definition().dim());
    EXPECT_OK(client_.Lookup({{{table, ids, rows}}}));
    return rows;
  }

  std::map<int64_t, uint32_t> Counts(const v1::TableInfo& table) {
    std::map<int64_t, uint32_t> counts;
    EXPECT_OK(client_.Retrieve(table, {.with_counts = true}, [&](const RowsView& rows) {
      for (size_t i = 0; i < rows.ids.size(); ++i) counts[rows.ids[i]] = rows.counts[i];
      return absl::OkStatus();
    }));
    return counts;
  }

  ScratchFolder folder_;
  ServerProcess server_{folder_ / "store", {"--shards=3"}};
  Client client_ = Client::Connect(server_.address());
};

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

TEST_F(ClientTest, GivesUpAtItsTimeoutAndSaysWhatMayHaveHappened) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  const Client hasty = Client::Connect(server_.address(), {.timeout = absl::Seconds(2)});
  ASSERT_OK(hasty.Update({{{table, {{1}}, {{1}}}}}));
  server_.Stop(SIGKILL);
  EXPECT_THAT(hasty.Update({{{table, {{1}}, {{1}}}}}),
              FailsWith(StatusCode::kUnavailable, "may have reached some shards"));
  server_.Start();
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

TEST_F(ClientTest, AsksOnlyTheOwnersOfItsIds) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  const ServerProcess empty(folder_ / "empty");
  const Client client = Client::Connect(
      server_.address(),
      {.shard_map = MapOf({server_.address(), empty.address(), server_.address()})});
  for (int64_t id = 0; id < 12; ++id) {
    const StatusCode expected = ShardOf(id, 3) == 1 ? StatusCode::kNotFound : StatusCode::kOk;
    float row = 0;
    EXPECT_EQ(client.Update({{{table, {&id, 1}, {{-1}}}}}).code(), expected);
    EXPECT_EQ(client.Lookup({{{table, {&id, 1}, {&row, 1}}}}).code(), expected);
  }
  const Batch batch(30, 30, 1);
  EXPECT_THAT(client.Update({{{table, batch.ids, batch.gradients}}}),
              FailsWith(StatusCode::kNotFound, "may have reached some shards"));
}

TEST_F(ClientTest, GoesOnWhenServersAreDeadOrHang) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  ServerProcess dead(folder_ / "dead");
  dead.Stop(SIGKILL);
  const SilentPort hung;
  const std::vector<int64_t> ids = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  const std::vector<float> gradients(ids.size(), -1);
  const std::vector<std::string> servers = {dead.address(), hung.address, server_.address()};
  // One is given all the addresses, and the other has only its map to find a live server by.
  for (const Client& client : {Client::Connect(servers[0] + "," + servers[1] + ", " + servers[2]),
                               Client::Connect(dead.address(), {.shard_map = MapOf(servers)})}) {
    EXPECT_OK(client.Update({{{table, ids, gradients}}}));
    EXPECT_OK(client.OpenTable("t"));
  }
  EXPECT_THAT(Lookup(table, ids), Each(2));
}

// Each test runs without a map, and with one that has the server under three addresses.
class RoutedClientTest : public ClientTest, public testing::WithParamInterface<bool> {
 protected:
  Client Connect(ClientOptions options = {}) const {
    const std::string& address = server_.address();
    if (GetParam()) options.shard_map = MapOf({address, "ipv4:" + address, "dns:///" + address});
    return Client::Connect(address, std::move(options));
  }

  Client ConnectReplica(int index, absl::Duration timeout = absl::Seconds(60)) const {
    v1::Replica replica;
    replica.set_index(index);
    replica.set_count(2);
    replica.set_reduction(v1::Replica::MEAN);
    return Connect({.timeout = timeout, .replica = replica});
  }

  Client routed_ = Connect();
};

INSTANTIATE_TEST_SUITE_P(Map, RoutedClientTest, testing::Bool());

TEST_P(RoutedClientTest, UpdatesOfAnySizeCountEachOccurrence) {
  constexpr size_t kDim = 256;
  for (const size_t size : {300, 15'000}) {
    v1::TableDefinition definition = Counter("t" + std::to_string(size), kDim);
    definition.set_admit_after(2);
    definition.mutable_optimizer()->set_learning_rate_tag(1);
    const v1::TableInfo table = Must(client_.CreateTable(definition));
    Batch batch(size, static_cast<int>(size), kDim);
    const auto update = [&] {
      return routed_.Update({{{table, batch.ids, batch.gradients}}}, 1, {{8, 2}});
    };
    const float last = std::exchange(batch.gradients.back(), INFINITY);
    EXPECT_THAT(update(), FailsWith(StatusCode::kInvalidArgument, "column 255"));
    EXPECT_EQ(Must(client_.OpenTable(definition.name())).candidates(), 0);
    batch.gradients.back() = last;
    ASSERT_OK(update());

    std::map<int64_t, uint32_t> counts;
    std::map<int64_t, float> sums;
    for (size_t i = 0; i < size; ++i) {
      ++counts[batch.ids[i]];
      sums[batch.ids[i]] -= 2 * batch.gradients[i * kDim];
    }
    std::erase_if(counts, [](const auto& entry) { return entry.second < 2; });
    EXPECT_TRUE(Counts(table) == counts);
    std::vector<float> rows(size * kDim);
    const auto found = std::make_unique<std::array<bool, 15'000>>();
    ASSERT_OK(routed_.Prefetch({{{table, batch.ids}}}));
    ASSERT_OK(routed_.Lookup({{{table, batch.ids, rows, {{99}}, std::span(*found).first(size)}}}));
    for (size_t i = 0; i < size; ++i) {
      ASSERT_EQ((*found)[i], counts.contains(batch.ids[i]));
      ASSERT_EQ(rows[i * kDim], (*found)[i] ? sums[batch.ids[i]] : 99);
    }
  }
}

TEST_P(RoutedClientTest, BagsOfAnyNumberEqualTheirIds) {
  constexpr size_t kDim = 512;
  constexpr int64_t kBag = 4;
  constexpr int64_t kPadding = 3;
  for (const size_t size : {40, 12'000}) {
    const std::string name = std::to_string(size);
    const v1::TableInfo pooled = Must(client_.CreateTable(Counter("pooled" + name, kDim)));
    const v1::TableInfo plain = Must(client_.CreateTable(Counter("plain" + name, kDim)));
    const Batch batch(size, static_cast<int>(size / 4), kDim);
    const std::vector<int64_t> offsets = OffsetsOf(batch, kBag);
    std::vector<float> weights(size);
    for (size_t i = 0; i < size; ++i) weights[i] = static_cast<float>(i % 3);
    const BagsView bags{offsets, v1::Bags::SUM, weights, kPadding};
    const auto gradients = std::span(batch.gradients).first((offsets.size() - 1) * kDim);
    ASSERT_OK(routed_.Update(
        {{{.table = pooled, .ids = batch.ids, .gradients = gradients, .bags = bags}}}));

    // Where the value of an id and a column is among those of the bags, and what it weighs.
    const auto place = [&](size_t i) { return (i / kDim / kBag + 1) * kDim + i % kDim; };
    const auto weight = [&](size_t i) {
      return batch.ids[i / kDim] == kPadding ? 0 : weights[i / kDim];
    };
    std::vector<float> spread(size * kDim);
    for (size_t i = 0; i < spread.size(); ++i) spread[i] = weight(i) * gradients[place(i)];
    ASSERT_OK(client_.Update({{{plain, batch.ids, spread}}}));
    const std::vector<float> rows = Lookup(plain, batch.ids);
    EXPECT_TRUE(Lookup(pooled, batch.ids) == rows);
    std::map<int64_t, uint32_t> counts = Counts(plain);
    counts.erase(kPadding);
    EXPECT_TRUE(Counts(pooled) == counts);

    std::vector<float> expected(gradients.size());
    for (size_t i = 0; i < rows.size(); ++i) expected[place(i)] += weight(i) * rows[i];
    std::vector<float> sums(expected.size(), NAN);
    ASSERT_OK(routed_.Lookup({{{.table = pooled, .ids = batch.ids, .rows = sums, .bags = bags}}}));
    EXPECT_TRUE(sums == expected);
  }
}

TEST_P(RoutedClientTest, BagsAreRoundedOnceAndCheckedFirst) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  const std::vector<int64_t> ids = {0, 1, 2, 3, 4, 5, 6, 7};
  ASSERT_OK(client_.Load(table, {ids, {{2048, 1, 1, 1, 1, 1, 1, 3}}}));
  float mean = 0;
  const auto look_up = [&](const BagsView& bags) {
    return routed_.Lookup({{{table, ids, {&mean, 1}, {}, {}, v1::BFLOAT16, bags}}});
  };
  ASSERT_OK(look_up({{{0, 8}}, v1::Bags::MEAN}));
  EXPECT_EQ(mean, 258);  // The nearest bfloat16 to 257.125.
  EXPECT_THAT(look_up({{{0, 9}}, v1::Bags::SUM}),
              FailsWith(StatusCode::kInvalidArgument, "offsets"));
  EXPECT_THAT(look_up({{{0, 8}}, v1::Bags::SUM, {{1}}}),
              FailsWith(StatusCode::kInvalidArgument, "1 weights for 8 ids"));
  EXPECT_THAT(look_up({{{0, 8}}}), FailsWith(StatusCode::kInvalidArgument, "combiner"));
}

TEST_P(RoutedClientTest, ReplicasTakeEachStepTogether) {
  constexpr size_t kDim = 256;
  const v1::TableInfo joint = Must(client_.CreateTable(Counter("joint", kDim)));
  const v1::TableInfo alone = Must(client_.CreateTable(Counter("alone", kDim)));
  const Batch large(9000, 5000, kDim);
  const Batch small(1, 5000, kDim);
  EXPECT_THAT(
      ConnectReplica(0, absl::Seconds(1)).Update({{{joint, small.ids, small.gradients}}}, 1),
      FailsWith(StatusCode::kFailedPrecondition, "replica 1"));
  {
    const std::jthread other([&, client = ConnectReplica(1)] {
      EXPECT_OK(client.Update({{{joint, small.ids, small.gradients}}}, 1));
      EXPECT_OK(client.Update({}, 2));
    });
    const Client client = ConnectReplica(0);
    EXPECT_OK(client.Update({{{joint, large.ids, large.gradients}}}, 1));
    EXPECT_OK(client.Update({{{joint, small.ids, small.gradients}}}, 2));
  }
  for (const Batch* batch : {&large, &small, &small}) {
    ASSERT_OK(client_.Update({{{alone, batch->ids, batch->gradients, 0.5F}}}));
  }
  EXPECT_TRUE(Counts(joint) == Counts(alone));
  EXPECT_TRUE(Lookup(joint, large.ids) == Lookup(alone, large.ids));
}

TEST(MemoryGateTest, AdmitsWhatFitsAndRunsAnOversizedCallAlone) {
  MemoryGate gate(100);
  auto first = Must(gate.Reserve(60, absl::InfiniteFuture()));
  EXPECT_THAT(gate.Reserve(41, absl::InfinitePast()),
              FailsWith(StatusCode::kUnavailable, "memory"));
  EXPECT_OK(gate.Reserve(40, absl::InfinitePast()));
  std::jthread oversized([&] {
    const auto all = Must(gate.Reserve(1000, absl::InfiniteFuture()));
    EXPECT_EQ(gate.used_bytes(), 100);
  });
  first.Release();
  oversized.join();
  EXPECT_EQ(gate.used_bytes(), 0);
}

}  // namespace
}  // namespace embank
