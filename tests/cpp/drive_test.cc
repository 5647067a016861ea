// One suite for every kind of Drive, and for the envelopes that stand on it.

#include "storage/drive/drive.h"

#include "storage/base/checksum.h"
#include "storage/base/envelope.h"
#include "storage/drive/folder_drive.h"
#include "storage/drive/local_file.h"
#include "storage/s3/s3_drive.h"
#include "tests/support/s3_bucket.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_machine.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;

class DriveTest : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Drive> NewDrive() const {
    if (GetParam() == "folder") return NewFolderDrive(folder_ / "drive");
    if (GetParam() == "s3") return Must(NewS3Drive(NewTestPrefix()));
    return std::make_unique<FaultyDrive>();
  }

  ScratchFolder folder_{ScratchFolder::kOnDisk};
  std::shared_ptr<Drive> drive_ = NewDrive();
};

std::vector<std::string> Kinds() {
  if (HasTestBucket()) return {"s3"};
  return {"folder", "memory"};
}

// What takes whole files only: every Drive, and 4+2 drives together.
class FileStoreTest : public DriveTest {
 protected:
  const std::unique_ptr<DriveSet> drives_ = TestMachine({4, 2}).BareDrives();
  ErasureSet pieces_{*drives_};
  FileStore& files_ = GetParam() == "erasure" ? static_cast<FileStore&>(pieces_) : *drive_;
};

std::vector<std::string> FileStoreKinds() {
  std::vector<std::string> kinds = Kinds();
  if (!HasTestBucket()) kinds.emplace_back("erasure");
  return kinds;
}

INSTANTIATE_TEST_SUITE_P(Kinds, FileStoreTest, testing::ValuesIn(FileStoreKinds()),
                         [](const auto& kind) { return kind.param; });
INSTANTIATE_TEST_SUITE_P(Kinds, DriveTest, testing::ValuesIn(Kinds()),
                         [](const auto& kind) { return kind.param; });

TEST_P(DriveTest, AppendsAnyNumberOfPartsAndReadsRanges) {
  const auto writer = Must(drive_->Create("a/b/file"));
  ASSERT_OK(writer->Append(std::vector<absl::string_view>(3000, "xy")));
  ASSERT_OK(writer->Append({{"", "end"}}));
  ASSERT_OK(writer->Sync());
  const auto reader = Must(drive_->Open("a/b/file"));
  EXPECT_EQ(reader->size(), 6003);
  std::string bytes(4, '\0');
  ASSERT_OK(reader->Read(5999, bytes));
  EXPECT_EQ(bytes, "yend");
  EXPECT_THAT(reader->Read(6000, bytes), FailsWith(StatusCode::kOutOfRange, ""));
}

TEST_P(DriveTest, ADraftReplacesAFileOnlyAtItsSync) {
  ASSERT_OK(drive_->Put("a/file", "old"));
  const auto draft = Must(drive_->Draft("a/file"));
  ASSERT_OK(draft->Append({{"new"}}));
  EXPECT_EQ(Must(drive_->Get("a/file")), "old");
  ASSERT_OK(draft->Sync());
  EXPECT_EQ(Must(drive_->Get("a/file")), "new");
  EXPECT_THAT(Must(drive_->List("a")), ElementsAre("file"));
}

TEST_P(FileStoreTest, PutsListsAndRemoves) {
  for (const char* path : {"d/2", "d/1", "d/sub/3", "dd"}) ASSERT_OK(files_.Put(path, "old"));
  ASSERT_OK(files_.Put("d/1", "new"));
  EXPECT_EQ(Must(files_.Get("d/1")), "new");
  EXPECT_THAT(Must(files_.List("d")), ElementsAre("1", "2", "sub"));
  ASSERT_OK(files_.Remove("d"));
  ASSERT_OK(files_.Remove("d/sub/never"));
  EXPECT_THAT(Must(files_.List("d")), IsEmpty());
  EXPECT_THAT(Must(files_.List("")), ElementsAre("dd"));
  EXPECT_THAT(files_.Get("d/1"), FailsWith(StatusCode::kNotFound, "d/1"));
  ASSERT_OK(files_.Put("d/sub/3", "again"));
}

TEST_P(FileStoreTest, UploadsOutliveAndNeverChangeTheLocalFile) {
  const auto write = [&](const std::string& name, absl::string_view contents) {
    ASSERT_OK(Must(CreateLocalFile(folder_ / name))->Append({{contents}}));
  };
  write("first", "one");
  write("second", "another");
  ASSERT_OK(files_.Upload({folder_ / "first", Crc32c("one")}, "files/x"));
  ASSERT_OK(files_.Upload({folder_ / "second", Crc32c("another")}, "files/x"));
  EXPECT_EQ(Must(OpenLocalFile(folder_ / "first"))->size(), 3);
  write("second", "");
  ASSERT_OK(files_.Download("files/x", folder_ / "back"));
  EXPECT_EQ(Must(NewFolderDrive(folder_ / "")->Get("back")), "another");
}

TEST_P(FileStoreTest, ADamagedLocalFileIsNotStoredAndReplacesNothing) {
  const FinishedFile sound{folder_ / "sound", Crc32c("rows")};
  ASSERT_OK(Must(CreateLocalFile(sound.path))->Append({{"rows"}}));
  ASSERT_OK(files_.Upload(sound, "files/x"));
  for (const char* contents : {"rowt", "row", ""}) {
    const FinishedFile damaged{folder_ / "damaged", sound.checksum};
    ASSERT_OK(Must(CreateLocalFile(damaged.path))->Append({{contents}}));
    EXPECT_THAT(files_.Upload(damaged, "files/y"), FailsWith(StatusCode::kDataLoss, "damaged"));
    EXPECT_THAT(files_.Reupload(damaged, "files/x"), FailsWith(StatusCode::kDataLoss, "damaged"));
  }
  EXPECT_THAT(files_.Upload({folder_ / "gone", 1}, "files/z"),
              FailsWith(StatusCode::kDataLoss, "missing"));
  EXPECT_OK(files_.Verify("files/x", sound.checksum, Unpaced));
  EXPECT_THAT(files_.Verify("files/x", 1, Unpaced), FailsWith(StatusCode::kDataLoss, "checksum"));
}

TEST(ChecksumTest, IsStandardCrc32c) {
  EXPECT_EQ(Crc32c("123456789"), 0xe3069283);
  EXPECT_EQ(Crc32c("6789", Crc32c("12345")), 0xe3069283);
}

TEST(EnvelopeTest, NoticesEveryFlippedBitAndEveryTruncation) {
  const std::string sealed = Seal("EMBKTEST", "payload");
  EXPECT_EQ(Must(Unseal("EMBKTEST", sealed, "file")), "payload");
  for (size_t bit = 0; bit < 8 * sealed.size(); ++bit) {
    std::string damaged = sealed;
    damaged[bit / 8] ^= 1 << bit % 8;
    EXPECT_THAT(Unseal("EMBKTEST", damaged, "file").status().ToString(),
                testing::HasSubstr("damaged"));
    EXPECT_FALSE(Unseal("EMBKTEST", sealed.substr(0, bit / 8), "file").ok());
  }
}

}  // namespace
}  // namespace embank
