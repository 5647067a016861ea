// Where a cluster puts shards and pieces, and the fence that guards a journal.

#include "src/cluster/placement.h"

#include <functional>
#include <map>
#include <random>
#include <utility>

#include "storage/drive/fenced_drive.h"
#include "storage/erasure/erasure_set.h"
#include "storage/journal/journal.h"
#include "storage/journal/journal_recovery.h"
#include "tests/support/faulty_drive.h"
#include "tests/support/journals.h"
#include "tests/support/status_matchers.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

TEST(PlacementTest, IsEvenMovesLittleAndHoldsWhileItIsCarriedOut) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<std::string> servers(1 + random() % 7);
    for (size_t i = 0; i < servers.size(); ++i) servers[i] = absl::StrCat(i);
    std::vector<std::string> owners(1 + random() % 30);
    for (std::string& owner : owners) owner = absl::StrCat(random() % 9);
    const std::vector<std::string> plan = PlaceShards(owners, servers, trial);
    const auto share = static_cast<int64_t>(owners.size() / servers.size());
    for (const std::string& server : servers) {
      const int64_t count = std::ranges::count(plan, server);
      ASSERT_THAT(count, testing::AnyOf(share, share + 1));
      int64_t kept = 0;
      for (size_t i = 0; i < plan.size(); ++i) kept += plan[i] == server && owners[i] == server;
      ASSERT_EQ(kept, std::min(count, std::ranges::count(owners, server)));
    }
    for (size_t moves = 0; owners != PlaceShards(owners, servers, trial); ++moves) {
      ASSERT_LT(moves, owners.size());
      const std::vector<std::string> now = PlaceShards(owners, servers, trial);
      size_t moved = random() % owners.size();
      while (owners[moved] == now[moved]) moved = (moved + 1) % owners.size();
      owners[moved] = now[moved];
    }
  }
}

// Six servers in three zones, with 2+1, as each of several servers sees them.
class ServersTest : public testing::Test {
 protected:
  ServersTest() {
    for (std::shared_ptr<Drive>& drive : drives_)
      drive = NewFencedDrive(disks_.emplace_back(std::make_shared<FaultyDrive>()));
  }

  std::unique_ptr<DriveSet> View() const {
    auto set = std::make_unique<DriveSet>(ErasureLayout{2, 1}, absl::Minutes(1));
    for (size_t i = 0; i < drives_.size(); ++i) {
      set->Add(drives_[i], (i + 1) * 0x9e3779b97f4a7c15, absl::StrCat("s", i));
      set->Locate(i, absl::StrCat(i % 3), 0);
      set->Join(i, kGiB);
    }
    return set;
  }

  static void Lose(DriveSet& set, size_t index) {
    set.Leave(set.All()[index], absl::NotFoundError(absl::StrCat("s", index, " is down")));
  }

  class GroupList final : public Journal::Registrar {
   public:
    GroupList(const DriveSet& set, std::vector<DriveGroup>& groups) : set_(set), groups_(groups) {}

    absl::Status Register(const DriveSet::Choice& drives, uint64_t /*segment*/,
                          uint64_t /*oldest*/) override {
      DriveGroup& group = groups_.emplace_back(DriveGroup{.parity = drives.parity});
      for (const DriveRef ref : drives.refs) group.ids.push_back(set_.IdOf(ref.index));
      return absl::OkStatus();
    }
    absl::Status Confirm() override { return absl::OkStatus(); }

   private:
    const DriveSet& set_;
    std::vector<DriveGroup>& groups_;
  };

  std::unique_ptr<Journal> Start(DriveSet& set) {
    return std::make_unique<Journal>(set, "j", /*syncs_always=*/false,
                                     std::make_shared<GroupList>(set, groups_));
  }

  absl::Status Recover(DriveSet& set, std::optional<uint64_t> last = std::nullopt) {
    replayed_.clear();
    return RecoverJournal(set, "j",
                          {.last = last,
                           .accept_lost_tail = accept_lost_tail_,
                           .drives = groups_,
                           .was_synced_always = was_synced_always_},
                          [&](uint64_t, absl::string_view record) {
                            replayed_.emplace_back(record);
                            if (during_replay_) std::exchange(during_replay_, nullptr)();
                          });
  }

