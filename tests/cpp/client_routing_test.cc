// The C++ client with a map of shards: calls that are split among servers, and servers that fail.

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <random>
#include <thread>

#include "tests/support/client_fixture.h"
#include "tests/support/tables.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::Each;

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

TEST_F(ClientTest, RefusesAnotherStoreAtItsAddressUntilItsOwnIsBack) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  const auto update = [&](const Client& client) {
    return client.Update({{{table, {{7}}, {{-1}}}}});
  };
  ASSERT_OK(update(client_));
  // This one has met the store on the direct lane alone.
  const Client direct = Client::Connect(server_.address(), {.shard_map = v1::ShardMap()});
  float row = 0;
  ASSERT_OK(direct.Lookup({{{table, {{7}}, {&row, 1}}}}));

  server_.Stop(SIGTERM);
  std::filesystem::rename(folder_ / "store", folder_ / "unmounted");
  server_.Start();
  const Client newcomer = Client::Connect(server_.address());
  const v1::TableInfo theirs = Must(newcomer.CreateTable(Counter("t", 1)));
  ASSERT_OK(newcomer.CreateCheckpoint("c"));
  const auto refused = FailsWith(StatusCode::kFailedPrecondition, "has another store");
  for (const Client& client : {client_, direct}) {
    EXPECT_THAT(client.Lookup({{{theirs, {{7}}, {&row, 1}}}}), refused);
    EXPECT_THAT(client.Update({{{theirs, {{7}}, {{-1}}}}}), refused);
    EXPECT_THAT(client.CreateTable(Counter("more", 1)).status(), refused);
    EXPECT_THAT(client.Restore("c", {.into = "more"}).status(), refused);
    EXPECT_THAT(client.DropTable(theirs), refused);
  }
  EXPECT_EQ(Must(newcomer.ListNamespaces()).namespaces_size(), 1);
  EXPECT_EQ(Must(newcomer.ListTables()).tables_size(), 1);
  EXPECT_EQ(Must(newcomer.OpenTable("t")).rows(), 0);

  server_.Stop(SIGKILL);
  std::filesystem::remove_all(folder_ / "store");
  std::filesystem::rename(folder_ / "unmounted", folder_ / "store");
  server_.Start();
  EXPECT_OK(update(client_));
  EXPECT_OK(update(direct));
  EXPECT_THAT(Lookup(table, {7}), Each(3));
}

TEST_F(ClientTest, AvoidsAnAddressThatAnotherStoreHasTaken) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  const ServerProcess other(folder_ / "other");
  const Client client =
      Client::Connect(server_.address(),
                      {.shard_map = MapOf({server_.address(), other.address(), other.address()})});
  ASSERT_OK(client.OpenTable("t"));
  const std::vector<int64_t> ids = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  EXPECT_OK(client.Update({{{table, ids, std::vector<float>(ids.size(), -1)}}}));
  EXPECT_THAT(Lookup(table, ids), Each(1));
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

}  // namespace
}  // namespace embank
