// The process dies at each write of a long operation in turn, and the machine loses power. What
// comes back is the old state or the new one.

#include <filesystem>

#include "absl/time/clock.h"
#include "src/checkpoint/checkpoints.h"
#include "src/checkpoint/copy_set.h"
#include "src/checkpoint/transfers.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tables.h"
#include "tests/support/test_store.h"

namespace embank {
namespace {

using testing::AnyOf;
using testing::Each;

bool StayOn(const v1::CheckpointProgress& /*progress*/) { return true; }

// Calls `attempt` with ever later deaths, until it reports that the process has outlived its work.
void AtEveryWrite(absl::FunctionRef<bool(int writes)> attempt) {
  int writes = 0;
  for (; !testing::Test::HasFailure(); ++writes) {
    SCOPED_TRACE(absl::StrCat("after ", writes, " writes"));
    if (attempt(writes)) break;
  }
  EXPECT_GT(writes, 2);
}

// The counter stands at 3, and at 1 and 2 in the checkpoints "a" and "b".
class InterruptionTest : public testing::TestWithParam<int> {
 protected:
  InterruptionTest() {
    Must(store_->CreateTable("", Counter("t", 1)));
    for (const std::string name : {"a", "b", ""}) {
      EXPECT_OK(store_.Update(Increment(Range(50))));
      if (!name.empty()) EXPECT_OK(Create(name));
    }
    EXPECT_OK(store_->Shutdown());
  }

  absl::Status Create(const std::string& name) {
    v1::CreateCheckpointRequest request;
    request.set_name(name);
    request.set_overwrite(true);
    return checkpoints_.Create(*store_, request, StayOn);
  }

  absl::Status Restore(const std::string& name, std::optional<int> shards = std::nullopt) {
    v1::RestoreCheckpointRequest request;
    request.set_name(name);
    if (shards) request.set_shards(*shards);
    return checkpoints_.Restore(*store_, request, StayOn);
  }

  float Count() {
    const std::vector<float> rows = Must(store_.Lookup("t", Range(50)));
    EXPECT_THAT(rows, Each(rows[0]));
    return rows[0];
  }

  // The live counter and that of each checkpoint, which it restores to find out.
  std::string State() {
    std::string state = absl::StrCat(Count());
    const v1::CheckpointList list = Must(Checkpoints::List(*store_, {}));
    for (const v1::CheckpointInfo& checkpoint : list.checkpoints()) {
      EXPECT_OK(Restore(checkpoint.name()));
      absl::StrAppend(&state, " ", checkpoint.name(), Count());
    }
    return state;
  }

  void Interrupt(absl::FunctionRef<absl::Status()> work, const std::string& after) {
    store_.Kill();
    const auto saved = store_.machine().contents();
    AtEveryWrite([&](int writes) {
      store_.Kill();
      store_.machine().Become(saved);
      std::filesystem::remove_all(store_.work_folder());
      EXPECT_OK(store_.Open());
      store_.drive().DieAfter(writes);
      const absl::Status outcome = work();
      const bool outlived = !store_.drive().dead();
      store_.Kill();
      store_.machine().LosePower();
      EXPECT_OK(store_.Open());
      if (HasFailure()) return true;
      if (outlived) EXPECT_OK(outcome);
      EXPECT_THAT(State(), AnyOf(after, outcome.ok() ? after : "3 a1 b2"));
      return outlived;
    });
  }

  const ErasureLayout layout_{1 + GetParam(), GetParam()};
  TestStore store_{{.shards = GetParam() == 0 ? 2U : 1U}, 1, layout_};  // Parity adds many writes.
  Checkpoints checkpoints_;
};

INSTANTIATE_TEST_SUITE_P(Parities, InterruptionTest, testing::Values(0, 1));

TEST_P(InterruptionTest, Checkpoint) {
  Interrupt([&] { return Create("a"); }, "3 b2 a3");
}

TEST_P(InterruptionTest, Restore) {
  Interrupt([&] { return Restore("a"); }, "1 a1 b2");
}

TEST_P(InterruptionTest, RestoreOntoOtherShards) {
  Interrupt([&] { return Restore("b", 1 + GetParam()); }, "2 a1 b2");
}

TEST_P(InterruptionTest, Prune) {
  v1::PruneCheckpointsRequest request;
  request.set_keep(1);
  Interrupt([&] { return checkpoints_.Prune(*store_, request).status(); }, "3 b2");
}

using HealInterruptionTest = InterruptionTest;
INSTANTIATE_TEST_SUITE_P(Parities, HealInterruptionTest, testing::Values(1));

TEST_P(HealInterruptionTest, Heal) {
  store_.Kill();
  store_.drive(1).Become({});
  Interrupt([&] { return store_.Heal(); }, "3 a1 b2");
}

// Copies "a" and "b" over three locations, which die together.
class CopyInterruptionTest : public InterruptionTest {
 protected:
  CopySet Copies() {
    std::vector<CopyLocation> places(3);
    for (size_t i = 0; i < 3; ++i)
      places[i].drive = {std::shared_ptr<Drive>(), &locations_.drive(i)};
    return {places, [](uint64_t, uint64_t) {}};
  }

  absl::StatusOr<std::string> Fetch(const std::string& name, int shard, const std::string& file,
                                    uint64_t offset) {
    v1::ReadCheckpointRequest request;
    request.mutable_checkpoint()->set_name(name);
    request.set_shard(shard);
    request.set_file(file);
    request.set_offset(offset);
    ASSIGN_OR_RETURN(v1::FileChunk chunk, ReadCheckpoint(*store_, request));
    return std::move(*chunk.mutable_data());
  }

