// The C++ client's calls in the background: on a real server, and on a scripted one whose
// acknowledgements can be held back and whose restarts lose all that it has not acknowledged.

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "embank/v1/embank.grpc.pb.h"
#include "src/client/pipeline.h"
#include "src/table/in_doubt.h"
#include "tests/support/client_fixture.h"
#include "tests/support/tables.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::Each;
using testing::ElementsAre;

class ClientBackgroundTest : public ClientTest {
 protected:
  static constexpr int kSteps = 30;
  static constexpr int kDim = 4;
  using Rows = std::vector<float>;

  // Under Adagrad, an update that is lost, doubled or out of order changes the bits.
  v1::TableInfo NewTable() {
    return Must(client_.CreateTable(
        Definition(absl::StrCat("optimizer { adagrad {} } initializer { seed: 1 } dim: ", kDim,
                                " name: 't", ++tables_, "'"))));
  }

  // Every other step has one id, and so goes to one shard.
  static std::vector<int64_t> IdsOf(int step) {
    std::mt19937 random(step);
    std::vector<int64_t> ids(step % 2 == 0 ? 20 : 1);
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % 6);
    return ids;
  }

  // Trains with each lookup `ahead` steps early, and returns what they read and then the final
  // rows.
  std::vector<Rows> TrainBlocking(int ahead) {
    const v1::TableInfo table = NewTable();
    std::vector<Rows> rows;
    for (int step = -ahead; step < kSteps; ++step) {
      rows.push_back(Lookup(table, IdsOf(step + ahead)));
      if (step >= 0) EXPECT_OK(client_.Update({{{table, IdsOf(step), rows[step]}}}, step));
    }
    rows.push_back(Lookup(table, {0, 1, 2, 3, 4, 5}));
    return rows;
  }

  // The same with updates in the background, and with lookups too if they are ahead.
  std::vector<Rows> TrainInBackground(const Client& client, int ahead, bool with_kills) {
    const v1::TableInfo table = NewTable();
    std::vector<Rows> rows(kSteps + ahead);
    std::vector<BackgroundCall> lookups;
    for (int step = -ahead; step < kSteps; ++step) {
      const std::vector<int64_t> ids = IdsOf(step + ahead);
      rows[step + ahead].resize(ids.size() * kDim);
      const LookupFeature feature{table, ids, rows[step + ahead]};
      if (ahead == 0) {
        EXPECT_OK(client.Lookup({&feature, 1}));
      } else {
        lookups.push_back(Must(client.LookupAsync({&feature, 1})));
        if (step < 0) continue;
        EXPECT_OK(lookups[step].Wait());
      }
      EXPECT_OK(client.UpdateAsync({{{table, IdsOf(step), rows[step]}}}, step));
      if (with_kills && step % 9 == 8) {
        // Half of the kills come just after the update is applied.
        if (step % 2 == 0) EXPECT_OK(client.Lookup({{{table, {}, {}}}}));
        server_.Stop(SIGKILL);
        server_.Start();
      }
    }
    EXPECT_OK(client.Flush());
    rows.push_back(Lookup(table, {0, 1, 2, 3, 4, 5}));
    return rows;
  }

 private:
  int tables_ = 0;
};

TEST_F(ClientBackgroundTest, GivesTheBitsOfBlockingCallsThroughKills) {
  for (const int ahead : {0, 1}) {
    SCOPED_TRACE(ahead);
    const std::vector<Rows> expected = TrainBlocking(ahead);
    EXPECT_EQ(TrainInBackground(client_, ahead, /*with_kills=*/false), expected);
    EXPECT_EQ(TrainInBackground(client_, ahead, /*with_kills=*/true), expected);
  }
}

TEST_F(ClientBackgroundTest, KeepsTheOrderOfTransactionsAndOfUpdatesToDifferentAddresses) {
  v1::ShardMap map;
  map.add_servers(server_.address());
  // A zero before the port gives the server a second address that needs no resolver.
  map.add_servers(std::string(server_.address()).insert(server_.address().rfind(':') + 1, "0"));
  for (const int owner : {0, 1, 1}) map.add_owners(owner);
  const Client routed = Client::Connect(server_.address(), {.shard_map = map});
  for (const int ahead : {0, 1})
    EXPECT_EQ(TrainInBackground(routed, ahead, /*with_kills=*/true), TrainBlocking(ahead));
}

