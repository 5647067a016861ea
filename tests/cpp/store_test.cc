// What the model test cannot see: concurrency, space, and the edges of the promises.

#include <atomic>
#include <random>
#include <thread>

#include "embank/stored/shard.pb.h"
#include "src/checkpoint/checkpoints.h"
#include "src/checkpoint/transfers.h"
#include "src/table/limits.h"
#include "src/table/partition.h"
#include "storage/drive/local_file.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tables.h"
#include "tests/support/test_store.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::Each;
using testing::ElementsAre;

// The folder on the drive of the store's only shard.
std::string ShardFolder(TestStore& store) {
  for (const std::string& name : Must(store.drive().List(""))) {
    if (name.size() == 16) return name + "/000001/default-00000-of-00001";
  }
  return "";
}

TEST(StoreTest, ReadersSeeWholeAndCurrentRowsWhileEverythingElseRuns) {
  constexpr int kDim = 32;
  constexpr int kRows = 6000;
  constexpr int kWriters = 3;
  StoreOptions options{.shards = 2};
  options.memory.row_cache_bytes = 512 * kKiB;
  options.policy.journal_floor_bytes = 256 * kKiB;
  TestStore store(options);
  Must(store->CreateTable("", Counter("t", kDim)));

  std::vector<std::atomic<int>> acknowledged(kRows);
  std::atomic<int> running = kWriters;
  const auto batch = [](std::mt19937& random) {
    std::vector<int64_t> ids(200);
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % kRows);
    return ids;
  };
  std::vector<std::jthread> threads;
  threads.reserve(kWriters + 2);
  for (int seed = 0; seed < kWriters; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int i = 0; i < 250; ++i) {
        const std::vector<int64_t> ids = batch(random);
        EXPECT_OK(store.Update(Increment(ids, kDim)));
        for (const int64_t id : ids) ++acknowledged[id];
      }
      --running;
    });
  }
  threads.emplace_back([&] {
    for (std::mt19937 random(99); running > 0;) {
      const std::vector<int64_t> ids = batch(random);
      std::vector<int> floors(ids.size());
      for (size_t i = 0; i < ids.size(); ++i) floors[i] = acknowledged[ids[i]];
      const std::vector<float> rows = Must(store.Lookup("t", ids));
      for (size_t i = 0; i < ids.size(); ++i) {
        ASSERT_GE(rows[i * kDim], floors[i]);
        ASSERT_EQ(rows[i * kDim], rows[i * kDim + kDim - 1]);
      }
    }
  });
  threads.emplace_back([&] {
    while (running > 0) {
      const int64_t before = store.Describe("t").rows();
      const TestStore::Rows rows = store.Retrieve("t");
      ASSERT_GE(rows.size(), before);
      for (const auto& [id, row] : rows) ASSERT_EQ(row.front(), row.back());
    }
  });
  threads.clear();

  EXPECT_GT(store->shards()[0]->report().snapshots, 1);
  EXPECT_GT(store->shards()[0]->report().cache.misses, 0);
  store.Kill();
  ASSERT_OK(store.Open());
  const std::vector<float> rows = Must(store.Lookup("t", Range(kRows)));
  for (int id = 0; id < kRows; ++id) ASSERT_EQ(rows[id * kDim], acknowledged[id]) << id;
}

TEST(StoreTest, InIntervalModeALossOfPowerLeavesEachShardAPrefixOfItsHistory) {
  TestStore store({.shards = 3});
  Must(store->CreateTable("", Counter("t", 1)));
  const std::vector<int64_t> ids = Range(30);
  for (int round = 0; round < 15; ++round) {
    const std::vector<float> before = Must(store.Lookup("t", ids));
    // Update n adds 2^n, so a prefix adds one less than a power of two.
    for (int n = 0; n < 8; ++n) {
      v1::UpdateRequest request;
      AddFeature(request, "t", ids, std::vector(ids.size(), -static_cast<float>(1 << n)));
      ASSERT_OK(store.Update(request));
      for (const auto& shard : store->shards())
        ASSERT_OK(n == 2 ? shard->Sync() : absl::OkStatus());
    }
    store.Kill();
    store.drive().LosePower();
    ASSERT_OK(store.Open());
    const std::vector<float> after = Must(store.Lookup("t", ids));
    std::map<uint32_t, float> added;
    for (const int64_t id : ids) {
      const float gain = added.try_emplace(ShardOf(id, 3), after[id] - before[id]).first->second;
      ASSERT_EQ(after[id] - before[id], gain);
      ASSERT_THAT(gain, testing::AnyOf(7, 15, 31, 63, 127, 255));
    }
  }
}

