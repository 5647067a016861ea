#include "tests/support/faulty_drive.h"

#include <algorithm>
#include <cerrno>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"
#include "storage/drive/unreachable.h"

namespace embank {
namespace {

class Reader final : public FileReader {
 public:
  Reader(std::string contents, std::shared_ptr<const std::atomic<bool>> deaf)
      : contents_(std::move(contents)), deaf_(std::move(deaf)) {}

  uint64_t size() const override { return contents_.size(); }

  absl::Status Read(uint64_t offset, std::span<char> out) const override {
    if (*deaf_) return MarkUnreachable(absl::UnavailableError("no answer"));
    if (offset + out.size() > size()) return absl::OutOfRangeError("past the end");
    contents_.copy(out.data(), out.size(), offset);
    return absl::OkStatus();
  }

 private:
  const std::string contents_;
  const std::shared_ptr<const std::atomic<bool>> deaf_;
};

}  // namespace

struct FaultyDrive::File {
  std::string contents;
  size_t synced_bytes = 0;
  bool name_synced = false;
  std::vector<std::pair<size_t, size_t>> never_written;  // The ranges of failed syncs.
  absl::Status unreported;

  void Zero(size_t begin, size_t end) { contents.replace(begin, end - begin, end - begin, '\0'); }
  void DropCache() {
    for (const auto& [begin, end] : std::exchange(never_written, {})) Zero(begin, end);
  }
};

class FaultyDrive::Writer final : public FileWriter {
 public:
  Writer(FaultyDrive& drive, std::shared_ptr<File> file) : drive_(drive), file_(std::move(file)) {}

  absl::Status Append(std::span<const absl::string_view> parts) override {
    std::string bytes;
    for (const absl::string_view part : parts) bytes += std::string(part);
    const absl::MutexLock lock(&drive_.mu_);
    const Fate fate = drive_.Decide(drive_.faults_.writes);
    if (!drive_.Acts(fate)) bytes.resize(fate.may_act ? drive_.random_() % (bytes.size() + 1) : 0);
    file_->contents += bytes;
    return fate.status;
  }

  absl::Status Sync() override {
    const absl::MutexLock lock(&drive_.mu_);
    absl::Status synced = drive_.SyncFile(*file_);
    // As on Linux, a failure that another caller met is reported here too, once.
    synced.Update(std::exchange(file_->unreported, {}));
    return synced;
  }

 private:
  FaultyDrive& drive_;
  const std::shared_ptr<File> file_;
};

class FaultyDrive::DraftWriter final : public FileWriter {
 public:
  DraftWriter(FaultyDrive& drive, std::string path, std::unique_ptr<FileWriter> draft)
      : drive_(drive), path_(std::move(path)), draft_(std::move(draft)) {}

  absl::Status Append(std::span<const absl::string_view> parts) override {
    return draft_->Append(parts);
  }

  absl::Status Sync() override {
    RETURN_IF_ERROR(draft_->Sync());
    const absl::MutexLock lock(&drive_.mu_);
    const Fate fate = drive_.Decide(drive_.faults_.writes);
    if (!drive_.Acts(fate)) return fate.status;
    auto draft = drive_.files_.extract(path_ + kDraftSuffix);
    if (!draft) return FileError("replace", path_, ENOENT);
    drive_.files_[path_] = std::move(draft.mapped());
    return fate.status;
  }

