#include "tests/support/test_machine.h"

namespace embank {

TestMachine::TestMachine(ErasureLayout layout, uint64_t seed)
    : layout_(layout),
      options_{.assembly = {.parity = layout.m}, .drive_timeout = absl::Minutes(1)} {
  for (int index = 0; index < layout.pieces(); ++index) {
    drives_.push_back(std::make_shared<FaultyDrive>(seed + 1000 * index, absl::StrCat("d", index)));
    drives_.back()->ShareProcessWith(*drives_.front());
  }
}

absl::StatusOr<std::unique_ptr<Storage>> TestMachine::Open() const {
  return Storage::Open({drives_.begin(), drives_.end()}, options_);
}

std::unique_ptr<DriveSet> TestMachine::BareDrives() const {
  auto drives = std::make_unique<DriveSet>(
      std::vector<std::shared_ptr<Drive>>(drives_.begin(), drives_.end()), options_.drive_timeout,
      options_.boot);
  drives->Shape(layout_);
  for (size_t index = 0; index < drives_.size(); ++index) drives->Join(index, kGiB);
  return drives;
}

void TestMachine::LosePower() {
  for (const auto& drive : drives_) drive->LosePower();
  Reboot();
}

std::vector<FaultyDrive::Contents> TestMachine::contents() const {
  std::vector<FaultyDrive::Contents> all(drives_.size());
  std::ranges::transform(drives_, all.begin(), &FaultyDrive::contents);
  return all;
}

void TestMachine::Become(const std::vector<FaultyDrive::Contents>& contents) const {
  for (size_t index = 0; index < drives_.size(); ++index) drives_[index]->Become(contents[index]);
}

}  // namespace embank
