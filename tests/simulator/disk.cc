#include "tests/simulator/disk.h"

#include <cerrno>
#include <utility>

#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"
#include "tests/simulator/chance.h"

namespace embank::sim {

class Disk::Writer final : public FileWriter {
 public:
  Writer(Disk& disk, std::string path, std::unique_ptr<FileWriter> file, bool is_draft)
      : disk_(disk), path_(std::move(path)), file_(std::move(file)), is_draft_(is_draft) {}

  absl::Status Append(std::span<const absl::string_view> parts) override {
    return disk_.Perform(is_draft_ ? Operation::kUpload : Operation::kAppend, path_,
                         [&] { return file_->Append(parts); });
  }
  absl::Status Sync() override {
    return disk_.Perform(is_draft_ ? Operation::kReplace : Operation::kSync, path_,
                         [&] { return file_->Sync(); });
  }

 private:
  Disk& disk_;
  const std::string path_;
  const std::unique_ptr<FileWriter> file_;
  const bool is_draft_;
};

Disk::Disk(const std::string& name) : files_(RandomBits(), name) {}

void Disk::CrashAt(Operation operation, std::function<void()> crash) {
  crash_operation_ = operation;
  crash_ = std::move(crash);
}

absl::Status Disk::Perform(Operation operation, const std::string& path,
                           absl::FunctionRef<absl::Status()> act) {
  const bool is_durable = operation == Operation::kSync || operation == Operation::kReplace ||
                          operation == Operation::kRemove;
  const bool takes_space = operation == Operation::kAppend || operation == Operation::kUpload ||
                           operation == Operation::kReplace;
  absl::Duration time = (is_durable ? absl::Milliseconds(4) : absl::Microseconds(60)) + slowness_;
  time *= Fraction();
  if (takes_space && path.ends_with(".sst")) time += upload_delay_;

  const bool acts_first = Chance(0.5);
  if (!acts_first) Sleep(time);
  if (crash_ && operation == crash_operation_) {
    files_.DieAfter(Between(0, 1));
    if (Chance(0.7)) act().IgnoreError();
    files_.Revive();
    std::exchange(crash_, nullptr)();
  }
  absl::Status outcome = full_ && takes_space ? FileError("write", Describe(path), ENOSPC) : act();
  if (acts_first) Sleep(time);
  return outcome;
}

absl::StatusOr<std::unique_ptr<FileWriter>> Disk::StartFile(const std::string& path,
                                                            bool is_draft) {
  std::unique_ptr<FileWriter> file;
  RETURN_IF_ERROR(Perform(is_draft ? Operation::kUpload : Operation::kAppend, path, [&] {
    ASSIGN_OR_RETURN(file, is_draft ? files_.Draft(path) : files_.Create(path));
    return absl::OkStatus();
  }));
  return std::make_unique<Writer>(*this, path, std::move(file), is_draft);
}

absl::StatusOr<std::unique_ptr<FileWriter>> Disk::Create(const std::string& path) {
  return StartFile(path, /*is_draft=*/false);
}

absl::StatusOr<std::unique_ptr<FileWriter>> Disk::Draft(const std::string& path) {
  return StartFile(path, /*is_draft=*/true);
}

absl::StatusOr<std::unique_ptr<FileReader>> Disk::Open(const std::string& path) {
  absl::StatusOr<std::unique_ptr<FileReader>> file;
  RETURN_IF_ERROR(
      Perform(Operation::kRead, path, [&] { return (file = files_.Open(path)).status(); }));
  return file;
}

absl::Status Disk::Put(const std::string& path, absl::string_view contents) {
  return Perform(Operation::kReplace, path, [&] { return files_.Put(path, contents); });
}

absl::Status Disk::Sync(const std::string& path) {
  return Perform(Operation::kSync, path, [&] { return files_.Sync(path); });
}

absl::StatusOr<std::vector<std::string>> Disk::List(const std::string& folder) {
  absl::StatusOr<std::vector<std::string>> names;
  RETURN_IF_ERROR(
      Perform(Operation::kRead, folder, [&] { return (names = files_.List(folder)).status(); }));
  return names;
}

absl::Status Disk::Remove(const std::string& path) {
  return Perform(Operation::kRemove, path, [&] { return files_.Remove(path); });
}

absl::StatusOr<uint64_t> Disk::FreeBytes() { return full_ ? 0 : 1024 * kGiB; }

absl::Status Disk::Link(const std::string& from, const std::string& to) {
  return Perform(Operation::kReplace, to, [&] { return files_.Link(from, to); });
}

}  // namespace embank::sim
