// Damage to a store's working copy and to its stored files, on one drive and on 4+2.

#include <filesystem>
#include <fstream>

#include "src/checkpoint/checkpoints.h"
#include "storage/base/checksum.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"
#include "tests/support/rot.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tables.h"
#include "tests/support/test_store.h"

namespace embank {
namespace {

class DamageTest : public testing::TestWithParam<ErasureLayout> {
 protected:
  static constexpr int64_t kRows = 2000;

  // Leaves one table file that a snapshot has stored, and a later one that none has.
  DamageTest() {
    Must(store_->CreateTable("", Counter("t", 1)));
    AddIdleTable(store_, kRows);
    Train();
    EXPECT_OK(shard()->Snapshot());
    Train();
    EXPECT_OK(shard()->WriteBack());
  }

  std::shared_ptr<Shard> shard() { return store_->shards().at(0); }
  std::vector<std::string> TableFiles() { return FilesBelow(store_.work_folder(), ".sst"); }

  void Train() {
    ASSERT_OK(store_.Retrying([&] { return store_.Update(Increment(Range(kRows))); }));
    ++updates_;
  }

  void ExpectAllRows() {
    TestStore::Rows rows;
    ASSERT_OK(store_.Retrying([&] {
      ASSIGN_OR_RETURN(rows, store_.TryRetrieve("t"));
      return absl::OkStatus();
    }));
    EXPECT_EQ(rows.size(), kRows);
    EXPECT_THAT(rows, testing::Each(testing::Pair(testing::_, testing::ElementsAre(updates_))));
  }

  void RestartFromTheDrives() {
    store_.Kill();
    ASSERT_OK(RemoveLocal(store_.work_folder()));
    ASSERT_OK(store_.Open());
  }

  absl::Status Checkpoint(const std::string& name) {
    v1::CreateCheckpointRequest request;
    request.set_name(name);
    return checkpoints_.Create(*store_, request, [](const auto&) { return true; });
  }

  std::vector<DamagedFile> Damage() {
    return store_->healer().DamagedFiles(/*may_ask_catalog=*/true);
  }

