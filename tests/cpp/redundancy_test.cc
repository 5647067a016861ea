// A store on several drives, as they fail, hang, are swapped and heal.

#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/strings/match.h"
#include "absl/synchronization/notification.h"
#include "src/checkpoint/checkpoints.h"
#include "storage/drive/local_file.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tables.h"
#include "tests/support/test_store.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

class RedundancyTest : public testing::Test {
 protected:
  RedundancyTest() {
    Must(store_->CreateTable("", Counter("t", 1)));
    AddIdleTable(store_, 100);
    Train();
    EXPECT_OK(store_->shards()[0]->Snapshot());
    Train();
  }

  void Train() {
    ASSERT_OK(store_.Update(Increment(Range(100))));
    ++updates_;
  }

  int LossesSurvived() { return store_->healer().report().losses_survived; }

  // Starts afresh from the drives alone.
  absl::Status Reopen() {
    store_.Kill();
    EXPECT_OK(RemoveLocal(store_.work_folder()));
    RETURN_IF_ERROR(store_.Open());
    EXPECT_THAT(Must(store_.Lookup("t", Range(100))), Each(updates_));
    return absl::OkStatus();
  }

  void Wipe(std::initializer_list<size_t> drives) {
    for (const size_t index : drives) store_.drive(index).Become({});
  }

  std::string RowFile() {
    for (const auto& [path, bytes] : store_.drive().contents()) {
      if (path.ends_with(".sst")) return path;
    }
    return "";
  }

  // Between syncs the journals have records that are not on the disks yet, which is the harder
  // case.
  TestStore store_{{.shards = 1, .sync = SyncMode::kInterval}, 1, {4, 2}};
  int updates_ = 0;
};

TEST_F(RedundancyTest, AnyTwoDrivesMayGoAndAfterAHealingAnyOtherTwo) {
  store_.Kill();
  const auto saved = store_.machine().contents();
  for (size_t first = 0; first < 6; ++first) {
    for (size_t second = 0; second < first; ++second) {
      store_.Kill();
      store_.machine().Become(saved);
      Wipe({first, second});
      ASSERT_OK(Reopen());
      EXPECT_EQ(LossesSurvived(), 0);
      ASSERT_OK(store_->healer().Heal(/*thorough=*/false));
      EXPECT_EQ(LossesSurvived(), 2);
      Wipe({(first + 1) % 6, (second + 3) % 6});
      ASSERT_OK(Reopen());
    }
  }
}

TEST_F(RedundancyTest, WithThreeGoneTheyAreNamedAndNothingChanges) {
  store_.Kill();
  Wipe({0, 2, 5});
  const auto before = store_.machine().contents();
  EXPECT_THAT(store_.Open().ToString(),
              AllOf(HasSubstr("needs 4 of its 6"), HasSubstr("d0: is empty"),
                    HasSubstr("d2: is empty"), HasSubstr("d5: is empty")));
  EXPECT_EQ(store_.machine().contents(), before);
}

TEST_F(RedundancyTest, ACopyOfADriveIsNoSecondWitness) {
  store_.Kill();
  Wipe({0, 1});
  store_.drive(2).Become(store_.drive(3).contents());
  EXPECT_THAT(store_.Open(), FailsWith(StatusCode::kFailedPrecondition, "d3: is a copy"));
}

TEST_F(RedundancyTest, WritesGoOnWithTwoFailingAndStopWithThree) {
  for (const size_t index : {1, 4}) store_.drive(index).SetFaults({.writes = 1});
  Train();
  EXPECT_EQ(LossesSurvived(), 0);
  store_.drive(2).SetFaults({.writes = 1});
  EXPECT_THAT(store_.Update(Increment({1000})).ToString(),
              AllOf(HasSubstr("needs 4"), HasSubstr("d1"), HasSubstr("d2"), HasSubstr("d4")));
  EXPECT_THAT(Must(store_.Lookup("t", Range(100))), Each(updates_));
  for (const size_t index : {1, 2, 4}) store_.drive(index).SetFaults({});
  ASSERT_OK(store_.Heal());
  EXPECT_EQ(LossesSurvived(), 2);
  Train();
  Wipe({0, 3});
  ASSERT_OK(Reopen());
}

