// A Drive in memory that does the worst that Drive's contract allows.

#pragma once

#include <atomic>
#include <limits>
#include <map>
#include <memory>
#include <random>
#include <string>

#include "absl/synchronization/mutex.h"
#include "storage/drive/drive.h"

namespace embank {

class FaultyDrive final : public Drive {
 public:
  // The chance that each operation of a kind fails, with EIO or ENOSPC. An append that fails
  // leaves a random prefix, a Put or Remove may take effect all the same, and the bytes of a
  // failed sync never reach the disk, whatever later syncs report.
  struct Faults {
    double writes = 0;
    double syncs = 0;
  };

  explicit FaultyDrive(uint64_t seed = 1, std::string name = "memory")
      : name_(std::move(name)), random_(seed) {}

  void SetFaults(Faults faults);
  void SetFreeBytes(uint64_t bytes);

  // The process dies in the middle of a later operation: that fails, and so do all after it
  // without any effect, until Revive.
  void DieAfter(int operations) { *operations_left_ = operations; }
  void Revive() { DieAfter(std::numeric_limits<int>::max()); }
  bool dead() const { return *operations_left_ < 0; }
  // Counts operations with another drive, so that the process dies for both at once.
  void ShareProcessWith(const FaultyDrive& other) { operations_left_ = other.operations_left_; }

  // Each file loses some of its unsynced bytes, from the end or the middle, or its unsynced name.
  void LosePower();

  // While it is deaf, opening and reading files get no answer.
  void Deafen(bool deaf) { *deaf_ = deaf; }

  // Every write to a hung drive waits.
  void Hang(bool hung);

  // Every file by path, and making the drive hold just those, as if it were swapped for another.
  // Writers that are open fail their next sync, and a Put fails until it is locked anew.
  using Contents = std::map<std::string, std::string>;
  Contents contents() const;
  void Become(const Contents& contents);

  // Changes one bit of a file, in place.
  void Flip(const std::string& path, size_t offset);

  std::string Describe(const std::string& path) const override { return name_ + ":" + path; }
  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) override;
  absl::StatusOr<std::unique_ptr<FileWriter>> Draft(const std::string& path) override;
  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override;
  absl::Status Put(const std::string& path, absl::string_view contents) override;
  absl::Status Sync(const std::string& path) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override;
  absl::Status Remove(const std::string& path) override;
  absl::StatusOr<uint64_t> FreeBytes() override;
  absl::Status Link(const std::string& from, const std::string& to) override;
  absl::Status Lock(bool create) override;
  absl::Status CheckLock() override;

 private:
  struct File;
  class Writer;
  class DraftWriter;

  // Decides the fate of one operation.
  struct Fate {
    absl::Status status;
    bool may_act = true;  // False once the process is dead.
  };
  Fate Decide(double chance) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  bool Acts(const Fate& fate) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status SyncFile(File& file) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const std::string name_;
  std::shared_ptr<std::atomic<int64_t>> operations_left_ =
      std::make_shared<std::atomic<int64_t>>(std::numeric_limits<int>::max());
  mutable absl::Mutex mu_;
  bool answering_ ABSL_GUARDED_BY(mu_) = true;
  std::mt19937_64 random_ ABSL_GUARDED_BY(mu_);
  Faults faults_ ABSL_GUARDED_BY(mu_);
  bool locked_ ABSL_GUARDED_BY(mu_) = false;
  bool swapped_ ABSL_GUARDED_BY(mu_) = false;  // Since the last Lock.
  uint64_t free_bytes_ ABSL_GUARDED_BY(mu_) = uint64_t{1} << 40;
  std::map<std::string, std::shared_ptr<File>> files_ ABSL_GUARDED_BY(mu_);
  const std::shared_ptr<std::atomic<bool>> deaf_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace embank
