// The rule for the journal's tail, against every combination of what can happen to each drive. The
// real journal writes three records, its files are cut and damaged, and the real recovery reads
// them. EMBANK_WIDE_TAILS adds 3+2 and 4+2, which take minutes.

#include <cstdlib>
#include <iostream>
#include <set>

#include "absl/strings/str_join.h"
#include "storage/journal/journal.h"
#include "storage/journal/journal_recovery.h"
#include "tests/support/journals.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_machine.h"

namespace embank {
namespace {

using Records = std::vector<std::string>;

// What became of one drive.
enum class Harm : uint8_t { kNone, kPower, kStale, kWipedOrRotten };

struct Fate {
  Harm harm = Harm::kNone;
  size_t length = 0;   // Of its file; zero if that is gone.
  size_t spoiled = 0;  // The offset of a wrong byte; zero if there is none.

  auto operator<=>(const Fate&) const = default;
};

// The moment of the crash.
struct Moment {
  std::vector<size_t> lengths;  // That a file may have reached.
  size_t acknowledged = 0;      // Records.
  size_t synced = 0;
};

class JournalTailTest : public testing::TestWithParam<std::pair<int, int>> {
 protected:
  void Write(bool syncs_always) {
    syncs_always_ = syncs_always;
    const auto drives = machine_.BareDrives();
    const auto journal = std::make_unique<Journal>(*drives, "j", syncs_always);
    const auto note_end = [&] {
      ends_.push_back(machine_.drive(0).contents().begin()->second.size());
    };
    ASSERT_OK(journal->Anchor(Must(journal->Cut())));
    note_end();
    for (const std::string& record : records_) {
      ASSERT_OK(AppendTo(*journal, record));
      note_end();
      if (&record != &records_[1]) ASSERT_OK(journal->Sync());
    }
    journal->Mark();
    note_end();
    written_ = machine_.contents();
  }

  std::vector<Fate> FatesAt(const Moment& moment, bool power_lost) const {
    std::set<Fate> fates = {{Harm::kWipedOrRotten}};
    const size_t durable = ends_[moment.synced];
    for (const size_t length : moment.lengths) {
      fates.insert({Harm::kNone, length});
      for (size_t frame = 0; frame < 4 && ends_[frame] < length; ++frame) {
        const size_t header = ends_[frame] + 9;
        const size_t body = ends_[frame] + kFrameBytes - (frame < 3 ? 0 : 1);  // Not padding.
        if (frame < 3) fates.insert({Harm::kStale, ends_[frame]});
        fates.insert({Harm::kWipedOrRotten, length, frame == 2 ? header : body});
        if (frame == 2) fates.insert({Harm::kWipedOrRotten, length, body});
        if (!power_lost || ends_[frame] < durable) continue;
        // Unsynced bytes are lost from the end, or from the middle.
        fates.insert({Harm::kPower, ends_[frame]});
        fates.insert({Harm::kPower, length, body});
      }
    }
    return {fates.begin(), fates.end()};
  }

  absl::StatusOr<Records> Recover(const std::vector<Fate>& fates, bool accept_lost_tail = false) {
    std::vector<FaultyDrive::Contents> contents = written_;
    // The rule treats all pieces alike, so each choice of fates is tried in one order, which turns.
    for (size_t i = 0; i < fates.size(); ++i) {
      FaultyDrive::Contents& files = contents[(i + cases_) % fates.size()];
      std::string& bytes = files.begin()->second;
      bytes.resize(fates[i].length);
      if (fates[i].spoiled != 0) bytes[fates[i].spoiled] ^= 1;
      if (bytes.empty()) files.clear();
    }
    machine_.Become(contents);
    Records replayed;
    RETURN_IF_ERROR(
        RecoverJournal(*machine_.BareDrives(), "j",
                       {.accept_lost_tail = accept_lost_tail, .was_synced_always = syncs_always_},
                       [&](uint64_t, absl::string_view record) { replayed.emplace_back(record); }));
    return replayed;
  }