TEST_F(RedundancyTest, WhatIsWrittenWithoutADriveStillSurvivesTwoLosses) {
  Must(store_->CreateTable("new", Counter("t", 1)));
  ASSERT_OK(store_->DropNamespace("default", 0));
  store_.drive(5).SetFaults({.writes = 1});
  v1::UpdateRequest request = Increment({7});
  request.set_namespace_("new");
  ASSERT_OK(store_->shards()[0]->Snapshot());
  ASSERT_OK(store_.Update(request));
  store_.Kill();
  store_.drive(5).SetFaults({});
  Wipe({0, 1});
  ASSERT_OK(store_.Open());
  EXPECT_EQ(store_->shards()[0]->report().rows, 1);
}

TEST_F(RedundancyTest, ADriveThatHangsIsLeftOutUntilItsCallHasReturned) {
  store_.machine().options().drive_timeout = absl::Seconds(2);
  ASSERT_OK(Reopen());
  store_.drive(3).Hang(true);
  Train();
  store_->storage().monitor().Probe(/*force=*/true);
  EXPECT_THAT(store_->storage().drives().reports()[3].problem,
              FailsWith(StatusCode::kDeadlineExceeded, "not answered"));
  Train();
  store_.drive(3).Hang(false);
  while (LossesSurvived() < 2) ASSERT_OK(store_.Heal());
  Wipe({0, 1});
  ASSERT_OK(Reopen());
}

TEST_F(RedundancyTest, AnOperatorsProbeWaitsForACallThatStillRunsOnTheDrive) {
  DriveSet& drives = store_->storage().drives();
  const DriveRef ref = drives.All()[3];
  absl::Notification running;
  const std::jthread caller([&] {
    drives.Run({&ref, 1}, DriveAccess::kRead, [&](Drive&, size_t) {
      drives.Leave(ref, absl::NotFoundError("it is missing"));
      running.Notify();
      absl::SleepFor(absl::Milliseconds(100));
      return absl::OkStatus();
    });
  });
  running.WaitForNotification();
  store_->storage().monitor().Probe(/*force=*/true);
  EXPECT_OK(drives.reports()[3].problem);
}

TEST_F(RedundancyTest, AReadThatMeetsRotHasItHealed) {
  const std::string path = RowFile();
  const auto sound = store_.machine().contents();
  // A read does not look at parity, so rot there is undone until it hits a piece of data.
  const auto rot = [&](size_t index) {
    store_.drive(index).Flip(path, sound[index].at(path).size() - 1);
  };
  for (size_t index = 0; LossesSurvived() == 2; ++index) {
    rot(index);
    Must(store_->storage().files().Get(path));
    if (LossesSurvived() == 2) rot(index);
  }
  EXPECT_EQ(LossesSurvived(), 1);
  ASSERT_OK(store_->healer().Heal(/*thorough=*/false));
  EXPECT_EQ(LossesSurvived(), 2);
  for (size_t index = 0; index < 6; ++index) {
    EXPECT_EQ(Must(store_.drive(index).Get(path)), sound[index].at(path));
  }
}

TEST_F(RedundancyTest, AnInventoryTellsAManifestThatIsOutOfReachFromOneThatIsLost) {
  v1::CreateCheckpointRequest request;
  request.set_name("c");
  ASSERT_OK(Checkpoints().Create(*store_, request, [](const auto&) { return true; }));
  Train();
  ASSERT_OK(store_->shards()[0]->Snapshot());
  EXPECT_OK(Must(TakeInventory(store_->namespaces(), store_->storage().files())).gap);
  FaultyDrive empty;
  EXPECT_OK(Must(TakeInventory(store_->namespaces(), empty)).gap);
  empty.Deafen(true);
  EXPECT_THAT(Must(TakeInventory(store_->namespaces(), empty)).gap,
              FailsWith(StatusCode::kUnavailable, ""));
}

