#include "storage/journal/journal.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "storage/base/envelope.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_machine.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using Records = std::vector<std::string>;

class JournalTest : public testing::Test {
 protected:
  JournalTest() { Must(Reopen()); }

  absl::StatusOr<Records> Reopen(std::optional<uint64_t> snapshot = std::nullopt) {
    Records replayed;
    auto opened = Journal::Open(*drives_, "j", ++epoch_, {snapshot}, [&](absl::string_view record) {
      replayed.emplace_back(record);
      return absl::OkStatus();
    });
    if (!opened.ok()) return opened.status();
    journal_ = *std::move(opened);
    return replayed;
  }

  void Append(const Records& records) {
    for (const std::string& record : records) ASSERT_OK(journal_->Append({{record}}));
  }

  std::string LastSegment() { return "j/" + Must(drive_.List("j")).back(); }

  TestMachine machine_;
  FaultyDrive& drive_ = machine_.drive(0);
  const std::unique_ptr<DriveSet> drives_ = machine_.BareDrives();
  uint64_t epoch_ = 0;
  std::unique_ptr<Journal> journal_;
};

TEST_F(JournalTest, ReplaysWhatFollowsTheSnapshot) {
  Append({"a", "b"});
  ASSERT_EQ(Must(journal_->Cut()), 2);
  ASSERT_OK(journal_->Anchor());
  Append({"c"});
  EXPECT_THAT(Must(Reopen()), ElementsAre("a", "b", "c"));
  Append({"d"});
  ASSERT_OK(journal_->Trim(2));
  EXPECT_THAT(Must(Reopen(2)), ElementsAre("c", "d"));
  EXPECT_EQ(Must(drive_.List("j")).size(), 2);
}

TEST_F(JournalTest, RefusesARecordWhoseLengthAFrameCannotHold) {
  const std::string mebibyte(size_t{1} << 20, 'x');
  const std::vector<absl::string_view> parts(4096, mebibyte);
  EXPECT_THAT(journal_->Append(parts), FailsWith(StatusCode::kResourceExhausted, "more shards"));
  Append({"a"});
  EXPECT_THAT(Must(Reopen()), ElementsAre("a"));
}

TEST_F(JournalTest, EveryTornTailYieldsAPrefixAndCanBeContinued) {
  const Records written = {"first", "second", "third"};
  Append(written);
  const std::string path = LastSegment();
  const std::string whole = Must(drive_.Get(path));
  for (size_t length = 0; length <= whole.size(); ++length) {
    ASSERT_OK(drive_.Remove("j"));
    ASSERT_OK(drive_.Put(path, whole.substr(0, length)));
    Records expected;
    for (const std::string& record : written) {
      if (whole.find(record) + record.size() <= length) expected.push_back(record);
    }
    ASSERT_EQ(Must(Reopen()), expected) << length;
    Append({expected.emplace_back("next")});
    ASSERT_EQ(Must(Reopen()), expected) << length;
  }
}

TEST_F(JournalTest, DamageToSyncedRecordsIsReportedAndChangesNothing) {
  const Records written = {"first", "second", "third"};
  Append(written);
  ASSERT_OK(journal_->Sync());
  const std::string path = LastSegment();
  const size_t records_end = Must(drive_.Get(path)).size();
  journal_->Mark();
  const std::string whole = Must(drive_.Get(path));
  for (size_t at = kEnvelopeBytes; at < records_end; ++at) {
    std::string damaged = whole;
    damaged[at] ^= 0x10;
    ASSERT_OK(drive_.Put(path, damaged));
    ASSERT_THAT(Reopen(), FailsWith(StatusCode::kDataLoss, "damaged or missing")) << at;
    ASSERT_EQ(Must(drive_.Get(path)), damaged);
  }
  // The header is not needed to read the frames, so its loss can hide nothing.
  ASSERT_OK(drive_.Put(path, std::string(64, '\0') + whole.substr(64)));
  EXPECT_THAT(Reopen(), FailsWith(StatusCode::kDataLoss, "record 1"));
  ASSERT_OK(drive_.Put(path, std::string(kEnvelopeBytes, '\0') + whole.substr(kEnvelopeBytes)));
  EXPECT_EQ(Must(Reopen()), written);
}