  absl::Status Copy(const std::string& name) {
    stored::CheckpointRecord record;
    EXPECT_TRUE(record.ParseFromString(Must(Fetch(name, 0, "", 0))));
    return Copies()
        .Write(record, 1,
               [&](int shard, const std::string& file, CopySet::Visitor visit) {
                 return visit(Must(Fetch(name, shard, file, 0)));
               })
        .status();
  }

  // The copies that are listed. Each must give back the store's own bytes.
  std::string Listed() {
    std::string names;
    CopySet copies = Copies();
    for (const stored::CopyIndex& index : Must(copies.List())) {
      const std::string& name = index.checkpoint().info().name();
      EXPECT_OK(copies.Read(
          index, [](int, const std::string&, uint64_t) { return uint64_t{0}; },
          [&](int shard, const std::string& file, uint64_t offset, absl::string_view bytes) {
            EXPECT_EQ(bytes, Must(Fetch(name, shard, file, offset)));
            return absl::OkStatus();
          }));
      names += name;
    }
    return names;
  }

  void InterruptCopies(absl::FunctionRef<absl::Status()> work, absl::FunctionRef<void()> check) {
    const auto saved = locations_.contents();
    AtEveryWrite([&](int writes) {
      locations_.Become(saved);
      locations_.drive(0).DieAfter(writes);
      const bool outlived = work().ok();
      locations_.drive(0).Revive();
      locations_.LosePower();
      check();
      return outlived;
    });
  }

  TestMachine locations_{{2, 1}};
};

INSTANTIATE_TEST_SUITE_P(Parities, CopyInterruptionTest, testing::Values(0));

TEST_P(CopyInterruptionTest, CopyAndItsResumption) {
  ASSERT_OK(Copy("a"));
  InterruptCopies([&] { return Copy("b"); },
                  [&] {
                    EXPECT_THAT(Listed(), AnyOf("a", "ab"));
                    EXPECT_OK(Copy("b"));
                    EXPECT_EQ(Listed(), "ab");
                    CopySet copies = Copies();
                    EXPECT_OK(copies.Verify(Must(copies.Find("b"))));
                    EXPECT_THAT(copies.problems(), testing::IsEmpty());
                  });
}

TEST_P(CopyInterruptionTest, ACopyWhosePiecesAreDeletedMeanwhileIsNotFinished) {
  ASSERT_OK(Copy("a"));
  stored::CheckpointRecord record;
  ASSERT_TRUE(record.ParseFromString(Must(Fetch("b", 0, "", 0))));
  const auto source = [&](int shard, const std::string& file, CopySet::Visitor visit) {
    if (shard == 1 && Listed() == "a") EXPECT_OK(Copies().Delete({"a"}));
    return visit(Must(Fetch("b", shard, file, 0)));
  };
  EXPECT_THAT(Copies().Write(record, 1, source),
              FailsWith(absl::StatusCode::kAborted, "copy the checkpoint again"));
  EXPECT_EQ(Listed(), "");
  EXPECT_OK(Copy("b"));
  EXPECT_EQ(Listed(), "b");
}

TEST_P(CopyInterruptionTest, ADeletionSparesThePiecesOfACopyThatIsFinishedMeanwhile) {
  ASSERT_OK(Copy("a"));
  CopySet deleting = Copies();
  ASSERT_OK(Copy("b"));
  ASSERT_OK(deleting.Delete({"a"}));
  EXPECT_EQ(Listed(), "b");
}

TEST_P(CopyInterruptionTest, Delete) {
  for (const char* name : {"a", "b"}) ASSERT_OK(Copy(name));
  InterruptCopies([&] { return Copies().Delete({"b"}); },
                  [&] { EXPECT_THAT(Listed(), AnyOf("a", "ab")); });
}

TEST(StagingTest, TheFilesOfARestoreThatIsNotResumedAreRemoved) {
  TestStore store({});
  v1::StageCheckpointRequest part;
  part.set_token(7);
  part.set_file("rows");
  part.set_data("some");
  const absl::Time earlier = absl::Now() - absl::Hours(1);
  ASSERT_OK(StageCheckpoint(*store, part));
  const std::string folder = StagingFolder(*store, 7);
  part.clear_data();
  part.set_offset(4);

  EXPECT_FALSE(RemoveIfUnusedSince(folder, earlier));
  EXPECT_OK(StageCheckpoint(*store, part));
  EXPECT_TRUE(RemoveIfUnusedSince(folder, absl::Now() + absl::Hours(1)));
  EXPECT_THAT(StageCheckpoint(*store, part),
              FailsWith(absl::StatusCode::kFailedPrecondition, "is gone"));
  EXPECT_FALSE(std::filesystem::exists(folder));
}

TEST(StagingTest, FilesThatFillTheDiskAreRemovedAtOnce) {
  TestStore store({});
  v1::StageCheckpointRequest part;
  part.set_token(7);
  part.set_file("rows");
  part.set_data("some");
  ASSERT_OK(StageCheckpoint(*store, part));
  store.drive().SetFreeBytes(0);
  part.set_offset(4);
  EXPECT_THAT(StageCheckpoint(*store, part),
              FailsWith(absl::StatusCode::kResourceExhausted, "full"));
  EXPECT_FALSE(std::filesystem::exists(StagingFolder(*store, 7)));
}

}  // namespace
}  // namespace embank