  std::vector<std::shared_ptr<FaultyDrive>> disks_;
  std::array<std::shared_ptr<Drive>, 6> drives_;
  std::vector<DriveGroup> groups_;
  std::vector<std::string> replayed_;
  bool accept_lost_tail_ = false;
  bool was_synced_always_ = false;
  std::function<void()> during_replay_;
};

TEST_F(ServersTest, PiecesGoToDistinctZonesAndToAllServers) {
  const auto set = View();
  std::map<size_t, int> pieces;
  for (int key = 0; key < 300; ++key) {
    std::set<size_t> zones;
    for (const DriveRef ref : set->Choose(absl::StrCat("shard-", key)).refs) {
      zones.insert(ref.index % 3);
      ++pieces[ref.index];
    }
    ASSERT_EQ(zones.size(), 3);
  }
  for (size_t index = 0; index < 6; ++index) EXPECT_NEAR(pieces[index], 150, 40);
}

TEST_F(ServersTest, AFormerOwnerCannotBeAcknowledged) {
  const auto old_view = View();
  const auto former = Start(*old_view);
  ASSERT_OK(AppendTo(*former, "one"));
  const auto new_view = View();
  Lose(*new_view, old_view->Choose("j").refs[0].index);
  ASSERT_OK(Recover(*new_view));
  EXPECT_THAT(replayed_, ElementsAre("one"));
  EXPECT_THAT(AppendTo(*former, "lost"), FailsWith(StatusCode::kAborted, "epoch 1 is over"));
  EXPECT_THAT(AppendTo(*former, "lost"), FailsWith(StatusCode::kAborted, "epoch 1 is over"));
}

TEST_F(ServersTest, ARottenFenceStopsNoLaterRecovery) {
  const auto set = View();
  ASSERT_OK(AppendTo(*Start(*set), "one"));
  ASSERT_OK(Recover(*set));
  for (const DriveRef ref : set->Choose("j").refs) {
    disks_[ref.index]->Flip("j/fence", 22);
    drives_[ref.index] = NewFencedDrive(disks_[ref.index]);
  }
  ASSERT_OK(Recover(*View()));
  EXPECT_THAT(replayed_, ElementsAre("one"));
}

TEST_F(ServersTest, AMoveReadsAJournalThatGoesOn) {
  const auto set = View();
  const auto journal = Start(*set);
  for (const char* record : {"one", "two"}) ASSERT_OK(AppendTo(*journal, record));
  ASSERT_OK(Recover(*View(), 1));
  EXPECT_THAT(replayed_, ElementsAre("one"));
  EXPECT_OK(AppendTo(*journal, "three"));
}

TEST_F(ServersTest, AJournalOpensWithMServersOfEachSegmentAway) {
  const auto set = View();
  const auto journal = Start(*set);
  ASSERT_OK(AppendTo(*journal, "one"));
  const DriveRefs first = set->Choose("j").refs;
  Lose(*set, first[0].index);
  ASSERT_OK(AppendTo(*journal, "two"));
  Lose(*set, (first[0].index + 3) % 6);
  ASSERT_OK(Recover(*set));
  EXPECT_THAT(replayed_, ElementsAre("one", "two"));
  Lose(*set, first[1].index);
  EXPECT_THAT(Recover(*set), FailsWith(StatusCode::kUnavailable, "away"));
}

TEST_F(ServersTest, ARecordIsNeitherDroppedNorCalledLostWhileASilentServerMayCompleteIt) {
  const auto set = View();
  const auto journal = Start(*set);
  ASSERT_OK(AppendTo(*journal, "one"));
  const DriveRefs refs = set->Choose("j").refs;
  FaultyDrive::Contents torn = disks_[refs[0].index]->contents();
  ASSERT_OK(AppendTo(*journal, "two"));
  torn.begin()->second.pop_back();
  disks_[refs[0].index]->Become(torn);
  set->Locate(refs[0].index, "", /*boot=*/1);

  // It lists its piece, and only then falls silent.
  disks_[refs[1].index]->Deafen(true);
  EXPECT_THAT(Recover(*set), FailsWith(StatusCode::kUnavailable, "no answer"));
  disks_[refs[1].index]->Deafen(false);
  Lose(*set, refs[1].index);
  EXPECT_THAT(Recover(*set), FailsWith(StatusCode::kUnavailable, "is down"));
  accept_lost_tail_ = true;
  EXPECT_THAT(Recover(*set), FailsWith(StatusCode::kUnavailable, "is down"));
  accept_lost_tail_ = false;
  set->Join(refs[1].index, kGiB);
  ASSERT_OK(Recover(*set));
  EXPECT_THAT(replayed_, ElementsAre("one", "two"));
  set->Retire(refs[1].index, absl::FailedPreconditionError("it has another disk"));
  EXPECT_THAT(Recover(*set), FailsWith(StatusCode::kDataLoss, "record 1"));
  accept_lost_tail_ = true;
  EXPECT_OK(Recover(*set));
}

