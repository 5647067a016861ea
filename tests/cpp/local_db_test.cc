#include "storage/rocksdb/local_db.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "storage/base/background_pause.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"
#include "storage/drive/file_checksum.h"
#include "storage/drive/folder_drive.h"
#include "storage/drive/local_file.h"
#include "tests/support/rot.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace embank {
namespace {

// Makes RocksDB's open MANIFEST in that folder /dev/full, opened with these flags.
void BreakManifest(const std::string& folder, int flags) {
  const Descriptor full = Must(Descriptor::Open("/dev/full", flags));
  for (const auto& open : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (std::filesystem::read_symlink(open, closed).string().starts_with(folder + "/MANIFEST"))
      dup2(full.get(), std::stoi(open.path().filename()));
  }
}

class LocalDbTest : public testing::Test {
 protected:
  absl::Status Put(absl::string_view key, absl::string_view value) {
    return db_->Write([&](LocalDb::Batch& batch) { return batch.Put(key, value); });
  }

  std::string Get(absl::string_view key) {
    std::string found = "absent";
    EXPECT_OK(db_->Get({{key}}, [&](size_t, absl::string_view v) { found = std::string(v); }));
    return found;
  }

  ScratchFolder folder_;
  BlockCache cache_{1 << 20};
  std::unique_ptr<LocalDb> db_ = Must(LocalDb::Open(folder_ / "db", cache_));
};

TEST_F(LocalDbTest, NoFlippedBitInATableFileAbortsTheReadingOfItsIdentity) {
  ASSERT_OK(Put("key", "value"));
  const LocalDb::TableFiles tables = Must(db_->PinFiles()).tables;
  const auto& [name, table] = *tables.begin();
  const std::string path = absl::StrCat(db_->folder(), "/", name);
  ASSERT_EQ(Must(LocalDb::IdentityOf(path)), table.identity);
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  for (std::streamoff offset = 0; offset < table.bytes; ++offset) {
    const int byte = file.seekg(offset).get();
    for (int bit = 0; bit < 8; ++bit) {
      file.seekp(offset).put(static_cast<char>(byte ^ 1 << bit)).flush();
      EXPECT_EQ(LocalDb::IdentityOf(path).value_or(table.identity), table.identity);
    }
    file.seekp(offset).put(static_cast<char>(byte));
  }
}

TEST_F(LocalDbTest, LaterFilesWinThroughCompactions) {
  for (int i = 0; i < 30; ++i) {
    ASSERT_OK(Put(absl::StrCat("key", i % 3), absl::StrCat(i)));
    ASSERT_EQ(Get(absl::StrCat("key", i % 3)), absl::StrCat(i));
  }
  ASSERT_OK(db_->Write([](LocalDb::Batch& batch) { return batch.EraseRange("key1", "key2"); }));
  ASSERT_OK(db_->Compact());
  EXPECT_EQ(Get("key0") + Get("key1") + Get("key2"), "27absent29");
}

TEST_F(LocalDbTest, APauseHoldsCompactionsUpUntilACallWaitsForThem) {
  BackgroundPause pause;
  pause.Extend(Uptime() + absl::Hours(1));
  const auto db = Must(LocalDb::Open(folder_ / "paused", cache_, {}, &pause));
  const auto write_files = [&] {
    for (int file = 0; file < 6; ++file) {
      EXPECT_OK(db->Write([](LocalDb::Batch& batch) {
        for (int i = 1000; i < 2000; ++i) EXPECT_OK(batch.Put(absl::StrCat(i), "v"));
        return absl::OkStatus();
      }));
    }
    Sleep(absl::Milliseconds(100));  // A compaction would have begun by now.
  };
  write_files();
  EXPECT_EQ(db->tables().size(), 6);
  ASSERT_OK(db->Compact());
  EXPECT_EQ(db->tables().size(), 1);
  write_files();
  EXPECT_EQ(db->tables().size(), 7);
  // That compaction may have the only thread, which another database needs.
  const auto other = Must(LocalDb::Open(folder_ / "other", cache_, {}, &pause));
  for (const char* key : {"a", "b"})
    ASSERT_OK(other->Write([&](LocalDb::Batch& batch) { return batch.Put(key, "v"); }));
  EXPECT_OK(other->Compact());
  write_files();
  db->Close();
}

TEST_F(LocalDbTest, ABatchWithAllKeysReplacesTheFilesOfEveryLevel) {
  ASSERT_OK(Put("erased", "old"));
  ASSERT_OK(db_->Compact());
  ASSERT_OK(db_->Write([](LocalDb::Batch& batch) { return batch.Erase("erased"); }));
  ASSERT_OK(Put("key", "old"));
  {
    const LocalDb::Files pinned = Must(db_->PinFiles());
    ASSERT_OK(db_->Write([](LocalDb::Batch& batch) { return batch.Put("key", "new"); },
                         {.replaces_all = true, .stays_unread = true}));
    for (const auto& [name, table] : pinned.tables)
      EXPECT_OK(LocalDb::VerifyTable(absl::StrCat(db_->folder(), "/", name)));
  }
  db_->Close();
  db_ = Must(LocalDb::Open(folder_ / "db", cache_));
  EXPECT_EQ(Get("erased") + Get("key"), "absentnew");
  const LocalDb::TableFiles tables = db_->tables();
  ASSERT_EQ(tables.size(), 1);
  const auto& [name, table] = *tables.begin();
  EXPECT_OK(
      VerifyOnDisk({absl::StrCat(db_->folder(), "/", name), table.checksum.value_or(0)}, Unpaced));
}

TEST_F(LocalDbTest, ReplacingFilesDoesNotDisturbCompactions) {
  for (int round = 0; round < 28; ++round) {
    for (int more = 0; more < round % 7; ++more) ASSERT_OK(Put("key", "old"));
    std::thread compactor([&] {
      if (round % 2 == 0) EXPECT_OK(db_->Compact());
    });
    EXPECT_OK(
        db_->Write([&](LocalDb::Batch& batch) { return batch.Put("key", absl::StrCat(round)); },
                   {.replaces_all = true}));
    compactor.join();
    ASSERT_EQ(Get("key"), absl::StrCat(round));
  }
  EXPECT_OK(db_->Compact());
  EXPECT_OK(db_->damage());
}

TEST_F(LocalDbTest, VerifyingATableFindsDamageInRowsFiltersAndIndexes) {
  ASSERT_OK(db_->Write([](LocalDb::Batch& batch) {
    for (int i = 10'000; i < 16'000; ++i) EXPECT_OK(batch.Put(absl::StrCat(i), "v"));
    return absl::OkStatus();
  }));
  const auto drive = NewFolderDrive(folder_ / "");
  const std::string name = Must(db_->PinFiles()).tables.begin()->first;
  const std::string whole = Must(drive->Get("db/" + name));
  ASSERT_OK(LocalDb::VerifyTable(folder_ / ("db/" + name)));
  constexpr size_t kFooterBytes = 53;  // Mostly padding, which nothing reads.
  for (size_t at = 0; at < whole.size() - kFooterBytes; at += 101) {
    std::string damaged = whole;
    damaged[at] ^= 1;
    ASSERT_OK(Must(drive->Create("damaged"))->Append({{damaged}}));
    ASSERT_THAT(LocalDb::VerifyTable(folder_ / "damaged"),
                FailsWith(absl::StatusCode::kDataLoss, ""))
        << at << " of " << whole.size();
  }
}

TEST_F(LocalDbTest, EveryFileHasTheChecksumOfItsBytesThroughCompactionsAndOpenings) {
  for (const bool compacted : {false, true}) {
    ASSERT_OK(Put("a", "1"));
    ASSERT_OK(Put("z", "2"));
    if (compacted) ASSERT_OK(db_->Compact());
    db_.reset();
    db_ = Must(LocalDb::Open(folder_ / "db", cache_));
    const LocalDb::TableFiles tables = db_->tables();
    ASSERT_EQ(tables.size(), compacted ? 1 : 2);
    for (const auto& [name, table] : tables)
      EXPECT_EQ(table.checksum, Crc32c(Must(NewFolderDrive(folder_ / "db")->Get(name))));
  }
}

TEST_F(LocalDbTest, APinKeepsItsOwnFilesAndNoLaterOnes) {
  ASSERT_OK(Put("a", "1"));
  ASSERT_OK(Put("a", "2"));
  std::optional<LocalDb::Files> pinned = Must(db_->PinFiles());
  ASSERT_OK(Put("a", "3"));
  ASSERT_OK(db_->Compact());
  for (const auto& [name, file] : pinned->tables)
    EXPECT_OK(LocalDb::VerifyTable(folder_ / ("db/" + name)));
  EXPECT_EQ(FilesBelow(folder_ / "db", ".sst").size(), pinned->tables.size() + 1);
  pinned.reset();
  EXPECT_EQ(FilesBelow(folder_ / "db", ".sst").size(), 1);
}

TEST_F(LocalDbTest, NoDamageToItsManifestIsListedOrOpensAnEarlierState) {
  ASSERT_OK(Put("a", "1"));
  ASSERT_OK(Put("b", "2"));
  LocalDb::Files sound;
  const auto list = [&] {
    ASSIGN_OR_RETURN(sound, db_->PinFiles());
    sound.pin = nullptr;
    return absl::OkStatus();
  };
  ASSERT_OK(list());
  const auto& [name, manifest] = *sound.metadata.rbegin();
  for (size_t at = 0; at < manifest.size(); ++at) {
    std::string damaged = manifest;
    damaged[at] ^= static_cast<char>(1 << at % 8);
    ASSERT_FALSE(LocalDb::IsIntactMetadata(name, damaged)) << at;
  }
  const std::string path = folder_ / ("db/" + name);
  std::filesystem::resize_file(path, manifest.size() - 1);
  EXPECT_THAT(list(), FailsWith(absl::StatusCode::kUnavailable, name));
  EXPECT_THAT(db_->damage(), FailsWith(absl::StatusCode::kDataLoss, name));
  db_.reset();
  std::filesystem::resize_file(path, manifest.size() - 1);
  EXPECT_THAT(LocalDb::Open(folder_ / "db", cache_, {sound.tables.rbegin()->first}),
              FailsWith(absl::StatusCode::kDataLoss, "has lost its file"));
}

// A compaction starts a new file every 64 MiB.
TEST_F(LocalDbTest, AScanReportsDamageToTheFirstBlockOfALaterFile) {
  const std::string value(kMiB, 'v');
  ASSERT_OK(db_->Write([&](LocalDb::Batch& batch) {
    for (int i = 100; i < 170; ++i) EXPECT_OK(batch.Put(absl::StrCat(i), value));
    return absl::OkStatus();
  }));
  ASSERT_OK(Put("100", value));
  ASSERT_OK(db_->Compact());
  ASSERT_EQ(db_->tables().size(), 2);
  FlipBit(folder_ / ("db/" + db_->tables().rbegin()->first), 100);
  EXPECT_THAT(db_->Scan("1", "2", 1000, [](auto, auto) { return absl::OkStatus(); }),
              FailsWith(absl::StatusCode::kUnavailable, "working copy is damaged"));
}

TEST_F(LocalDbTest, ACompactionThatMeetsDamageReportsItAndWritesGoOn) {
  ASSERT_OK(Put("key", std::string(1000, 'v')));
  FlipBit(FilesBelow(folder_ / "db", ".sst").at(0), 100);
  EXPECT_THAT(db_->Compact(), FailsWith(absl::StatusCode::kUnavailable, "checksum mismatch"));
  EXPECT_FALSE(db_->damage().ok());
  for (int i = 0; i < 20; ++i) {
    ASSERT_OK(Put("other", absl::StrCat(i)));
    db_->AwaitCompaction();
  }
  EXPECT_EQ(Get("other"), "19");
}

TEST_F(LocalDbTest, AFileThatIsCutShortWhileItIsOpenIsDamaged) {
  ASSERT_OK(db_->Write([](LocalDb::Batch& batch) {
    for (int i = 10'000; i < 20'000; ++i) EXPECT_OK(batch.Put(absl::StrCat(i), "value"));
    return absl::OkStatus();
  }));
  ASSERT_OK(Put("15000", "later"));
  ASSERT_EQ(Get("19999"), "value");
  std::filesystem::resize_file(FilesBelow(folder_ / "db", ".sst").at(0), 10'000);
  EXPECT_THAT(db_->Compact(), FailsWith(absl::StatusCode::kUnavailable, "was cut short"));
}

TEST_F(LocalDbTest, ReadsGoOnAndWritesResumeAfterItsManifestCouldNotBeWritten) {
  // RocksDB treats a full disk differently from other errors.
  for (const int flags : {O_RDONLY, O_WRONLY}) {
    const std::string key = absl::StrCat("key", flags);
    ASSERT_OK(Put(key, "kept"));
    BreakManifest(std::filesystem::canonical(db_->folder()), flags);
    EXPECT_FALSE(Put("other", "refused").ok());
    EXPECT_EQ(Get(key), "kept");
    ASSERT_OK(Put("other", key));
    EXPECT_EQ(Get(key), "kept");
    EXPECT_EQ(Get("other"), key);
  }
}

}  // namespace
}  // namespace embank
