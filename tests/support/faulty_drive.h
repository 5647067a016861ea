// A Drive in memory that does the worst that Drive's contract allows.

#pragma once

#include <limits>
#include <map>
#include <memory>
#include <random>
#include <string>

#include "absl/synchronization/mutex.h"
#include "storage/drive.h"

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

  explicit FaultyDrive(uint64_t seed = 1) : random_(seed) {}

  void SetFaults(Faults faults);
  void SetFreeBytes(uint64_t bytes);

  // The process dies in the middle of a later operation: that fails, and so do all after it
  // without any effect, until Revive.
  void DieAfter(int operations);
  void Revive() { DieAfter(std::numeric_limits<int>::max()); }
  bool dead() const;

  // Each file loses some of its unsynced bytes, from the end or the middle, or its unsynced name.
  void LosePower();

  std::string Describe(const std::string& path) const override { return "memory:" + path; }
  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) override;
  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override;
  absl::Status Put(const std::string& path, absl::string_view contents) override;
  absl::Status Sync(const std::string& path) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override;
  absl::Status Remove(const std::string& path) override;
  absl::StatusOr<uint64_t> FreeBytes() override;

 private:
  struct File;
  class Writer;

  // Decides the fate of one operation.
  struct Fate {
    absl::Status status;
    bool may_act = true;  // False once the process is dead.
  };
  Fate Decide(double chance) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  bool Acts(const Fate& fate) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status SyncFile(File& file) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  mutable absl::Mutex mu_;
  std::mt19937_64 random_ ABSL_GUARDED_BY(mu_);
  Faults faults_ ABSL_GUARDED_BY(mu_);
  int64_t operations_left_ ABSL_GUARDED_BY(mu_) = std::numeric_limits<int>::max();
  uint64_t free_bytes_ ABSL_GUARDED_BY(mu_) = uint64_t{1} << 40;
  std::map<std::string, std::shared_ptr<File>> files_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