TEST_F(JournalTest, AJournalThatIsCutShortIsALoss) {
  const Records written = {"first", "second", "third"};
  Append(written);
  ASSERT_OK(journal_->Sync());
  const std::string path = LastSegment();
  const std::string whole = Must(drive_.Get(path));
  journal_->SaveSyncedPosition();
  for (size_t length = 0; length < whole.size(); ++length) {
    ASSERT_OK(drive_.Put(path, whole.substr(0, length)));
    ASSERT_THAT(Reopen(), FailsWith(StatusCode::kDataLoss, "synced up to record 3")) << length;
  }
  // Damage to the bound alone costs nothing.
  ASSERT_OK(drive_.Put(path, whole));
  drive_.Flip("j/synced", kEnvelopeBytes);
  EXPECT_EQ(Must(Reopen()), written);
}

TEST_F(JournalTest, AMissingJournalIsNoEmptyOne) {
  Append({"a"});
  ASSERT_EQ(Must(journal_->Cut()), 1);
  ASSERT_OK(journal_->Anchor());
  ASSERT_OK(journal_->Trim(1));
  drive_.LosePower();
  for (int i = 0; i < 3; ++i) EXPECT_THAT(Must(Reopen(1)), ElementsAre());
  ASSERT_OK(drive_.Remove("j"));
  EXPECT_THAT(Reopen(1), FailsWith(StatusCode::kDataLoss, "from record 2 on"));
}

TEST_F(JournalTest, FailedAppendsAreReplacedAndBreedNoFiles) {
  Records expected;
  for (int round = 0; round < 20; ++round) {
    Append({expected.emplace_back(absl::StrCat(round))});
    drive_.SetFaults({.writes = 1});
    for (int i = 0; i < 5; ++i) EXPECT_FALSE(journal_->Append({{"refused"}}).ok());
    drive_.SetFaults({});
  }
  Append({expected.emplace_back("last")});
  EXPECT_EQ(Must(drive_.List("j")).size(), expected.size());
  EXPECT_EQ(Must(Reopen()), expected);
}

TEST_F(JournalTest, AFailedSyncStopsAppendsUntilASnapshotCoversEverything) {
  Append({"a"});
  drive_.SetFaults({.syncs = 1});
  EXPECT_FALSE(journal_->Sync().ok());
  drive_.SetFaults({});
  EXPECT_FALSE(journal_->Sync().ok());
  EXPECT_FALSE(journal_->Append({{"b"}}).ok());
  EXPECT_TRUE(journal_->state().broken);

  ASSERT_EQ(Must(journal_->Cut()), 1);
  ASSERT_OK(journal_->Anchor());
  ASSERT_OK(journal_->Trim(1));
  Append({"c"});
  ASSERT_OK(journal_->Sync());
  drive_.LosePower();
  EXPECT_THAT(Must(Reopen(1)), ElementsAre("c"));
}

TEST_F(JournalTest, ARestartDoesNotVouchForWhatAFailedSyncLost) {
  Append({"a"});
  drive_.SetFaults({.syncs = 1});
  EXPECT_FALSE(journal_->Sync().ok());
  drive_.SetFaults({});
  Records expected = Must(Reopen());
  Append({expected.emplace_back("b")});
  ASSERT_OK(journal_->Sync());
  drive_.LosePower();
  EXPECT_EQ(Must(Reopen()), expected);
}

TEST_F(JournalTest, PowerLossKeepsAPrefixThatIncludesAllThatWasSynced) {
  std::mt19937 random(7);
  Records history;
  size_t dropped = 0;
  for (int round = 0; round < 300; ++round) {
    size_t synced = history.size();
    for (int i = 0; i < 6; ++i) {
      Append({history.emplace_back(absl::StrCat(round, ".", i))});
      if (random() % 4 == 0) Must(journal_->Cut());
      if (random() % 6 == 0) {
        ASSERT_OK(journal_->Sync());
        journal_->Mark();
        synced = history.size();
      }
    }
    drive_.LosePower();
    const Records replayed = Must(Reopen());
    ASSERT_GE(replayed.size(), synced);
    dropped += history.size() - replayed.size();
    history.resize(replayed.size());
    ASSERT_EQ(replayed, history);
  }
  EXPECT_GT(dropped, 100);
}

}  // namespace
}  // namespace embank