TEST(StoreTest, LookupsWriteNothing) {
  TestStore store({.shards = 1});
  Must(store->CreateTable("", Definition("name: 't' dim: 4")));
  const std::vector<float> first = Must(store.Lookup("t", {-5, 7}));
  EXPECT_EQ(store.Describe("t").rows(), 0);
  EXPECT_EQ(store->shards()[0]->report().journal.position, 0);
  store.Kill();
  ASSERT_OK(store.Open());
  EXPECT_EQ(Must(store.Lookup("t", {-5, 7})), first);
}

// The cache would otherwise ask it again and again, until it is closed.
TEST(StoreTest, AShardThatHasStoppedServingDoesNotClaimToHaveWrittenBack) {
  TestStore store({.shards = 1});
  Must(store->CreateTable("", Counter("t", 1)));
  ASSERT_OK(store.Update(Increment({1})));
  store->shards()[0]->StopServing(absl::UnavailableError("it is being closed"));
  EXPECT_TRUE(absl::IsOutOfRange(store->shards()[0]->WriteBack()));
  store.Kill();
}

TEST(StoreTest, RetrievesMoreRowsThanOneScanLists) {
  TestStore store({.shards = 3});
  Must(store->CreateTable("", Counter("t", 1)));
  std::vector<int64_t> ids = Range(100'000);
  for (int64_t& id : ids) id = static_cast<int64_t>(MixId(id));
  ASSERT_OK(store.Update(Increment({ids.begin(), ids.begin() + 60'000})));
  ASSERT_OK(store->shards()[0]->WriteBack());
  ASSERT_OK(store->shards()[1]->WriteBack());
  ASSERT_OK(store.Update(Increment({ids.begin() + 50'000, ids.end()})));
  const TestStore::Rows rows = store.Retrieve("t");
  ASSERT_EQ(rows.size(), ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    ASSERT_EQ(rows.at(ids[i])[0], i >= 50'000 && i < 60'000 ? 2 : 1);
  }
}

TEST(StoreTest, AForgottenWriterReachesNoShard) {
  TestStore store({.shards = 2});
  Must(store->CreateTable("", Counter("t", 1)));
  const auto as_new_writer = [&](const std::vector<int64_t>& ids) {
    v1::UpdateRequest request = Increment(ids);
    *request.mutable_writer() = Must(store->OpenWriter());
    request.mutable_writer()->set_sequence(1);
    return request;
  };
  ASSERT_NE(ShardOf(0, 2), ShardOf(1, 2));
  const v1::UpdateRequest old = as_new_writer({0, 1});
  for (size_t i = 0; i <= WriterSet::kCapacity; ++i) ASSERT_OK(store.Update(as_new_writer({1})));
  EXPECT_THAT(store.Update(old), FailsWith(StatusCode::kAborted, "open a new writer"));
  EXPECT_THAT(Must(store.Lookup("t", {0})), ElementsAre(0));

  v1::UpdateRequest foreign = as_new_writer({0});
  foreign.mutable_writer()->set_store(foreign.writer().store() + 1);
  EXPECT_THAT(store.Update(foreign), FailsWith(StatusCode::kAborted, "not issued by this store"));
}

TEST(StoreTest, ADriveThatIsNearlyFullRefusesUpdatesWhole) {
  TestStore store({});
  Must(store->CreateTable("", Counter("t", 1)));
  ASSERT_OK(store.Update(Increment(Range(100))));
  store.drive().SetFreeBytes(kMiB);
  EXPECT_THAT(store.Update(Increment(Range(100))),
              FailsWith(StatusCode::kResourceExhausted, "the disk is full"));
  EXPECT_THAT(Must(store.Lookup("t", Range(100))), Each(1));
  store.drive().SetFreeBytes(kGiB);
  ASSERT_OK(store.Update(Increment(Range(100))));
  EXPECT_THAT(Must(store.Lookup("t", Range(100))), Each(2));
}

TEST(StoreTest, SnapshotsAreIncrementalAndDroppingATableFreesItsSpace) {
  TestStore store({.shards = 1});
  Must(store->CreateTable("", Counter("t", 64)));
  const std::shared_ptr<Shard> shard = store->shards()[0];
  const auto stored_bytes = [&] {
    const std::string folder = ShardFolder(store) + "/files";
    uint64_t bytes = 0;
    for (const std::string& name : Must(store.drive().List(folder))) {
      bytes += store.drive().Get(absl::StrCat(folder, "/", name)).value_or("").size();
    }
    return bytes;
  };
  ASSERT_OK(store.Update(Increment(Range(10'000), 64)));
  ASSERT_OK(shard->Snapshot());
  const uint64_t full = stored_bytes();
  EXPECT_GT(full, 10'000 * 64 * sizeof(float));
  EXPECT_LT(shard->report().journal.bytes, 100);
  ASSERT_OK(store.Update(Increment(Range(100), 64)));
  ASSERT_OK(shard->Snapshot());
  EXPECT_LT(stored_bytes(), full + full / 20);

  ASSERT_OK(store.space()->DropTable(Named("t")));
  ASSERT_OK(shard->Reclaim());
  ASSERT_OK(shard->Snapshot());
  EXPECT_LT(stored_bytes(), full / 20);
  ASSERT_OK(store->DropNamespace("default", 0));
  EXPECT_THAT(Must(store.drive().List("")),
              ElementsAre("catalog", testing::StartsWith("drive-"), kJournalsFolder));
}

TEST(StoreTest, AMissingOrDamagedFileStopsTheOpening) {
  TestStore store({.shards = 1});
  Must(store->CreateTable("", Counter("t", 1)));
  ASSERT_OK(store.Update(Increment(Range(100))));
  ASSERT_OK(store->Shutdown());
  const std::string journal = JournalPath(store->journals().current()->id());
  store.Kill();
  int files = 0;
  for (const std::string& folder : {ShardFolder(store) + "/files", journal}) {
    for (const std::string& name : Must(store.drive().List(folder))) {
      if (name == "synced") continue;  // It holds only a lower bound.
      const std::string path = absl::StrCat(folder, "/", name);
      const std::string contents = Must(store.drive().Get(path));
      std::filesystem::remove_all(store.work_folder());
      ASSERT_OK(store.drive().Remove(path));
      EXPECT_THAT(store.Open(), FailsWith(StatusCode::kDataLoss, "from a backup")) << path;
      if (folder.ends_with("files")) {
        ASSERT_OK(store.drive().Put(path, contents.substr(0, contents.size() / 2)));
        EXPECT_THAT(store.Open(), FailsWith(StatusCode::kDataLoss, name));
      }
      ASSERT_OK(store.drive().Put(path, contents));
      ++files;
    }
  }
  EXPECT_EQ(files, 3);
  ASSERT_OK(store.Open());
  EXPECT_THAT(Must(store.Lookup("t", Range(100))), Each(1));
}

TEST(StoreTest, ADropThatFailedCannotTakeLaterUpdatesAway) {
  TestStore store({.shards = 1});
  Must(store->CreateTable("", Counter("t", 1)));
  // About half of these failures reach the disk all the same.
  for (int done = 1; done <= 10; ++done) {
    store.drive().SetFaults({.writes = 1});
    ASSERT_FALSE(store.space()->DropTable(Named("t")).ok());
    store.drive().SetFaults({});
    ASSERT_OK(store.Update(Increment({1})));
    store.Kill();
    ASSERT_OK(store.Open());
    ASSERT_THAT(Must(store.Lookup("t", {1})), ElementsAre(done));
  }
}

TEST(StoreTest, LateAttemptsAtCheckpointsAndRestoresChangeNothing) {
  TestStore store({.shards = 1});
  Must(store->CreateTable("", Counter("t", 1)));
  Checkpoints checkpoints;
  const auto listen = [](const auto&) { return true; };
  v1::CreateCheckpointRequest create;
  create.set_name("c");
  EXPECT_THAT(checkpoints.Create(*store, create, [](const auto&) { return false; }),
              FailsWith(StatusCode::kCancelled, "left"));
  ASSERT_OK(checkpoints.Create(*store, create, listen));

  v1::RestoreCheckpointRequest restore;
  restore.set_name("c");
  for (const uint64_t token : {1, 2}) {
    restore.set_token(token);
    ASSERT_OK(checkpoints.Restore(*store, restore, listen));
  }
  ASSERT_OK(store.Update(Increment({1})));
  v1::CheckpointRequest named;
  named.set_name("c");
  ASSERT_OK(checkpoints.Delete(*store, named));
  restore.set_token(1);
  ASSERT_OK(checkpoints.Restore(*store, restore, [](const auto& last) {
    EXPECT_EQ(last.generation(), 2);
    return true;
  }));
  EXPECT_THAT(Must(store.Lookup("t", {1})), ElementsAre(1));
}

TEST(StoreTest, ARefusedRestoreOfACopyRemovesWhatWasStaged) {
  TestStore store({});
  v1::StageCheckpointRequest part;
  part.set_token(7);
  part.set_file("rows");
  ASSERT_OK(StageCheckpoint(*store, part));
  v1::RestoreCheckpointRequest restore;
  restore.set_token(7);
  restore.set_copy("no record");
  EXPECT_THAT(Checkpoints().Restore(*store, restore, [](const auto&) { return true; }),
              FailsWith(StatusCode::kInvalidArgument, "copy"));
  EXPECT_THAT(Must(ListLocalFolder(StagingFolder(*store, 7))), testing::IsEmpty());
}

TEST(StoreTest, AFormerOwnerCannotCommitASnapshot) {
  const auto storage = Must(TestMachine().Open());
  FileStore& drive = storage->files();
  const ScratchFolder folder;
  const BlockCache blocks(kMiB);
  Catalog* catalog = &storage->catalog();
  const auto db = Must(LocalDb::Open(folder / "db", blocks));
  const auto first = Must(ShardClaim::Take(*catalog, "key", {}));
  const auto second = Must(ShardClaim::Take(*catalog, "key", {}));
  const auto former = Must(SnapshotStore::Open(first, {drive, "files"}));
  const auto present = Must(SnapshotStore::Open(second, {drive, "files"}));
  EXPECT_EQ(second->epoch(), first->epoch() + 1);
  EXPECT_THAT(former->Commit({}, *db, Must(db->PinFiles())),
              FailsWith(StatusCode::kAborted, "someone else"));
  EXPECT_OK(present->Commit({}, *db, Must(db->PinFiles())));
}

TEST(StoreTest, ANamespaceThatCannotBeOpenedIsNotLeftBehind) {
  TestStore store({});
  ASSERT_OK(Must(CreateLocalFile(store.work_folder()))->Sync());
  EXPECT_THAT(store->CreateTable("a", Counter("t", 1)),
              FailsWith(StatusCode::kUnavailable, "work"));
  ASSERT_OK(RemoveLocal(store.work_folder()));
  store.Kill();
  ASSERT_OK(store.Open());
  EXPECT_TRUE(store->namespaces().empty());
}

TEST(StoreTest, TableNumbersEndBeforeTheirKeysWrapAround) {
  TestStore store({.shards = 1});
  Must(store->CreateTable("", Counter("t", 1)));
  Must(store.space()->Edit([](Namespace::Draft& draft) {
    draft.record.set_last_table_number(kMaxTableNumber - 2);
    return absl::OkStatus();
  }));
  Must(store->CreateTable("", Counter("last", 1)));
  EXPECT_THAT(store->CreateTable("", Counter("more", 1)),
              FailsWith(StatusCode::kResourceExhausted, "table numbers"));
}

TEST(StoreTest, ARepeatedDropSparesANewNamespaceOfTheSameName) {
  TestStore store({.shards = 1});
  Must(store->CreateTable("a", Counter("t", 1)));
  const uint64_t uid = store.space()->uid();
  ASSERT_OK(store->DropNamespace("a", uid));
  Must(store->CreateTable("a", Counter("t", 1)));
  EXPECT_THAT(store->DropNamespace("a", uid), FailsWith(StatusCode::kNotFound, "'a'"));
  EXPECT_EQ(store->namespaces().size(), 1);
}

// Two ids that a shard's index cannot tell apart without looking at their rows.
std::pair<int64_t, int64_t> Twins() {
  std::map<uint64_t, int64_t> by_hash;
  for (int64_t id = 0;; ++id) {
    if (const auto [first, added] = by_hash.emplace(MixId(id) >> 32, id); !added)
      return {first->second, id};
  }
}

TEST(StoreTest, ARowIsNeverTakenForItsTwin) {
  const auto [one, other] = Twins();
  TestStore store(StoreOptions{.shards = 1});
  Must(store->CreateTable("", Counter("t", 1)));
  EXPECT_OK(store.Update(Increment({one})));
  EXPECT_THAT(Must(store.Lookup("t", {other, one})), ElementsAre(0, 1));
  for (int i = 0; i < 2; ++i) EXPECT_OK(store.Update(Increment({other})));
  EXPECT_THAT(Must(store.Lookup("t", {other, one})), ElementsAre(2, 1));

  // With one of them cached, the other is still fetched.
  EXPECT_OK(store->shards().at(0)->Snapshot());
  store.Kill();
  ASSERT_OK(store.Open());
  EXPECT_THAT(Must(store.Lookup("t", {one})), ElementsAre(1));
  EXPECT_OK(store.Update(Increment({other})));
  EXPECT_THAT(Must(store.Lookup("t", {other, one})), ElementsAre(3, 1));
}

}  // namespace
}  // namespace embank