TEST_F(RedundancyTest, LiveFilesComeBackFromTheWorkingCopyAndLostCheckpointsAreNamed) {
  Checkpoints checkpoints;
  v1::CreateCheckpointRequest request;
  request.set_name("c");
  ASSERT_OK(checkpoints.Create(*store_, request, [](const auto&) { return true; }));
  Wipe({0, 1, 2});
  EXPECT_THAT(store_.Heal(), FailsWith(StatusCode::kDataLoss, ".snapshot has too few pieces"));
  const std::vector<DamagedFile> lost = store_->healer().DamagedFiles(/*may_ask_catalog=*/true);
  ASSERT_EQ(lost.size(), 1);
  EXPECT_THAT(lost[0].checkpoints, testing::ElementsAre("c"));
  EXPECT_THAT(lost[0].tables, testing::IsEmpty());
  EXPECT_EQ(LossesSurvived(), 0);
  v1::CheckpointRequest named;
  named.set_name("c");
  Must(checkpoints.Delete(*store_, named));
  ASSERT_OK(store_.Heal());
  EXPECT_EQ(LossesSurvived(), 2);
  Wipe({3, 4});
  ASSERT_OK(Reopen());
}

TEST_F(RedundancyTest, ADriveThatMissedADropLosesThoseFilesWhenItIsBack) {
  const std::string file = RowFile();
  store_.drive(2).SetFaults({.writes = 1});
  ASSERT_OK(store_->DropNamespace("default", 0));
  store_.drive(2).SetFaults({});
  // A removal that fails may take effect all the same.
  ASSERT_OK(store_.drive(2).Put(file, "missed"));
  EXPECT_EQ(Must(store_.drive(2).List("")).size(), 4);
  ASSERT_OK(store_.Heal());
  EXPECT_EQ(Must(store_.drive(2).List("")).size(), 3);
}

TEST(RepairTest, APieceThatIsGoneComesBeforeOneOnAFullDrive) {
  const TestMachine machine({2, 2});
  const auto drives = machine.BareDrives();
  ErasureSet files(*drives);
  ASSERT_OK(files.Put("a/file", "rows"));
  drives->Leave(drives->All()[2], absl::ResourceExhaustedError("it is full"));
  ASSERT_OK(machine.drive(3).Remove("a"));
  ASSERT_OK(files.Repair("a/file", /*thorough=*/false, Unpaced));
  for (const size_t lost : {0, 1}) ASSERT_OK(machine.drive(lost).Remove("a"));
  EXPECT_EQ(Must(files.Get("a/file")), "rows");
}

TEST_F(RedundancyTest, AClosedShardNeverBlamesTheDrivesForItsRemovedJournal) {
  const std::shared_ptr<Shard> shard = store_->shards()[0];
  ASSERT_OK(store_->DropNamespace("default", 0));
  EXPECT_THAT(shard->Sync(), FailsWith(StatusCode::kNotFound, "default"));
  EXPECT_EQ(LossesSurvived(), 2);
}

TEST_F(RedundancyTest, AnIdleJournalStaysOneSegmentAsDrivesComeAndGo) {
  for (size_t index = 0; index < 6; ++index) {
    Wipe({index});
    ASSERT_OK(store_.Heal());
  }
  EXPECT_EQ(std::ranges::count_if(
                store_.drive().contents(),
                [](const auto& file) { return file.first.starts_with(kJournalsFolder); }),
            1);
  Train();
  EXPECT_OK(store_->shards()[0]->Sync());
}

TEST_F(RedundancyTest, RotAddsToADriveThatIsLeftOut) {
  const std::string path = RowFile();
  store_.drive(0).SetFaults({.writes = 1});
  ASSERT_OK(store_.Heal());
  EXPECT_EQ(LossesSurvived(), 1);
  store_.drive(1).Flip(path, 200);
  ASSERT_OK(store_->storage().pieces().Scrub(path, [](uint64_t) { return true; }));
  EXPECT_EQ(LossesSurvived(), 0);
}

TEST_F(RedundancyTest, AFileThatRotHasTakenStaysLost) {
  const std::string path = RowFile();
  for (const size_t index : {0, 1, 2}) store_.drive(index).Flip(path, 200);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(store_.work_folder())) {
    if (entry.path().extension() == ".sst") std::fstream(entry.path()) << "rot";
  }
  EXPECT_THAT(store_.Heal(), FailsWith(StatusCode::kDataLoss, "too many pieces"));
  EXPECT_THAT(store_->healer().Heal(/*thorough=*/false), FailsWith(StatusCode::kDataLoss, path));
  EXPECT_EQ(LossesSurvived(), 0);
}

