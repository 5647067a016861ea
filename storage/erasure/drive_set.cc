#include "storage/erasure/drive_set.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "storage/base/clock.h"
#include "storage/drive/unreachable.h"

namespace embank {
namespace {

class ReaderWithTimeout final : public FileReader {
 public:
  ReaderWithTimeout(DriveSet& drives, DriveRef ref, std::shared_ptr<const FileReader> file)
      : drives_(drives), ref_(ref), file_(std::move(file)) {}

  uint64_t size() const override { return file_->size(); }

  absl::Status Read(uint64_t offset, std::span<char> out) const override {
    // A read that times out goes on, and must not write to the caller's memory.
    const std::shared_ptr<char[]> buffer(new char[out.size()]);  // NOLINT(*-avoid-c-arrays)
    RETURN_IF_ERROR(drives_.Run({&ref_, 1}, DriveAccess::kRead,
                                [file = file_, offset, buffer, size = out.size()](Drive&, size_t) {
                                  return file->Read(offset, {buffer.get(), size});
                                })[0]);
    std::copy_n(buffer.get(), out.size(), out.begin());
    return absl::OkStatus();
  }

 private:
  DriveSet& drives_;
  const DriveRef ref_;
  const std::shared_ptr<const FileReader> file_;
};

}  // namespace

DriveSet::DriveSet(const std::vector<std::shared_ptr<Drive>>& drives, absl::Duration timeout,
                   uint32_t boot)
    : policy_(drives.size() == 1 ? kSingleDrivePolicy : kLocalDrivesPolicy),
      unstriped_drive_(policy_.stripes_data ? nullptr : drives[0].get()),
      timeout_(timeout) {
  for (const std::shared_ptr<Drive>& drive : drives)
    Locate(Add(drive, 0, drive->Describe("")), "", boot);
}

DriveSet::DriveSet(ErasureLayout layout, absl::Duration timeout)
    : policy_(kClusterDrivesPolicy), timeout_(timeout), pieces_({layout.k, layout.m}) {}

void DriveSet::Shape(ErasureLayout layout) {
  const std::array pieces = {layout.k, layout.m};
  if (pieces_.exchange(pieces) != pieces) NoteReshaped();
}

std::string DriveSet::Describe(const std::string& path) const {
  if (!policy_.stripes_data) return unstriped_drive_->Describe(path);
  return path.empty() ? "the set of drives" : path + " on the drives";
}

DriveSet::Choice DriveSet::Choose(const std::string& key) const {
  const ErasureLayout now = layout();
  DriveRefs refs = policy_.is_elastic ? Rank(key, {}) : InUse();
  refs.resize(std::min<size_t>(refs.size(), now.pieces()));
  return {std::move(refs), now.m};
}

absl::Status DriveSet::CheckQuorum() const {
  // Every update comes here, and reports are costly to copy.
  if (InUse().size() >= quorum().write()) return absl::OkStatus();
  return quorum().CheckWritable(reports());
}

absl::Status DriveSet::Write(const std::string& key,
                             absl::FunctionRef<absl::Status(const Choice&)> write) {
  absl::Status outcome;
  for (size_t attempt = 0; attempt <= size(); ++attempt) {
    const Choice choice = Choose(key);
    // The layout may have changed since the choice.
    if (choice.refs.size() < std::max<size_t>(quorum().write(), choice.parity + 1)) {
      RETURN_IF_ERROR(CheckQuorum());
      outcome = absl::UnavailableError("drives are coming and going; try again");
      continue;
    }
    outcome = write(choice);
    if (outcome.ok() || Choose(key) == choice) break;
  }
  return outcome;
}

std::vector<absl::Status> DriveSet::Dispatch(std::span<const DriveRef> refs, DriveAccess access,
                                             DriveTask task, DriveDispatch dispatch) {
  if (refs.empty()) return {};
  if (policy_.dispatch == DriveDispatch::kInline) return {task(*unstriped_drive_, 0)};
  std::vector<AdmittedCall> calls;
  calls.reserve(refs.size());
  for (const DriveRef ref : refs) calls.push_back(Admit(ref, access));
  std::vector<absl::Status> outcomes;
  outcomes.reserve(refs.size());
  for (std::optional<absl::Status>& outcome :
       RunDriveCalls(std::move(calls), std::move(task),
                     {dispatch, timeout_, static_cast<size_t>(layout().m)})) {
    const DriveRef ref = refs[outcomes.size()];
    if (!outcome) {
      outcome = HandleTimeout(ref.index, access);
    } else if (access == DriveAccess::kWrite && !outcome->ok() && !absl::IsAborted(*outcome)) {
      Leave(ref, *outcome);
    }
    // A local drive that hangs still has its pieces, unlike one that is missing.
    if (IsUnreachable(*outcome) &&
        (policy_.is_remote || reports()[ref.index].state == DriveState::kHung))
      NoteUnreachable(ref.index, *outcome);
    outcomes.push_back(*std::move(outcome));
  }
  return outcomes;
}

absl::Status DriveSet::HandleTimeout(size_t index, DriveAccess access) {
  const std::string message =
      absl::StrFormat("%s has not answered for more than %s", reports()[index].path,
                      absl::FormatDuration(timeout_));
  Leave(All()[index], DriveState::kHung, absl::DeadlineExceededError(message));
  // Any caller but a probe gets Unavailable, which makes clients retry.
  return access == DriveAccess::kProbe ? absl::DeadlineExceededError(message)
                                       : MarkUnreachable(absl::UnavailableError(message));
}

void DriveSet::AwaitIdle(size_t index) const {
  for (const absl::Time deadline = Now() + timeout_; IsBusy(index) && Now() < deadline;)
    Sleep(absl::Milliseconds(1));
}

absl::StatusOr<std::set<std::string>> DriveSet::List(const std::string& folder) {
  std::set<std::string> names;
  std::vector<absl::Status> outcomes;
  for (const auto& listed : Gather<std::vector<std::string>>(
           All(), DriveAccess::kRead,
           [folder](Drive& drive, size_t) { return drive.List(folder); })) {
    if (outcomes.emplace_back(listed.status()).ok()) names.insert(listed->begin(), listed->end());
  }
  RETURN_IF_ERROR(quorum().CheckRead(outcomes));
  return names;
}

absl::Status DriveSet::RemoveIf(const std::string& folder,
                                std::function<bool(const std::string&)> should_remove) {
  // Each removal costs a sync, so a drive is asked to remove only what it has.
  auto remove = [folder, should_remove = std::move(should_remove)](Drive& drive, size_t) {
    ASSIGN_OR_RETURN(const std::vector<std::string> names, drive.List(folder));
    for (const std::string& name : names) {
      if (should_remove(name))
        RETURN_IF_ERROR(drive.Remove(folder.empty() ? name : absl::StrCat(folder, "/", name)));
    }
    return absl::OkStatus();
  };
  return quorum().CheckRead(Run(All(), DriveAccess::kRead, std::move(remove)));
}

std::shared_ptr<const FileReader> DriveSet::WithTimeout(DriveRef ref,
                                                        std::shared_ptr<const FileReader> file) {
  if (policy_.dispatch == DriveDispatch::kInline) return file;
  return std::make_shared<ReaderWithTimeout>(*this, ref, std::move(file));
}

}  // namespace embank