TEST_F(ClientBackgroundTest, CopiesItsArguments) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  std::vector<float> sums(2);
  server_.Stop(SIGKILL);  // So that no call ends before the arguments have changed.
  {
    v1::TableInfo info = table;
    std::vector<int64_t> ids = {1, 2, 3};
    std::vector<int64_t> offsets = {0, 2, 3};
    std::vector<float> weights = {1, 2, 3};
    std::vector<float> gradients = {-1, -10};
    const BagsView bags{offsets, v1::Bags::SUM, weights};
    for (int i = 0; i < 2; ++i)
      ASSERT_OK(client_.UpdateAsync({{{info, ids, gradients, 0.5, v1::FLOAT32, bags}}}));
    ASSERT_OK(client_.LookupAsync({{{.table = info, .ids = ids, .rows = sums, .bags = bags}}}));
    info.Clear();
    for (auto* values : {&ids, &offsets}) std::ranges::fill(*values, 0);
    for (auto* values : {&weights, &gradients}) std::ranges::fill(*values, 0);
  }
  server_.Start();
  ASSERT_OK(client_.Flush());
  EXPECT_THAT(sums, ElementsAre(5, 90));
}

TEST_F(ClientBackgroundTest, OtherCallsAndTheDestructorWaitForUpdatesOfAnySize) {
  constexpr int kWide = 256;
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", kWide)));
  const auto add = [&](const Client& client, size_t rows) {
    std::vector<int64_t> ids(rows);
    std::iota(ids.begin(), ids.end(), 0);
    return Must(client.UpdateAsync({{{table, ids, std::vector<float>(rows * kWide, -1)}}}));
  };
  add(client_, 1);
  add(client_, 6000);  // Several messages.
  EXPECT_EQ(Must(client_.OpenTable("t")).rows(), 6000);
  add(client_, 1);
  EXPECT_EQ(Counts(table)[0], 3);
  const BackgroundCall before_checkpoint = add(client_, 1);
  ASSERT_OK(client_.CreateCheckpoint("c"));
  EXPECT_TRUE(before_checkpoint.done());
  add(client_, 1);
  ASSERT_OK(client_.Restore("c"));
  const BackgroundCall before_end = add(Client::Connect(server_.address()), 1);
  EXPECT_TRUE(before_end.done());
  EXPECT_THAT(Lookup(table, {0}), Each(5));
}

TEST_F(ClientBackgroundTest, AnErrorThatNobodyHasSeenIsReturnedOnce) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  const auto start = [&](float gradient) {
    return client_.UpdateAsync({{{table, {{7}}, {&gradient, 1}}}});
  };
  const std::function<absl::Status()> reporters[] = {
      [&] { return client_.Flush(); }, [&] { return start(-1).status(); },
      [&] { return client_.Update({{{table, {{7}}, {{-1}}}}}); },
      [&] { return client_.CreateCheckpoint("c").status(); }};
  ASSERT_OK(start(-1));
  for (const auto& report : reporters) {
    ASSERT_OK(start(NAN));
    EXPECT_THAT(Lookup(table, {7}), ElementsAre(1));
    EXPECT_THAT(report(), FailsWith(StatusCode::kInvalidArgument, "failed in the background"));
    EXPECT_OK(client_.Flush());
  }
  EXPECT_THAT(Must(start(NAN)).Wait(), FailsWith(StatusCode::kInvalidArgument, "'t'"));
  EXPECT_THAT(Must(client_.LookupAsync({{{table, {{7}}, {}}}})).Wait(),
              FailsWith(StatusCode::kInvalidArgument, "the rows"));
  EXPECT_OK(Must(start(-1)).Wait());
  EXPECT_THAT(Lookup(table, {7}), ElementsAre(2));
}

TEST_F(ClientBackgroundTest, EachThreadSeesItsOwnUpdates) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int64_t id = 0; id < 4; ++id) {
    threads.emplace_back([&, id] {
      const float gradient = -1;
      const UpdateFeature feature{table, {&id, 1}, {&gradient, 1}};
      for (int count = 1; count <= kSteps; ++count) {
        EXPECT_OK(id == 0 ? client_.Update({&feature, 1})
                          : client_.UpdateAsync({&feature, 1}).status());
        EXPECT_THAT(Lookup(table, {id}), ElementsAre(count));
      }
    });
  }
}