TEST_F(RedundancyTest, ARestoreThatIsRepeatedOutranksTheJournalsOfItsFailedAttempts) {
  Checkpoints checkpoints;
  const auto listen = [](const auto&) { return true; };
  v1::CreateCheckpointRequest create;
  create.set_name("c");
  ASSERT_OK(checkpoints.Create(*store_, create, listen));
  v1::RestoreCheckpointRequest restore;
  restore.set_name("c");
  FaultyDrive::Contents leftovers;
  for (int writes = 0; store_.space()->generation() == 1; writes += 10) {
    store_.drive().DieAfter(writes);
    checkpoints.Restore(*store_, restore, listen).IgnoreError();
    leftovers.merge(store_.drive().contents());
    ASSERT_OK(Reopen());
  }
  Train();
  store_.Kill();
  store_.drive().Become(leftovers);
  ASSERT_OK(Reopen());
}

TEST(DriveCatalogTest, FailedCommitsOnADriveThatWasAwayNeverOutrankLaterOnes) {
  TestMachine machine({2, 1});
  const auto put = [](Storage& storage, const std::string& value) {
    return storage.catalog().Commit({.puts = {{"key", value}}}).status();
  };
  auto storage = Must(machine.Open());
  ASSERT_OK(put(*storage, "first"));
  const auto before = machine.contents();
  for (int i = 0; i < 10; ++i) ASSERT_OK(put(*storage, "reached one drive"));
  const FaultyDrive::Contents away = machine.drive(0).contents();
  machine.Become({{}, before[1], before[2]});
  ASSERT_OK(put(*Must(machine.Open()), "acknowledged"));
  machine.drive(0).Become(away);
  EXPECT_EQ(Must(Must(machine.Open())->catalog().Get("key")).value, "acknowledged");
}

TEST_F(RedundancyTest, ParityThatWasLoweredAndRaisedCountsOnlyAfterAHealing) {
  ASSERT_OK(store_->storage().drive_catalog()->SetParity(0));
  Train();
  ASSERT_OK(store_->shards()[0]->Snapshot());
  ASSERT_OK(store_->storage().drive_catalog()->SetParity(2));
  EXPECT_EQ(LossesSurvived(), 0);
  ASSERT_OK(store_.Heal());
  EXPECT_EQ(LossesSurvived(), 2);
}

TEST(AddedDrivesTest, DeathAtAnyOperationLeavesAStoreThatOpens) {
  TestStore single({.shards = 1});
  Must(single->CreateTable("", Counter("t", 1)));
  ASSERT_OK(single.Update(Increment(Range(100))));
  ASSERT_OK(single->shards()[0]->Snapshot());
  ASSERT_OK(single.Update(Increment(Range(100))));
  single.Kill();
  TestStore grown({.shards = 1}, 1, {2, 1});
  for (int operations = 0;; ++operations) {
    SCOPED_TRACE(operations);
    grown.Kill();
    ASSERT_OK(RemoveLocal(grown.work_folder()));
    grown.machine().Become({single.drive().contents(), {}, {}});
    grown.drive().DieAfter(operations);
    const bool has_survived = grown.Open().ok() && !grown.drive().dead();
    grown.Kill();
    const auto left = grown.machine().contents();
    // Without the first drive it may refuse to start, but must not forget that drive's files.
    grown.drive().Become({});
    if (grown.Open().ok() && !grown->namespaces().empty()) {
      EXPECT_THAT(Must(grown.Lookup("t", Range(100))), Each(2));
    }
    grown.Kill();
    ASSERT_OK(RemoveLocal(grown.work_folder()));
    grown.machine().Become(left);
    ASSERT_OK(grown.Open());
    ASSERT_THAT(Must(grown.Lookup("t", Range(100))), Each(2));
    if (has_survived) break;
  }
}

}  // namespace
}  // namespace embank
