// A journal on a single drive that writes over the files of its trimmed segments.

#include <cstring>

#include "storage/drive/folder_drive.h"
#include "storage/journal/journal_recovery.h"
#include "tests/support/faulty_drive.h"
#include "tests/support/journals.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace embank {
namespace {

using testing::SizeIs;

class SpareSegmentsTest : public testing::Test {
 protected:
  static constexpr int kRecordsPerSegment = 4;

  void Start(std::shared_ptr<Drive> drive) {
    journal_.reset();
    drive_ = std::move(drive);
    drives_ = std::make_unique<DriveSet>(std::vector{drive_}, absl::Seconds(10), 1);
    drives_->Shape({});
    drives_->Join(0, kGiB);
    journal_ = std::make_unique<Journal>(*drives_, "j", /*syncs_always=*/true);
    Snapshot();
  }

  // Every record has the same size, so the old frames of a spare are where a reader looks next.
  static std::string Record(uint64_t position) {
    std::string record(SpareSegments::kSegmentBytes / kRecordsPerSegment, 'r');
    std::memcpy(record.data(), &position, sizeof(position));
    return record;
  }

  void Append(int records) {
    for (; records > 0; --records) {
      ASSERT_OK(AppendTo(*journal_, Record(journal_->state().position + 1)));
      ASSERT_OK(journal_->Sync());
    }
  }

  void Snapshot() {
    start_ = Must(journal_->Cut());
    ASSERT_OK(journal_->Anchor(start_));
    Trim();
  }

  void Trim() { ASSERT_OK(journal_->Trim(start_.segment.number, {})); }

  // Checks the records since the last snapshot, and returns the position of the last.
  uint64_t Recover() {
    uint64_t last = start_.after();
    EXPECT_OK(RecoverJournal(
        *drives_, "j",
        {.after = last, .first_segment = start_.segment.number, .was_synced_always = true},
        [&](uint64_t position, absl::string_view record) {
          EXPECT_EQ(position, ++last);
          EXPECT_TRUE(record == Record(position)) << position;
        }));
    return last;
  }

  std::vector<std::string> Files() { return Must(drive_->List("j")); }

  std::shared_ptr<Drive> drive_;
  std::unique_ptr<DriveSet> drives_;
  std::unique_ptr<Journal> journal_;
  Journal::Place start_;
};

TEST_F(SpareSegmentsTest, OldFramesInARecycledFileAreNotReplayed) {
  const ScratchFolder scratch(ScratchFolder::kOnDisk);
  Start(NewFolderDrive(scratch / "drive"));
  if (Must(drive_->FreeBytes()) < 2 * SpareSegments::kLeastFreeBytes)
    GTEST_SKIP() << "the disk is too full for spares";
  Append(2 * kRecordsPerSegment);
  Snapshot();
  ASSERT_THAT(Files(), SizeIs(3));
  Append(kRecordsPerSegment + 1);
  ASSERT_THAT(Files(), SizeIs(3));
  EXPECT_GT(Must(drive_->Open("j/" + Files().back()))->size(), SpareSegments::kSegmentBytes);
  EXPECT_EQ(Recover(), journal_->state().position);
  journal_->Mark();
  Append(kRecordsPerSegment + 1);
  EXPECT_EQ(Recover(), journal_->state().position);
}

TEST_F(SpareSegmentsTest, AFileThatHasAnotherLinkIsNotWrittenOver) {
  const ScratchFolder scratch;
  const std::unique_ptr<Drive> drive = NewFolderDrive(scratch / "drive");
  ASSERT_OK(drive->Put("old", "kept"));
  ASSERT_OK(drive->Link("old", "backup/old"));
  ASSERT_OK(Must(drive->Recycle("old", "new"))->AppendAndSync({{"x"}}));
  EXPECT_EQ(Must(drive->Get("new")), "x");
  EXPECT_EQ(Must(drive->Get("backup/old")), "kept");
}

TEST_F(SpareSegmentsTest, AFileThatItsWriterMayStillTruncateIsNotWrittenOver) {
  const ScratchFolder scratch;
  const std::unique_ptr<Drive> drive = NewFolderDrive(scratch / "drive");
  std::unique_ptr<FileWriter> late = Must(drive->Create("old"));
  for (int i = 0; i < 2; ++i) ASSERT_OK(late->AppendAndSync({{Record(1)}}));
  ASSERT_OK(Must(drive->Recycle("old", "new"))->AppendAndSync({{"x"}}));
  late.reset();
  EXPECT_EQ(Must(drive->Open("new"))->size(), 1);
}

TEST_F(SpareSegmentsTest, SparesGoWhenSpaceIsShortOrTheirBytesMust) {
  const auto drive = std::make_shared<FaultyDrive>();
  Start(drive);
  Append(kRecordsPerSegment);
  Snapshot();
  ASSERT_THAT(Files(), SizeIs(2));
  drive->SetFreeBytes(SpareSegments::kLeastFreeBytes - 1);
  Trim();
  EXPECT_THAT(Files(), SizeIs(1));

  drive->SetFreeBytes(SpareSegments::kLeastFreeBytes);
  Append(kRecordsPerSegment);
  Snapshot();
  Append(kRecordsPerSegment);
  journal_->StopRecyclingOlder();
  Snapshot();
  EXPECT_THAT(Files(), SizeIs(1));
  EXPECT_FALSE(journal_->has_spares());
}

// The last record of one segment is still unsynced when the next segment begins.
TEST_F(SpareSegmentsTest, NoSyncedRecordIsLostAtASegmentsEnd) {
  for (uint64_t seed = 1; seed <= 6; ++seed) {
    const auto drive = std::make_shared<FaultyDrive>(seed);
    Start(drive);
    Append(kRecordsPerSegment - 1);
    for (const uint64_t position : {kRecordsPerSegment, kRecordsPerSegment + 1})
      ASSERT_OK(journal_->AppendAt(position, {{Record(position)}}));
    if (seed % 2 == 0) {
      drive->SetFaults({.syncs = 1});
      ASSERT_FALSE(journal_->Sync().ok());
      drive->SetFaults({});
      Append(2);
    }
    drive->LosePower();
    EXPECT_GE(Recover(), journal_->state().synced_position) << seed;
  }
}

}  // namespace
}  // namespace embank