TEST_F(ClientBackgroundTest, ReplicasTakePartInRounds) {
  const v1::TableInfo table = Must(client_.CreateTable(Counter("t", 1)));
  std::vector<Client> replicas;
  for (int index = 0; index < 2; ++index) {
    v1::Replica replica;
    replica.set_index(index);
    replica.set_count(2);
    replica.set_reduction(v1::Replica::MEAN);
    replicas.push_back(Client::Connect(server_.address(), {.replica = replica}));
    for (const int step : {1, 2})
      ASSERT_OK(replicas.back().UpdateAsync({{{table, {{7}}, {{-3}}}}}, step));
  }
  for (const Client& replica : replicas) ASSERT_OK(replica.Flush());
  EXPECT_THAT(Lookup(table, {7}), ElementsAre(6));
}

// Follows v1::Receipt. Its one row has the steps of its updates as decimal digits.
class ReceiptServer final : public v1::Embank::Service {
 public:
  ReceiptServer() {
    int port = 0;
    server_ = grpc::ServerBuilder()
                  .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                  .RegisterService(this)
                  .BuildAndStart();
    address_ = absl::StrCat("127.0.0.1:", port);
  }

  const std::string& address() const { return address_; }

  // Calls without features wait until this is called.
  void Release() {
    const MutexLock lock(&mu_);
    released_ = true;
  }

  void Restart() {
    const MutexLock lock(&mu_);
    journal_.resize(synced_);
    ++starts_;
  }

  void FailNextUpdate(grpc::StatusCode code) {
    const MutexLock lock(&mu_);
    next_error_ = code;
  }

  // The writer of each update in the journal.
  std::vector<uint64_t> writers() {
    const MutexLock lock(&mu_);
    std::vector<uint64_t> numbers;
    numbers.reserve(journal_.size());
    for (const v1::UpdateRequest& update : journal_) numbers.push_back(update.writer().number());
    return numbers;
  }

  grpc::Status OpenWriter(grpc::ServerContext*, const v1::OpenWriterRequest*,
                          v1::Writer* writer) override {
    writer->set_number(++writers_);
    return grpc::Status::OK;
  }

  grpc::Status Lookup(grpc::ServerContext*, const v1::LookupRequest* request,
                      v1::LookupResponse* response) override {
    const MutexLock lock(&mu_);
    if (IsStale(*request)) return {grpc::OUT_OF_RANGE, "restarted"};
    float digits = 0;
    for (const v1::UpdateRequest& update : journal_) digits = 10 * digits + update.step();
    response->add_rows(&digits, sizeof(digits));
    response->add_extras();
    return grpc::Status::OK;
  }

  grpc::Status Update(grpc::ServerContext*, const v1::UpdateRequest* request,
                      v1::UpdateResponse* response) override {
    const MutexLock lock(&mu_);
    if (request->features().empty()) mu_.Await(absl::Condition(&released_));
    if (IsStale(*request)) return {grpc::OUT_OF_RANGE, "restarted"};
    if (next_error_ != grpc::OK) return {std::exchange(next_error_, grpc::OK), "as scripted"};
    const bool is_repeat = std::ranges::any_of(journal_, [&](const v1::UpdateRequest& update) {
      return update.writer().number() == request->writer().number() &&
             update.writer().sequence() >= request->writer().sequence();
    });
    if (!request->features().empty() && !is_repeat) journal_.push_back(*request);
    if (request->answer_early()) {
      response->mutable_receipt()->set_journal(starts_);
      response->mutable_receipt()->set_position(journal_.size());
    } else {
      synced_ = journal_.size();
    }
    return grpc::Status::OK;
  }

 private:
  bool IsStale(const auto& request) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    return request.has_after() && request.after().journal() != starts_;
  }

  std::atomic<uint64_t> writers_ = 0;
  Mutex mu_;
  std::vector<v1::UpdateRequest> journal_ ABSL_GUARDED_BY(mu_);
  size_t synced_ ABSL_GUARDED_BY(mu_) = 0;
  uint64_t starts_ ABSL_GUARDED_BY(mu_) = 1;
  bool released_ ABSL_GUARDED_BY(mu_) = false;
  grpc::StatusCode next_error_ ABSL_GUARDED_BY(mu_) = grpc::OK;
  std::string address_;
  std::unique_ptr<grpc::Server> server_;
};

class ClientReceiptTest : public testing::Test {
 protected:
  ClientReceiptTest() { *table_.mutable_definition() = Counter("t", 1); }
  ~ClientReceiptTest() override { server_.Release(); }

  BackgroundCall Start(int64_t step) {
    return Must(client_.UpdateAsync({{{table_, {{7}}, {{-1}}}}}, step));
  }

  float Steps() {
    float digits = -1;
    EXPECT_OK(client_.Lookup({{{table_, {{7}}, {&digits, 1}}}}));
    return digits;
  }