  TestStore store_{{.shards = 1}, 1, GetParam()};
  Checkpoints checkpoints_;
  int updates_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Layouts, DamageTest,
                         testing::Values(ErasureLayout{1, 0}, ErasureLayout{4, 2}));

TEST_P(DamageTest, NoDamageToAFilesPropertiesAbortsASnapshotOrAStart) {
  const auto set_top_bit = [](const std::string& path, int from_end) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(-from_end, std::ios::end).get();
    file.seekp(-from_end, std::ios::end).put(static_cast<char>(byte | 0x80));
  };
  // Among these is the last byte of the properties, whose top bit announces a hash index.
  for (int from_end = 120; from_end < 190; ++from_end) {
    Train();
    ASSERT_OK(shard()->WriteBack());
    set_top_bit(TableFiles().back(), from_end);
    ASSERT_OK(store_.Retrying([&] { return shard()->Snapshot(); }));
    store_.Kill();
    set_top_bit(TableFiles().back(), from_end);
    ASSERT_OK(store_.Open());
  }
  ExpectAllRows();
}

TEST_P(DamageTest, ASnapshotStoresNoDamagedByteAndKeepsTheJournal) {
  // Rows, the filter, the properties, and padding that RocksDB never reads.
  for (const uint64_t from_end : {20'000, 3000, 500, 20}) {
    const std::string file = TableFiles().back();
    const std::shared_ptr<Shard> damaged = shard();
    const uint64_t stored = damaged->report().snapshot_position;
    FlipBit(file, std::filesystem::file_size(file) - from_end);
    EXPECT_THAT(damaged->Snapshot(), FailsWith(absl::StatusCode::kUnavailable, "is damaged"));
    EXPECT_EQ(damaged->report().snapshot_position, stored);
    ASSERT_OK(store_->RebuildWorkingCopies());
    ExpectAllRows();
    // The table starts afresh, so that no compaction takes the next file away.
    ASSERT_OK(store_.space()->DropTable(Named("t")));
    ASSERT_OK(shard()->Reclaim());
    Must(store_->CreateTable("", Counter("t", 1)));
    updates_ = 0;
    Train();
    ASSERT_OK(shard()->WriteBack());
  }
  EXPECT_EQ(store_->rebuilt_working_copies(), 4);
}

TEST_P(DamageTest, RocksDbsOwnManifestIsVerifiedToo) {
  FlipBit(FilesBelow(store_.work_folder(), "MANIFEST").back(), 50);
  ASSERT_OK(store_.Retrying([&] { return Checkpoint("c"); }));
  EXPECT_EQ(store_->rebuilt_working_copies(), 1);
  RestartFromTheDrives();
  ExpectAllRows();
}

TEST_P(DamageTest, AnOpeningWhoseReplayMeetsDamageFetchesTheFileAgain) {
  const std::string stored = TableFiles().front();
  store_.Kill();
  FlipBit(stored, 100);
  ASSERT_OK(store_.Open());
  EXPECT_EQ(store_->rebuilt_working_copies(), 1);
  ExpectAllRows();
}

TEST_P(DamageTest, AHealingFindsDamageThatNoReadHasMet) {
  FlipBit(TableFiles().front(), 100);
  ASSERT_OK(store_.Heal());
  EXPECT_EQ(store_->rebuilt_working_copies(), 1);
  EXPECT_EQ(shard()->condition(), Shard::Condition::kSound);
  ExpectAllRows();
}

TEST_P(DamageTest, AFileThatTheDrivesHaveLostComesBackFromASoundWorkingCopy) {
  for (int index = 0; index <= GetParam().m; ++index) {
    for (const auto& [path, bytes] : store_.drive(index).contents()) {
      if (path.ends_with(".sst")) store_.drive(index).Flip(path, 200);
    }
  }
  ASSERT_OK(store_.Heal());
  EXPECT_THAT(Damage(), testing::IsEmpty());
  RestartFromTheDrives();
  ExpectAllRows();
}

// Format 1 could store a file that was damaged already, under checksums that fit.
TEST_P(DamageTest, AHealingFindsFilesThatWereStoredDamagedAndNoCheckpointTakesThem) {
  ASSERT_OK(Checkpoint("c"));
  const Shard::StoredFiles holdings = shard()->stored_files();
  const SnapshotFolder folder(store_->storage().files(), ParentOf(holdings.folder));
  stored::SnapshotManifest manifest = *holdings.newest;
  SnapshotFile& file =
      *std::ranges::max_element(*manifest.mutable_files(), {}, &SnapshotFile::local_name);
  std::string bytes = Must(store_->storage().files().Get(folder.PathOf(file.stored_name())));
  // Adding its polynomial leaves a CRC as it is.
  for (size_t at = 100; const char term : {'\xf1', '\x76', '\xec', '\x05', '\x01'})
    bytes[at++] ^= term;
  ASSERT_EQ(Crc32c(bytes), file.checksum());
  file.clear_verified();
  ASSERT_OK(store_->storage().files().Put(folder.PathOf(file.stored_name()), bytes));
  ASSERT_OK(folder.Write(holdings.newest_name, manifest));
  ASSERT_NO_FATAL_FAILURE(RestartFromTheDrives());

  EXPECT_THAT(store_.Heal(), FailsWith(absl::StatusCode::kDataLoss, file.stored_name()));
  ASSERT_EQ(Damage().size(), 1);
  EXPECT_THAT(Damage()[0].tables, testing::ElementsAre("t", "idle"));
  EXPECT_THAT(Damage()[0].checkpoints, testing::ElementsAre("c"));
  EXPECT_THAT(Checkpoint("d"), FailsWith(absl::StatusCode::kDataLoss, file.stored_name()));
  EXPECT_THAT(store_.Lookup("t", {0}),
              FailsWith(absl::StatusCode::kDataLoss, "restore a checkpoint"));
  EXPECT_THAT(Must(store_.Lookup("t", {kRows - 1})), testing::ElementsAre(updates_));
}

}  // namespace
}  // namespace embank
