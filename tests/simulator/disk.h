// A simulated disk.

#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "storage/drive/drive.h"
#include "tests/support/faulty_drive.h"

namespace embank::sim {

// Adds time, a lack of space, and crashes in the middle of a write to a FaultyDrive, which holds
// the files and knows what a loss of power does to them.
class Disk final : public Drive {
 public:
  enum class Operation : uint8_t { kRead, kAppend, kSync, kUpload, kReplace, kRemove };

  explicit Disk(const std::string& name);

  FaultyDrive& files() { return files_; }

  // Whether it counts among the losses that the parity has to cover, until the store is healed.
  bool is_damaged() const { return damaged_; }
  void set_damaged(bool damaged) { damaged_ = damaged; }

  // Each operation takes up to this much longer.
  void set_slowness(absl::Duration slowness) { slowness_ = slowness; }
  // Each step of writing a table file takes this much longer.
  void set_upload_delay(absl::Duration delay) { upload_delay_ = delay; }
  // While the disk is full, only syncs and removals succeed.
  void set_full(bool full) { full_ = full; }

  // Calls `crash` just before, during or after the next operation of that kind, which is repeated
  // if `crash` returns. Null calls it off.
  void CrashAt(Operation operation, std::function<void()> crash);

  std::string Describe(const std::string& path) const override { return files_.Describe(path); }
  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) override;
  absl::StatusOr<std::unique_ptr<FileWriter>> Draft(const std::string& path) override;
  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override;
  absl::Status Put(const std::string& path, absl::string_view contents) override;
  absl::Status Sync(const std::string& path) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override;
  absl::Status Remove(const std::string& path) override;
  absl::StatusOr<uint64_t> FreeBytes() override;
  absl::Status Link(const std::string& from, const std::string& to) override;
  absl::Status Lock(bool create) override { return files_.Lock(create); }
  absl::Status CheckLock() override { return files_.CheckLock(); }

 private:
  class Writer;

  // `act` takes effect at the start or at the end of the operation's time.
  absl::Status Perform(Operation operation, const std::string& path,
                       absl::FunctionRef<absl::Status()> act);
  absl::StatusOr<std::unique_ptr<FileWriter>> StartFile(const std::string& path, bool is_draft);

  FaultyDrive files_;
  absl::Duration slowness_;
  absl::Duration upload_delay_;
  bool full_ = false;
  bool damaged_ = false;
  Operation crash_operation_ = Operation::kRead;
  std::function<void()> crash_;
};

}  // namespace embank::sim
