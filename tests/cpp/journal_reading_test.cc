#include "src/shard/journal_reading.h"

#include <map>

#include "storage/journal/shared_journal.h"
#include "storage/pool/storage.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_machine.h"

namespace embank {
namespace {

using testing::ElementsAre;

// Two streams of a journal on 2+1 drives, each with a reading that lasts through the test.
class JournalReadingTest : public testing::Test {
 protected:
  JournalReadingTest() {
    for (size_t i = 0; i < 2; ++i) {
      SharedJournal::Stream& stream = *streams_.emplace_back(journal_.OpenStream());
      const SharedJournal::Cut cut = Must(journal_.CutStream(stream));
      readings_.push_back({{.journal = kJournal,
                            .stream = stream.number(),
                            .segment = cut.place.segment.number,
                            .syncs_always = true},
                           [](std::span<const absl::string_view>, bool) {},
                           [this, i](absl::string_view entry) {
                             replayed_[i].emplace_back(entry);
                             return absl::OkStatus();
                           }});
    }
  }

  // Writes one record, which has this entry for both streams.
  void WriteToBoth(absl::string_view entry) {
    const std::span pieces(&entry, 1);
    ASSERT_OK(journal_.Append({{{streams_[0].get(), pieces}, {streams_[1].get(), pieces}}}));
    ASSERT_OK(journal_.Sync());
  }

  void Read(std::span<SpanReading> readings, bool peeks) {
    ReadSpans(storage_->drives(), storage_->catalog(), {.peeks = peeks}, readings);
  }

  static constexpr uint64_t kJournal = 7;
  TestMachine machine_{{2, 1}};
  const std::unique_ptr<Storage> storage_ = Must(machine_.Open());
  SharedJournal journal_{storage_->drives(), JournalPath(kJournal), /*syncs_always=*/true};
  std::vector<std::shared_ptr<SharedJournal::Stream>> streams_;
  std::vector<SpanReading> readings_;
  std::map<size_t, std::vector<std::string>> replayed_ = {{0, {}}, {1, {}}};
};

TEST_F(JournalReadingTest, ReadingsThatHaveGotUnequallyFarEachGetEveryEntryOnce) {
  WriteToBoth("a");
  Read(readings_, /*peeks=*/true);
  WriteToBoth("b");
  Read(std::span(readings_).first(1), /*peeks=*/true);
  WriteToBoth("c");
  Read(readings_, /*peeks=*/false);
  for (size_t i = 0; i < 2; ++i) {
    EXPECT_OK(readings_[i].outcome);
    EXPECT_THAT(replayed_[i], ElementsAre("a", "b", "c"));
    EXPECT_EQ(readings_[i].progress.entries, 3);
    EXPECT_EQ(readings_[i].last, 3);
  }
}

TEST_F(JournalReadingTest, TheLastRecordIsKnownAlthoughOnlyAPeekHasSeenIt) {
  WriteToBoth("a");
  WriteToBoth("b");
  Read(readings_, /*peeks=*/true);
  Read(readings_, /*peeks=*/false);
  const SpanReading& reading = readings_[0];
  EXPECT_EQ(reading.last, 2);
  EXPECT_EQ(reading.progress.newest_position, 2);
  EXPECT_EQ(reading.progress.previous_position, 1);
  EXPECT_THAT(reading.progress.newest_entries, ElementsAre("b"));
}

TEST_F(JournalReadingTest, APeekBeyondTheEndThatTheWriterGivesLaterIsRefused) {
  WriteToBoth("a");
  WriteToBoth("b");
  Read(readings_, /*peeks=*/true);
  readings_[0].span.last = 1;
  readings_[1].span.last = 2;
  Read(readings_, /*peeks=*/false);
  EXPECT_THAT(readings_[0].outcome, FailsWith(absl::StatusCode::kUnavailable, "record 2"));
  EXPECT_OK(readings_[1].outcome);
}

}  // namespace
}  // namespace embank
