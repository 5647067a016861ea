#include "storage/journal/journal.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "storage/base/envelope.h"
#include "storage/journal/journal_recovery.h"
#include "tests/support/journals.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_machine.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using Records = std::vector<std::string>;

class JournalTest : public testing::Test {
 protected:
  JournalTest() { Restart(); }

  void Restart(bool syncs_always = false) {
    ASSERT_OK(drive_.Remove("j"));
    journal_ = std::make_unique<Journal>(*drives_, "j", syncs_always);
    ASSERT_OK(journal_->Anchor(Must(journal_->Cut())));
  }

  absl::StatusOr<Records> Recover(const ReplayOptions& options = {}) {
    Records replayed;
    RETURN_IF_ERROR(RecoverJournal(*drives_, "j", options, [&](uint64_t, absl::string_view record) {
      replayed.emplace_back(record);
    }));
    return replayed;
  }

  absl::StatusOr<Records> RecoverFrom(const Journal::Place& place) {
    return Recover({.after = place.after(), .first_segment = place.segment.number});
  }

  void Append(const Records& records) {
    for (const std::string& record : records) ASSERT_OK(AppendTo(*journal_, record));
  }

  std::string LastSegment() { return "j/" + Must(drive_.List("j")).back(); }

  // The lengths around each place at which a frame, its payload or its padding begins or ends.
  static std::vector<size_t> LengthsUpTo(size_t whole) {
    std::vector<size_t> lengths;
    for (size_t length = 0; length <= whole; ++length) {
      if ((length + 2) % kBlockBytes < 2 * kFrameBytes) lengths.push_back(length);
    }
    return lengths;
  }

  TestMachine machine_;
  FaultyDrive& drive_ = machine_.drive(0);
  const std::unique_ptr<DriveSet> drives_ = machine_.BareDrives();
  std::unique_ptr<Journal> journal_;
};

TEST_F(JournalTest, ReplaysWhatFollowsTheSnapshot) {
  Append({"a", "b"});
  const Journal::Place place = Must(journal_->Cut());
  ASSERT_EQ(place.after(), 2);
  Append({"c", "d"});
  EXPECT_THAT(Must(Recover()), ElementsAre("a", "b", "c", "d"));
  EXPECT_THAT(Must(Recover({.last = 3})), ElementsAre("a", "b", "c"));
  ASSERT_OK(journal_->Trim(place.segment.number, {}));
  EXPECT_THAT(Must(RecoverFrom(place)), ElementsAre("c", "d"));
  EXPECT_EQ(Must(drive_.List("j")).size(), 1);
}

TEST_F(JournalTest, ARecoveryGoesOnWhereAPeekHasStopped) {
  JournalBookmark bookmark;
  const auto peek = [&] {
    Records seen;
    PeekAtJournal(*drives_, "j", {.bookmark = &bookmark},
                  [&](uint64_t, absl::string_view record) { seen.emplace_back(record); });
    return seen;
  };
  EXPECT_THAT(peek(), ElementsAre());
  Append({"a", "b"});
  EXPECT_THAT(peek(), ElementsAre("a", "b"));
  Append({"c"});
  ASSERT_OK(journal_->Cut());
  Append({"d"});
  EXPECT_THAT(peek(), ElementsAre("c", "d"));
  EXPECT_THAT(peek(), ElementsAre());
  Append({"e", "f"});
  EXPECT_THAT(Must(Recover({.last = 3, .bookmark = &bookmark})), ElementsAre());
  EXPECT_THAT(Must(Recover({.last = 5, .bookmark = &bookmark})), ElementsAre("e"));
  EXPECT_THAT(Must(Recover({.bookmark = &bookmark})), ElementsAre("f"));
  EXPECT_EQ(bookmark.position, 6);
}

