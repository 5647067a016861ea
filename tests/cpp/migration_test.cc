// The first start on a store of format 1, killed at each of its operations on the drives.
// test_compatibility.py checks the rows of a start that is left alone.

#include <cstdlib>
#include <filesystem>

#include "storage/drive/folder_drive.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_store.h"

namespace embank {
namespace {

FaultyDrive::Contents ContentsOf(const std::string& folder) {
  const auto drive = NewFolderDrive(folder);
  FaultyDrive::Contents contents;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const std::string path = entry.path().lexically_relative(folder);
    if (entry.is_regular_file()) contents[path] = Must(drive->Get(path));
  }
  return contents;
}

std::map<std::string, TestStore::Rows> RowsOfAllTables(TestStore& store) {
  std::map<std::string, TestStore::Rows> all;
  for (const auto tables = store.space()->tables(); const auto& entry : tables->entries())
    all[entry->table->name()] = store.Retrieve(entry->table->name());
  return all;
}

void CheckEveryKill(ErasureLayout layout, const std::vector<std::string>& folders) {
  const ScratchFolder scratch;
  const std::string unpack = "tar -xJf compatibility/0.1.0/stores.tar.xz -C " + scratch / "";
  ASSERT_EQ(std::system(unpack.c_str()), 0);  // NOLINT(cert-env33-c, concurrency-mt-unsafe)
  std::vector<FaultyDrive::Contents> released(folders.size());
  std::ranges::transform(folders, released.begin(),
                         [&](const std::string& folder) { return ContentsOf(scratch / folder); });
  TestStore store({}, 1, layout);
  const auto go_back = [&] {
    store.Kill();
    std::filesystem::remove_all(store.work_folder());
    store.machine().Become(released);
  };
  go_back();
  ASSERT_OK(store.Open());
  const auto expected = RowsOfAllTables(store);
  ASSERT_FALSE(expected.empty());
  int operations = 0;
  for (bool was_killed = true; was_killed; ++operations) {
    SCOPED_TRACE(operations);
    go_back();
    store.drive().DieAfter(operations);
    store.Open().IgnoreError();
    was_killed = store.drive().dead();
    store.Kill();
    if (operations % 2 == 1) store.machine().LosePower();
    ASSERT_OK(store.Open());
    ASSERT_EQ(RowsOfAllTables(store), expected);
    for (const auto& [path, bytes] : store.drive().contents())
      ASSERT_THAT(path, testing::Not(testing::HasSubstr("/journal/")));
  }
  EXPECT_GT(operations, 20);
}

TEST(MigrationTest, ALoneDriveSurvivesAKillAtAnyPoint) { CheckEveryKill({}, {"lone/drive"}); }

TEST(MigrationTest, SeveralDrivesSurviveAKillAtAnyPoint) {
  CheckEveryKill({2, 1}, {"d0", "d1", "d2"});
}

}  // namespace
}  // namespace embank