TEST_F(ServersTest, ATornRecordIsNoLossThoughADiskIsReplacedWhileItIsRead) {
  const auto set = View();
  const auto journal = Start(*set);
  ASSERT_OK(AppendTo(*journal, "one"));
  const DriveRefs refs = set->Choose("j").refs;
  const FaultyDrive::Contents synced = disks_[refs[0].index]->contents();
  ASSERT_OK(AppendTo(*journal, "two"));
  disks_[refs[0].index]->Become(synced);
  set->Locate(refs[0].index, "", /*boot=*/1);
  Lose(*set, refs[1].index);
  was_synced_always_ = true;
  during_replay_ = [&] {
    set->Retire(refs[1].index, absl::FailedPreconditionError("it has another disk"));
  };
  EXPECT_THAT(Recover(*set), FailsWith(StatusCode::kUnavailable, "was replaced"));
  ASSERT_OK(Recover(*set));
  EXPECT_THAT(replayed_, ElementsAre("one"));
}

TEST_F(ServersTest, AMirroredTailIsAwaitedIfTheServerThatAnswersHasADamagedCopy) {
  const auto set = View();
  for (size_t index = 2; index < 6; ++index) Lose(*set, index);
  const auto journal = Start(*set);
  ASSERT_OK(AppendTo(*journal, "one"));
  const auto [path, before] = *disks_[0]->contents().begin();
  ASSERT_OK(AppendTo(*journal, "two"));
  disks_[0]->Flip(path, before.size());
  Lose(*set, 1);
  EXPECT_THAT(Recover(*set), FailsWith(StatusCode::kUnavailable, "is down"));
  set->Join(1, kGiB);
  ASSERT_OK(Recover(*set));
  EXPECT_THAT(replayed_, ElementsAre("one", "two"));
}

TEST_F(ServersTest, AMirroredTailIsAwaitedThoughTheServerThatAnswersHasNoTraceOfIt) {
  const auto set = View();
  for (size_t index = 2; index < 6; ++index) Lose(*set, index);
  const auto journal = Start(*set);
  ASSERT_OK(AppendTo(*journal, "one"));
  const FaultyDrive::Contents synced = disks_[0]->contents();
  ASSERT_OK(AppendTo(*journal, "two"));
  disks_[0]->Become(synced);
  set->Locate(0, "", /*boot=*/1);
  Lose(*set, 1);
  EXPECT_THAT(Recover(*set), FailsWith(StatusCode::kUnavailable, "is down"));
  set->Join(1, kGiB);
  ASSERT_OK(Recover(*set));
  EXPECT_THAT(replayed_, ElementsAre("one", "two"));
}

TEST_F(ServersTest, RotIsNoLossUntilTheServerThatIsAwayIsGoneForGood) {
  const auto set = View();
  ErasureSet files(*set);
  ASSERT_OK(files.Put("a/file", "rows"));
  const DriveRefs refs = set->Choose("a").refs;
  FaultyDrive& rotten = *disks_[refs[0].index];
  rotten.Flip("a/file", rotten.contents().at("a/file").size() - 1);
  const auto expect = [&](StatusCode code, const char* words) {
    EXPECT_THAT(files.Get("a/file"), FailsWith(code, words));
    EXPECT_THAT(files.Scrub("a/file", [](uint64_t) { return true; }), FailsWith(code, words));
  };
  Lose(*set, refs[1].index);
  expect(StatusCode::kUnavailable, "is down");
  set->Retire(refs[1].index, absl::FailedPreconditionError("it has another disk"));
  expect(StatusCode::kDataLoss, "pieces");
}