TEST_F(JournalTest, ALossAfterABookmarkIsStillReported) {
  Append({"first"});
  JournalBookmark bookmark;
  ASSERT_OK(Recover({.bookmark = &bookmark}));
  Append({"second", "third"});
  ASSERT_OK(journal_->Sync());
  journal_->Mark();
  drive_.Flip(LastSegment(), 2 * kBlockBytes + kFrameBytes);
  PeekAtJournal(*drives_, "j", {.bookmark = &bookmark},
                [](uint64_t, absl::string_view record) { ADD_FAILURE() << record; });
  EXPECT_THAT(Recover({.bookmark = &bookmark}), FailsWith(StatusCode::kDataLoss, "record 2"));
}

TEST_F(JournalTest, ATrimKeepsTheStretchesThatAreNeeded) {
  std::vector<Journal::Place> places;
  for (const char* record : {"a", "b", "c", "d"}) {
    places.push_back(Must(journal_->Cut()));
    Append({record});
  }
  ASSERT_OK(journal_->Trim(places[3].segment.number, {{{places[1].segment.number, 2}}}));
  EXPECT_THAT(Must(Recover({.after = 1, .last = 2})), ElementsAre("b"));
  EXPECT_THAT(Must(RecoverFrom(places[3])), ElementsAre("d"));
  EXPECT_EQ(Must(drive_.List("j")).size(), 2);
}

TEST_F(JournalTest, EveryTornTailYieldsAPrefix) {
  const Records written = {"first", "second", "third"};
  Append(written);
  const std::string path = LastSegment();
  const std::string whole = Must(drive_.Get(path));
  ASSERT_EQ(whole.size(), 4 * kBlockBytes);
  for (const size_t length : LengthsUpTo(whole.size())) {
    ASSERT_OK(drive_.Put(path, whole.substr(0, length)));
    const size_t kept = std::max<size_t>(length / kBlockBytes, 1) - 1;
    ASSERT_EQ(Must(Recover()), Records(written.begin(), written.begin() + kept)) << length;
  }
}

TEST_F(JournalTest, DamageToSyncedRecordsIsReportedAndChangesNothing) {
  const Records written = {"first", "second", "third"};
  Append(written);
  ASSERT_OK(journal_->Sync());
  journal_->Mark();
  const std::string path = LastSegment();
  const std::string whole = Must(drive_.Get(path));
  for (size_t start = kBlockBytes; const std::string& record : written) {
    for (size_t at = start; at < start + kFrameBytes + record.size(); ++at) {
      std::string damaged = whole;
      damaged[at] ^= 0x10;
      ASSERT_OK(drive_.Put(path, damaged));
      ASSERT_THAT(Recover(), FailsWith(StatusCode::kDataLoss, "damaged or missing")) << at;
      ASSERT_EQ(Must(drive_.Get(path)), damaged);
    }
    start += kBlockBytes;
  }
  // The header is not needed to read the frames, so its loss can hide nothing.
  ASSERT_OK(drive_.Put(path, std::string(kEnvelopeBytes, '\0') + whole.substr(kEnvelopeBytes)));
  EXPECT_EQ(Must(Recover()), written);
}

TEST_F(JournalTest, AJournalThatIsCutShortIsALoss) {
  const Records written = {"first", "second", "third"};
  Append(written);
  ASSERT_OK(journal_->Sync());
  const std::string path = LastSegment();
  const std::string whole = Must(drive_.Get(path));
  journal_->SaveSyncedPosition();
  for (const size_t length : LengthsUpTo(whole.size() - 1)) {
    ASSERT_OK(drive_.Put(path, whole.substr(0, length)));
    ASSERT_THAT(Recover(), FailsWith(StatusCode::kDataLoss, "synced up to record 3")) << length;
  }
  // Damage to the bound alone costs nothing.
  ASSERT_OK(drive_.Put(path, whole));
  drive_.Flip("j/synced", kEnvelopeBytes);
  EXPECT_EQ(Must(Recover()), written);
}