 private:
  FaultyDrive& drive_;
  const std::string path_;
  const std::unique_ptr<FileWriter> draft_;
};

void FaultyDrive::Hang(bool hung) {
  const absl::MutexLock lock(&mu_);
  answering_ = !hung;
}

FaultyDrive::Contents FaultyDrive::contents() const {
  const absl::MutexLock lock(&mu_);
  Contents all;
  for (const auto& [path, file] : files_) all[path] = file->contents;
  return all;
}

void FaultyDrive::Become(const Contents& contents) {
  const absl::MutexLock lock(&mu_);
  for (const auto& [path, file] : std::exchange(files_, {})) {
    file->unreported = FileError("find", path, ENOENT);
  }
  swapped_ = locked_;
  for (const auto& [path, bytes] : contents) {
    files_[path] = std::make_shared<File>(File{bytes, bytes.size(), true});
  }
}

void FaultyDrive::Flip(const std::string& path, size_t offset) {
  const absl::MutexLock lock(&mu_);
  files_.at(path)->contents.at(offset) ^= 4;
}

void FaultyDrive::SetFaults(Faults faults) {
  const absl::MutexLock lock(&mu_);
  faults_ = faults;
}

void FaultyDrive::SetFreeBytes(uint64_t bytes) {
  const absl::MutexLock lock(&mu_);
  free_bytes_ = bytes;
}

FaultyDrive::Fate FaultyDrive::Decide(double chance) {
  mu_.Await(absl::Condition(&answering_));
  if (const int64_t left = --*operations_left_; left < 0) {
    return {absl::UnavailableError("the process is dead"), left == -1};
  }
  if (!std::bernoulli_distribution(chance)(random_)) return {};
  return {FileError("write", name_, random_() % 2 == 0 ? EIO : ENOSPC)};
}

bool FaultyDrive::Acts(const Fate& fate) {
  return fate.status.ok() || (fate.may_act && random_() % 2 == 0);
}

absl::Status FaultyDrive::SyncFile(File& file) {
  const Fate fate = Decide(faults_.syncs);
  if (!fate.status.ok() && dead()) return fate.status;
  if (fate.status.ok()) {
    file.name_synced = true;
  } else {
    file.never_written.emplace_back(file.synced_bytes, file.contents.size());
    file.unreported = fate.status;
  }
  file.synced_bytes = file.contents.size();
  return fate.status;
}

void FaultyDrive::LosePower() {
  const absl::MutexLock lock(&mu_);
  for (auto it = files_.begin(); it != files_.end();) {
    File& file = *it->second;
    if (!file.name_synced && random_() % 3 == 0) {
      it = files_.erase(it);
      continue;
    }
    file.DropCache();
    std::uniform_int_distribution<size_t> unsynced(file.synced_bytes, file.contents.size());
    const auto [begin, end] = std::minmax({unsynced(random_), unsynced(random_)});
    if (random_() % 2 == 0) {
      file.contents.resize(begin);
    } else {
      file.Zero(begin, end);
    }
    file.synced_bytes = file.contents.size();
    file.name_synced = true;
    ++it;
  }
}

absl::StatusOr<std::unique_ptr<FileWriter>> FaultyDrive::Create(const std::string& path) {
  const absl::MutexLock lock(&mu_);
  const Fate fate = Decide(faults_.writes);
  if (Acts(fate)) files_[path] = std::make_shared<File>();
  if (!fate.status.ok()) return fate.status;
  return std::make_unique<Writer>(*this, files_[path]);
}

absl::StatusOr<std::unique_ptr<FileWriter>> FaultyDrive::Draft(const std::string& path) {
  ASSIGN_OR_RETURN(auto draft, Create(path + kDraftSuffix));
  return std::make_unique<DraftWriter>(*this, path, std::move(draft));
}

absl::StatusOr<std::unique_ptr<FileReader>> FaultyDrive::Open(const std::string& path) {
  const absl::MutexLock lock(&mu_);
  if (*deaf_) return MarkUnreachable(absl::UnavailableError("no answer"));
  if (!files_.contains(path)) return FileError("open", path, ENOENT);
  return std::make_unique<Reader>(files_[path]->contents, deaf_);
}

absl::Status FaultyDrive::Put(const std::string& path, absl::string_view contents) {
  RETURN_IF_ERROR(CheckLock());
  const absl::MutexLock lock(&mu_);
  const Fate fate = Decide(faults_.writes);
  if (Acts(fate)) {
    files_[path] = std::make_shared<File>(File{std::string(contents), contents.size(), true});
  }
  return fate.status;
}

absl::Status FaultyDrive::Sync(const std::string& path) {
  const absl::MutexLock lock(&mu_);
  if (!files_.contains(path)) return FileError("open", path, ENOENT);
  absl::Status synced = SyncFile(*files_[path]);
  if (synced.ok()) files_[path]->DropCache();
  return synced;
}

absl::StatusOr<std::vector<std::string>> FaultyDrive::List(const std::string& folder) {
  const absl::MutexLock lock(&mu_);
  std::set<std::string> names;
  for (const auto& [path, file] : files_) {
    absl::string_view rest = path;
    if (folder.empty() || absl::ConsumePrefix(&rest, folder + "/")) {
      names.emplace(rest.substr(0, rest.find('/')));
    }
  }
  return std::vector(names.begin(), names.end());
}

absl::Status FaultyDrive::Remove(const std::string& path) {
  const absl::MutexLock lock(&mu_);
  const Fate fate = Decide(faults_.writes);
  if (Acts(fate)) {
    std::erase_if(files_, [&](const auto& item) {
      return item.first == path || absl::StartsWith(item.first, path + "/");
    });
  }
  return fate.status;
}

absl::Status FaultyDrive::Link(const std::string& from, const std::string& to) {
  const absl::MutexLock lock(&mu_);
  const Fate fate = Decide(faults_.writes);
  if (!files_.contains(from)) return FileError("link", from, ENOENT);
  if (Acts(fate)) files_[to] = files_[from];
  return fate.status;
}

absl::Status FaultyDrive::Lock(bool /*create*/) {
  const absl::MutexLock lock(&mu_);
  locked_ = true;
  swapped_ = false;
  return absl::OkStatus();
}

absl::Status FaultyDrive::CheckLock() {
  const absl::MutexLock lock(&mu_);
  return swapped_ ? FileError("find", name_, ENOENT) : absl::OkStatus();
}

absl::StatusOr<uint64_t> FaultyDrive::FreeBytes() {
  const absl::MutexLock lock(&mu_);
  return free_bytes_;
}

}  // namespace embank
