#include "storage/rocksdb/local_db.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "storage/drive/folder_drive.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace {
std::atomic<int> manifest_sync_error = 0;
}  // namespace

// Stands in for the C library's throughout this program, so that RocksDB's own files can fail.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int fdatasync(int fd) {
  if (const int error = manifest_sync_error; error != 0) {
    const std::string path = std::filesystem::read_symlink(absl::StrCat("/proc/self/fd/", fd));
    if (absl::StrContains(path, "MANIFEST")) {
      errno = error;
      return -1;
    }
  }
  return static_cast<int>(syscall(SYS_fdatasync, fd));
}

namespace embank {
namespace {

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

TEST_F(LocalDbTest, LaterFilesWinThroughCompactions) {
  for (int i = 0; i < 30; ++i) {
    ASSERT_OK(Put(absl::StrCat("key", i % 3), absl::StrCat(i)));
    ASSERT_EQ(Get(absl::StrCat("key", i % 3)), absl::StrCat(i));
  }
  ASSERT_OK(db_->Write([](LocalDb::Batch& batch) { return batch.EraseRange("key1", "key2"); }));
  ASSERT_OK(db_->Compact());
  EXPECT_EQ(Get("key0") + Get("key1") + Get("key2"), "27absent29");
}

TEST_F(LocalDbTest, VerifyingATableFindsDamageInRowsFiltersAndIndexes) {
  ASSERT_OK(db_->Write([](LocalDb::Batch& batch) {
    for (int i = 10'000; i < 16'000; ++i) EXPECT_OK(batch.Put(absl::StrCat(i), "v"));
    return absl::OkStatus();
  }));
  const auto drive = NewFolderDrive(folder_ / "");
  std::string whole;
  ASSERT_OK(db_->WithFiles([&](const LocalDb::Files& files) {
    whole = Must(drive->Get("db/" + files.tables.begin()->first));
    return LocalDb::VerifyTable(folder_ / ("db/" + files.tables.begin()->first));
  }));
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

TEST_F(LocalDbTest, ReadsGoOnAndWritesResumeAfterItsManifestFailedToSync) {
  for (const int error : {EIO, ENOSPC}) {
    const std::string key = absl::StrCat("key", error);
    ASSERT_OK(Put(key, "kept"));
    manifest_sync_error = error;
    const absl::Status refused = Put("other", "refused");
    manifest_sync_error = 0;
    EXPECT_FALSE(refused.ok());
    EXPECT_EQ(Get(key), "kept");
    ASSERT_OK(Put("other", key));
    EXPECT_EQ(Get(key), "kept");
    EXPECT_EQ(Get("other"), key);
  }
}

}  // namespace
}  // namespace embank