TEST_F(JournalTest, ASpanThatEndsEarlyIsALoss) {
  Append({"a"});
  EXPECT_THAT(Recover({.last = 2, .was_synced_always = true}),
              FailsWith(StatusCode::kDataLoss, "synced up to record 2"));
}

TEST_F(JournalTest, AMissingJournalIsNoEmptyOne) {
  Append({"a"});
  const Journal::Place place = Must(journal_->Cut());
  ASSERT_OK(journal_->Anchor(place));
  ASSERT_OK(journal_->Trim(place.segment.number, {}));
  drive_.LosePower();
  EXPECT_THAT(Must(RecoverFrom(place)), ElementsAre());
  ASSERT_OK(drive_.Remove("j"));
  EXPECT_THAT(RecoverFrom(place), FailsWith(StatusCode::kDataLoss, "from record 2 on"));
}

TEST_F(JournalTest, FailedAppendsAreReplacedAndBreedNoFiles) {
  Records expected;
  for (int round = 0; round < 20; ++round) {
    Append({expected.emplace_back(absl::StrCat(round))});
    drive_.SetFaults({.writes = 1});
    for (int i = 0; i < 5; ++i) EXPECT_FALSE(AppendTo(*journal_, "refused").ok());
    drive_.SetFaults({});
  }
  Append({expected.emplace_back("last")});
  EXPECT_EQ(Must(drive_.List("j")).size(), expected.size());
  EXPECT_EQ(Must(Recover()), expected);
}

TEST_F(JournalTest, RecordsWhoseSyncFailedAreWrittenAnew) {
  Restart(/*syncs_always=*/true);
  Append({"a"});
  ASSERT_OK(journal_->Sync());
  Append({"b", "c"});
  drive_.SetFaults({.syncs = 1});
  EXPECT_FALSE(journal_->Cut().ok());
  drive_.SetFaults({});
  ASSERT_OK(journal_->AppendAt(4, {{"too early"}}));
  EXPECT_EQ(journal_->state().position, 1);
  Append({"b", "c", "d"});
  ASSERT_OK(journal_->Sync());
  drive_.LosePower();
  EXPECT_THAT(Must(Recover()), ElementsAre("a", "b", "c", "d"));
}

TEST_F(JournalTest, AFailedSyncOfAcknowledgedRecordsLastsUntilSnapshotsCoverThem) {
  Append({"a"});
  drive_.SetFaults({.syncs = 1});
  EXPECT_FALSE(journal_->Sync().ok());
  drive_.SetFaults({});
  journal_->NoteCovered(0);
  EXPECT_FALSE(journal_->Sync().ok());
  EXPECT_FALSE(journal_->state().sync_problem.ok());

  const Journal::Place place = Must(journal_->Cut());
  ASSERT_OK(journal_->Anchor(place));
  journal_->NoteCovered(place.after());
  Append({"c"});
  ASSERT_OK(journal_->Sync());
  drive_.LosePower();
  EXPECT_THAT(Must(RecoverFrom(place)), ElementsAre("c"));
}

TEST_F(JournalTest, ARecoveryDoesNotVouchForWhatAFailedSyncLost) {
  Append({"a"});
  drive_.SetFaults({.syncs = 1});
  EXPECT_FALSE(journal_->Sync().ok());
  drive_.SetFaults({});
  const Records found = Must(Recover());
  drive_.LosePower();
  EXPECT_EQ(Must(Recover()), found);
}

TEST_F(JournalTest, PowerLossKeepsAPrefixThatIncludesAllThatWasSynced) {
  std::mt19937 random(7);
  size_t dropped = 0;
  for (int round = 0; round < 300; ++round) {
    Restart();
    Records history;
    size_t synced = 0;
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
    const Records replayed = Must(Recover());
    ASSERT_GE(replayed.size(), synced);
    dropped += history.size() - replayed.size();
    history.resize(replayed.size());
    ASSERT_EQ(replayed, history);
  }
  EXPECT_GT(dropped, 100);
}

}  // namespace
}  // namespace embank