TEST_F(ServersTest, ARottenPieceThatIsBackHidesNoGoodCopyOfIt) {
  for (size_t copy = 0; copy < 2; ++copy) {
    const auto set = View();
    ErasureSet files(*set);
    const std::string path = absl::StrCat("a/file", copy);
    ASSERT_OK(files.Put(path, "rows"));
    const DriveRefs refs = set->Choose("a").refs;
    const std::array twins = {refs[0].index, set->Rank("a", refs)[0].index};
    ASSERT_OK(drives_[twins[1]]->Put(path, Must(drives_[twins[0]]->Get(path))));
    ASSERT_OK(drives_[refs[1].index]->Remove(path));
    FaultyDrive& rotten = *disks_[twins[copy]];
    rotten.Flip(path, rotten.contents().at(path).size() - 1);
    EXPECT_EQ(Must(files.Get(path)), "rows");
    EXPECT_EQ(Must(files.Repair(path, /*thorough=*/true, [](uint64_t) { return true; })), 1);
    ASSERT_OK(drives_[refs[2].index]->Remove(path));
    EXPECT_EQ(Must(files.Get(path)), "rows");
  }
}

TEST_F(ServersTest, ADrainedServerThatIsSwitchedOffHidesNoLoss) {
  const auto set = View();
  set->Leave(set->All()[0], DriveState::kDraining, absl::UnavailableError("it is being drained"));
  ErasureSet files(*set);
  ASSERT_OK(files.Put("a/file", "rows"));
  disks_[0]->Deafen(true);
  for (const auto& disk : disks_) disk->Become({});
  EXPECT_THAT(files.Get("a/file"), FailsWith(StatusCode::kUnavailable, "a/file"));
  set->SetEmptied(0, true);
  EXPECT_THAT(files.Get("a/file"), FailsWith(StatusCode::kNotFound, "a/file"));
}

TEST_F(ServersTest, AFileIsNotCalledLostWhileServersInUseDoNotAnswer) {
  const auto set = View();
  ErasureSet files(*set);
  ASSERT_OK(files.Put("a/file", "rows"));
  const auto opened = Must(files.Open("a/file"));
  const DriveRefs refs = set->Choose("a").refs;
  std::string bytes(4, '\0');
  disks_[refs[0].index]->Deafen(true);
  for (const int piece : {1, 2}) {
    disks_[refs[piece].index]->Deafen(true);
    EXPECT_EQ(files.Get("a/file").status().code(), StatusCode::kUnavailable);
    EXPECT_EQ(opened->Read(0, bytes).code(), StatusCode::kUnavailable);
  }
  for (const auto& disk : disks_) disk->Deafen(false);
  EXPECT_EQ(Must(files.Get("a/file")), "rows");
  for (const int piece : {0, 1}) disks_[refs[piece].index]->Become({});
  EXPECT_EQ(files.Get("a/file").status().code(), StatusCode::kDataLoss);
}

TEST_F(ServersTest, AFileIsStripedAnewWhenServersAreGoneForGood) {
  const auto set = View();
  ErasureSet files(*set);
  const std::string contents(3 * kMiB + 5, 'x');
  ASSERT_OK(files.Put("a/file", contents));
  const DriveRefs refs = set->Choose("a").refs;
  for (size_t index = 0; index < 6; ++index) {
    if (index != refs[0].index && index != refs[1].index) Lose(*set, index);
  }
  EXPECT_EQ(Must(files.SparePieces("a/file")), 0);
  EXPECT_EQ(Must(files.Repair("a/file", false, [](uint64_t) { return true; })), 1);
  Lose(*set, refs[0].index);
  EXPECT_EQ(Must(files.Get("a/file")), contents);
  Lose(*set, refs[1].index);
  EXPECT_FALSE(files.Get("a/file").ok());

  const auto whole = View();
  ErasureSet again(*whole);
  EXPECT_THAT(Must(again.List("a")), ElementsAre("file"));
  EXPECT_EQ(Must(again.Get("a/file")), contents);
  ASSERT_OK(again.Remove("a/file"));
  EXPECT_THAT(Must(again.List("a")), testing::IsEmpty());
}

}  // namespace
}  // namespace embank