  // Leaves the steps 1 and 2 applied and not acknowledged.
  std::vector<BackgroundCall> ApplyTwo() {
    std::vector<BackgroundCall> calls = {Start(1), Start(2)};
    EXPECT_EQ(Steps(), 12);
    EXPECT_FALSE(calls[0].done() || calls[1].done());
    return calls;
  }

  ReceiptServer server_;
  v1::TableInfo table_;
  Client client_ = Client::Connect(server_.address(), {.shard_map = v1::ShardMap()});
};

TEST_F(ClientReceiptTest, AnUpdateIsDoneOnlyWhenItIsAcknowledged) {
  const std::vector<BackgroundCall> calls = ApplyTwo();
  server_.Release();
  ASSERT_OK(calls[1].Wait());
  EXPECT_TRUE(calls[0].done());
  server_.Restart();
  EXPECT_EQ(Steps(), 12);
}

TEST_F(ClientReceiptTest, ALookupAfterARestartSeesTheEarlierUpdatesAndNoLaterOne) {
  ApplyTwo();
  server_.Restart();
  float digits = 0;
  const BackgroundCall lookup = Must(client_.LookupAsync({{{table_, {{7}}, {&digits, 1}}}}));
  Start(3);
  ASSERT_OK(lookup.Wait());
  EXPECT_EQ(digits, 12);
  EXPECT_EQ(Steps(), 123);
}

TEST_F(ClientReceiptTest, AnUpdateAfterARestartFollowsTheEarlierOnes) {
  ApplyTwo();
  server_.Restart();
  Start(3);
  EXPECT_EQ(Steps(), 123);
  server_.Restart();
  EXPECT_EQ(Steps(), 123);
  EXPECT_THAT(server_.writers(), ElementsAre(1, 1, 1));
}

TEST_F(ClientReceiptTest, ABlockingUpdateWaitsUntilLostOnesAreSentAgain) {
  ApplyTwo();
  server_.Restart();
  const std::jthread releaser([&] { server_.Release(); });
  ASSERT_OK(client_.Update({{{table_, {{7}}, {{-1}}}}}, 3));
  server_.Restart();
  EXPECT_EQ(Steps(), 123);
}

TEST_F(ClientReceiptTest, AWriterIsNotUsedForNewUpdatesAfterAFailure) {
  ApplyTwo();
  server_.FailNextUpdate(grpc::RESOURCE_EXHAUSTED);
  EXPECT_THAT(Start(9).Wait(), FailsWith(StatusCode::kResourceExhausted, "as scripted"));
  Start(3);
  EXPECT_EQ(Steps(), 123);
  server_.FailNextUpdate(grpc::ABORTED);  // The writer is forgotten.
  Start(4);
  EXPECT_EQ(Steps(), 1234);
  server_.Restart();
  EXPECT_EQ(Steps(), 1234);
  EXPECT_THAT(server_.writers(), ElementsAre(1, 1, 2, 3));
}

TEST_F(ClientReceiptTest, UpdatesThatCannotBeSentAgainAreInDoubt) {
  ApplyTwo();
  server_.Restart();
  server_.FailNextUpdate(grpc::ABORTED);
  server_.Release();
  const absl::Status status = client_.Flush();
  EXPECT_THAT(status, FailsWith(StatusCode::kFailedPrecondition, "2 earlier updates"));
  EXPECT_TRUE(IsInDoubt(status));
  ASSERT_OK(Start(3).Wait());
  EXPECT_THAT(server_.writers(), ElementsAre(2));
}

TEST_F(ClientReceiptTest, UpdatesThatCannotBeConfirmedAreInDoubt) {
  const std::vector<BackgroundCall> calls = ApplyTwo();
  server_.FailNextUpdate(grpc::RESOURCE_EXHAUSTED);
  server_.Release();
  for (const BackgroundCall& call : calls) EXPECT_TRUE(IsInDoubt(call.Wait()));
  EXPECT_OK(client_.Flush());
}

TEST_F(ClientReceiptTest, AnUpdateBeyondTheBoundWaitsForTheFirst) {
  const BackgroundCall first = Start(0);
  for (size_t i = 1; i < Pipeline::kMostUpdates; ++i) Start(0);
  const std::jthread releaser([&] {
    EXPECT_EQ(Steps(), 0);
    EXPECT_EQ(server_.writers().size(), Pipeline::kMostUpdates);
    server_.Release();
  });
  Start(0);
  EXPECT_TRUE(first.done());
}

}  // namespace
}  // namespace embank
