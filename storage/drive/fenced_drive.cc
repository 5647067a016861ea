#include "storage/drive/fenced_drive.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "storage/base/bytes.h"
#include "storage/base/envelope.h"
#include "storage/base/log.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

constexpr absl::string_view kFenceMagic = "EMBKFENC";

std::string FenceIn(const std::string& folder) { return folder + "/fence"; }

// Writers share the lock while they write, so that none is under way once Fence has returned.
struct Gate {
  absl::Status Admit(uint64_t callers) const ABSL_SHARED_LOCKS_REQUIRED(mu) {
    if (callers >= epoch) return absl::OkStatus();
    return absl::AbortedError(
        absl::StrFormat("epoch %d is over, as another server has fenced the journal with epoch %d",
                        callers, epoch));
  }

  Mutex mu;
  uint64_t epoch ABSL_GUARDED_BY(mu) = 0;
};

class FencedWriter final : public FileWriter {
 public:
  FencedWriter(std::unique_ptr<FileWriter> file, std::shared_ptr<Gate> gate, uint64_t epoch)
      : file_(std::move(file)), gate_(std::move(gate)), epoch_(epoch) {}

  absl::Status Append(std::span<const absl::string_view> parts) override {
    const ReaderMutexLock lock(&gate_->mu);
    RETURN_IF_ERROR(gate_->Admit(epoch_));
    return file_->Append(parts);
  }
  absl::Status Sync() override { return file_->Sync(); }
  absl::Status AppendAndSync(std::span<const absl::string_view> parts) override {
    const ReaderMutexLock lock(&gate_->mu);
    RETURN_IF_ERROR(gate_->Admit(epoch_));
    return file_->AppendAndSync(parts);
  }

 private:
  const std::unique_ptr<FileWriter> file_;
  const std::shared_ptr<Gate> gate_;
  const uint64_t epoch_;
};

class FencedDrive final : public Drive {
 public:
  explicit FencedDrive(std::shared_ptr<Drive> drive) : drive_(std::move(drive)) {}

  absl::Status Fence(const std::string& folder, uint64_t epoch) override {
    ASSIGN_OR_RETURN(const auto gate, GateOf(folder));
    const MutexLock lock(&gate->mu);
    RETURN_IF_ERROR(gate->Admit(epoch));
    gate->epoch = epoch;
    std::string bytes;
    AppendNumber(bytes, epoch);
    return drive_->Put(FenceIn(folder), Seal(kFenceMagic, bytes));
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) override {
    const std::optional<uint64_t> epoch = EpochOf(path.substr(path.rfind('/') + 1));
    if (!epoch) return drive_->Create(path);
    ASSIGN_OR_RETURN(const auto gate, GateOf(ParentOf(path)));
    const ReaderMutexLock lock(&gate->mu);
    RETURN_IF_ERROR(gate->Admit(*epoch));
    ASSIGN_OR_RETURN(auto file, drive_->Create(path));
    return std::make_unique<FencedWriter>(std::move(file), gate, *epoch);
  }

  absl::Status Remove(const std::string& path) override {
    {
      const MutexLock lock(&mu_);
      std::erase_if(gates_, [&](const auto& item) { return item.first.starts_with(path); });
    }
    return drive_->Remove(path);
  }

  std::string Describe(const std::string& path) const override { return drive_->Describe(path); }
  absl::StatusOr<std::unique_ptr<FileWriter>> Draft(const std::string& path) override {
    return drive_->Draft(path);
  }
  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override {
    return drive_->Open(path);
  }
  absl::Status Put(const std::string& path, absl::string_view contents) override {
    return drive_->Put(path, contents);
  }
  absl::Status Sync(const std::string& path) override { return drive_->Sync(path); }
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    return drive_->List(folder);
  }
  absl::Status Link(const std::string& from, const std::string& to) override {
    return drive_->Link(from, to);
  }
  absl::StatusOr<Filesystem> FindFilesystem() override { return drive_->FindFilesystem(); }
  absl::StatusOr<uint64_t> FreeBytes() override {
    RETURN_IF_ERROR(drive_->CheckLock());
    return drive_->FreeBytes();
  }

 private:
  absl::StatusOr<std::shared_ptr<Gate>> GateOf(const std::string& folder) ABSL_LOCKS_EXCLUDED(mu_) {
    const MutexLock lock(&mu_);
    if (const auto known = gates_.find(folder); known != gates_.end()) return known->second;
    ASSIGN_OR_RETURN(const uint64_t epoch, ReadFence(*drive_, folder));
    auto gate = gates_[folder] = std::make_shared<Gate>();
    const MutexLock gate_lock(&gate->mu);
    gate->epoch = epoch;
    return gate;
  }

  const std::shared_ptr<Drive> drive_;
  Mutex mu_;
  std::map<std::string, std::shared_ptr<Gate>> gates_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

std::shared_ptr<Drive> NewFencedDrive(std::shared_ptr<Drive> drive) {
  return std::make_shared<FencedDrive>(std::move(drive));
}

absl::StatusOr<uint64_t> ReadFence(Drive& drive, const std::string& folder) {
  const absl::StatusOr<std::string> sealed = drive.Get(FenceIn(folder));
  if (absl::IsNotFound(sealed.status())) return 0;
  RETURN_IF_ERROR(sealed.status());
  const absl::StatusOr<absl::string_view> bytes = Unseal(kFenceMagic, *sealed, FenceIn(folder));
  if (bytes.ok() && bytes->size() == sizeof(uint64_t)) return NumberAt<uint64_t>(*bytes, 0);
  ASSIGN_OR_RETURN(const std::vector<std::string> names, drive.List(folder));
  uint64_t highest = 0;
  for (const std::string& name : names) highest = std::max(highest, EpochOf(name).value_or(0));
  LogWarning(absl::StrFormat("%s is damaged, and is taken to be at epoch %d",
                             drive.Describe(FenceIn(folder)), highest));
  return highest;
}

}  // namespace embank