  void Check(const Moment& moment, bool power_lost, const std::vector<Fate>& fates) {
    ++cases_;
    const auto count = [&](Harm harm) { return std::ranges::count(fates, harm, &Fate::harm); };
    const int64_t losses = count(Harm::kStale) + count(Harm::kWipedOrRotten);
    const absl::StatusOr<Records> replayed = Recover(fates);
    if (!replayed.ok()) {
      ++refusals_;
      ASSERT_TRUE(absl::IsDataLoss(replayed.status())) << replayed.status();
      ASSERT_GT(losses, layout_.m) << "a recovery within the promise was refused";
      return;
    }
    const size_t kept = replayed->size();
    ASSERT_EQ(*replayed, Records(records_.begin(), records_.begin() + kept));
    if (losses + count(Harm::kPower) <= layout_.m) {
      ASSERT_GE(kept, moment.acknowledged);
    } else if (losses <= layout_.m) {
      ASSERT_GE(kept, moment.synced);
    } else if (!power_lost && count(Harm::kNone) > 0) {
      // Beyond m losses it must not guess while one sound drive can tell. A stale copy looks just
      // like a drive that the very last record never reached.
      ASSERT_GE(kept + std::min<int64_t>(count(Harm::kStale), 1), moment.acknowledged);
    }
  }

  void CheckAll(const Moment& moment, bool power_lost) {
    const std::vector<Fate> choices = FatesAt(moment, power_lost);
    std::vector<size_t> chosen(layout_.pieces(), 0);
    while (true) {
      std::vector<Fate> fates(chosen.size());
      std::ranges::transform(chosen, fates.begin(), [&](size_t i) { return choices[i]; });
      Check(moment, power_lost, fates);
      ASSERT_FALSE(HasFatalFailure())
          << moment.acknowledged << " acknowledged, " << moment.synced << " synced, frames end at "
          << absl::StrJoin(ends_, " ") << "; harm, length and wrong byte: "
          << absl::StrJoin(fates, ", ", [](std::string* out, const Fate& fate) {
               absl::StrAppend(out, static_cast<int>(fate.harm), " ", fate.length, " ",
                               fate.spoiled);
             });
      const auto last = std::ranges::find(chosen, choices.size() - 1);
      if (last == chosen.begin()) return;
      std::fill(last - 1, chosen.end(), *(last - 1) + 1);
    }
  }

  void CheckMoments(const std::vector<Moment>& moments) {
    for (const bool power_lost : {false, true}) {
      if (power_lost) machine_.Reboot();
      for (const Moment& moment : moments) ASSERT_NO_FATAL_FAILURE(CheckAll(moment, power_lost));
    }
    std::cout << cases_ << " cases, " << refusals_ << " refused\n";
  }

  const ErasureLayout layout_{GetParam().first, GetParam().second};
  const Records records_ = {"the first record", "the second one", "and then the third"};
  TestMachine machine_{layout_};
  std::vector<size_t> ends_;  // Of the header, of each record and of the mark.
  std::vector<FaultyDrive::Contents> written_;
  bool syncs_always_ = false;
  size_t cases_ = 0;
  size_t refusals_ = 0;
};

std::vector<std::pair<int, int>> Layouts() {
  if (std::getenv("EMBANK_WIDE_TAILS") != nullptr) return {{3, 2}, {4, 2}};
  return {{1, 1}, {2, 1}, {1, 2}, {2, 2}};
}

INSTANTIATE_TEST_SUITE_P(Layouts, JournalTailTest, testing::ValuesIn(Layouts()));

TEST_P(JournalTailTest, EveryCombinationKeepsWhatIsPromisedOrRefuses) {
  Write(/*syncs_always=*/true);
  CheckMoments({{{ends_[2], ends_[3] - 1, ends_[3]}, 2, 2},  // While appending the third record.
                {{ends_[3], ends_[4]}, 3, 3}});              // While marking it as synced.
}

TEST_P(JournalTailTest, EveryCombinationKeepsWhatIsPromisedBetweenSyncs) {
  Write(/*syncs_always=*/false);
  CheckMoments({{{ends_[2], ends_[3] - 1, ends_[3]}, 2, 1},  // While appending the third record.
                {{ends_[3]}, 3, 1},                          // Before its sync.
                {{ends_[3], ends_[4]}, 3, 3}});              // While marking that sync.
}

TEST_P(JournalTailTest, AnOperatorMayGiveUpAnUnsyncedTailButNothingSynced) {
  Write(/*syncs_always=*/false);
  std::vector<Fate> fates(layout_.pieces(),
                          {Harm::kWipedOrRotten, ends_[3], ends_[1] + kFrameBytes});
  EXPECT_THAT(Recover(fates), FailsWith(absl::StatusCode::kDataLoss, "--accept-lost-tail"));
  EXPECT_THAT(Must(Recover(fates, true)), testing::ElementsAre(records_[0]));
  for (Fate& fate : fates) fate.length = ends_[4];
  EXPECT_THAT(Recover(fates, true), FailsWith(absl::StatusCode::kDataLoss, "synced up to"));
}

}  // namespace
}  // namespace embank
