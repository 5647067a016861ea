#include "storage/drive_set.h"

#include <optional>

#include "absl/strings/str_format.h"
#include "storage/log.h"

namespace embank {
namespace {

// Patience is counted in this many waits, so that a pause of the whole process blames no drive.
constexpr int kWaitsPerPatience = 10;
// When more than m drives are slow, none stands out, and they get this many times the patience.
constexpr int kPatiencesForMany = 6;

class GuardedReader final : public FileReader {
 public:
  GuardedReader(DriveSet& drives, DriveSet::Holder holder, std::shared_ptr<const FileReader> file)
      : drives_(drives), holder_(holder), file_(std::move(file)) {}

  uint64_t size() const override { return file_->size(); }

  absl::Status Read(uint64_t offset, std::span<char> out) const override {
    const std::shared_ptr<char[]> buffer(new char[out.size()]);  // NOLINT(*-avoid-c-arrays)
    RETURN_IF_ERROR(drives_.Run({&holder_, 1}, DriveSet::Access::kRead,
                                [file = file_, offset, buffer, size = out.size()](Drive&, size_t) {
                                  return file->Read(offset, {buffer.get(), size});
                                })[0]);
    std::copy_n(buffer.get(), out.size(), out.begin());
    return absl::OkStatus();
  }

 private:
  DriveSet& drives_;
  const DriveSet::Holder holder_;
  const std::shared_ptr<const FileReader> file_;
};

}  // namespace

// The calls of one Run.
struct DriveSet::Round {
  Round(Task task, size_t calls) : task(std::move(task)), outcomes(calls), pending(calls) {}

  void Finish(size_t place, absl::Status outcome) {
    const absl::MutexLock lock(&mu);
    outcomes[place] = std::move(outcome);
    if (--pending == 0) finished.Signal();
  }

  // Nothing stands for a call that hangs.
  std::vector<std::optional<absl::Status>> Await(absl::Duration patience, size_t parity) {
    const absl::MutexLock lock(&mu);
    for (int waits = 0, lagging = 0; pending > 0 && lagging < kWaitsPerPatience &&
                                     waits < kPatiencesForMany * kWaitsPerPatience;) {
      if (!finished.WaitWithTimeout(&mu, patience / kWaitsPerPatience)) continue;
      ++waits;
      if (pending <= parity) ++lagging;
    }
    return outcomes;
  }

  const Task task;
  absl::Mutex mu;
  absl::CondVar finished;
  std::vector<std::optional<absl::Status>> outcomes ABSL_GUARDED_BY(mu);
  size_t pending ABSL_GUARDED_BY(mu);
};

DriveSet::DriveSet(std::vector<std::shared_ptr<Drive>> drives, absl::Duration patience,
                   uint32_t boot)
    : patience_(patience), boot_(boot) {
  for (std::shared_ptr<Drive>& drive : drives) {
    const std::string path = drive->Describe("");
    standings_.push_back({{path, absl::NotFoundError(path + " has not been looked at")}});
    drives_.push_back(std::make_shared<Member>(std::move(drive)));
  }
}

std::string DriveSet::Describe(const std::string& path) const {
  if (lone() != nullptr) return lone()->Describe(path);
  return path.empty() ? "the set of drives" : path + " on the drives";
}

void DriveSet::Join(size_t index, uint64_t free_bytes) {
  const absl::MutexLock lock(&mu_);
  Standing& standing = standings_[index];
  standing.report.problem = absl::OkStatus();
  standing.report.free_bytes = free_bytes;
  ++standing.tenure;
  ++changes_.joins;
}

void DriveSet::Leave(Holder holder, const absl::Status& problem) {
  const absl::MutexLock lock(&mu_);
  Standing& standing = standings_[holder.index];
  if (standing.tenure != holder.tenure) return;
  if (standing.report.problem.ok()) {
    ++standing.tenure;
    ++standing.report.departures;
    ++changes_.departures;
    LogWarning(absl::StrCat("drive ", standing.report.path, " is left out: ", problem.message()));
  }
  standing.report.problem = problem;
  standing.report.free_bytes = 0;
}

void DriveSet::NoteFreeBytes(size_t index, uint64_t free_bytes) {
  const absl::MutexLock lock(&mu_);
  Report& report = standings_[index].report;
  if (report.problem.ok()) report.free_bytes = free_bytes;
}

DriveSet::Holders DriveSet::All() const {
  const absl::ReaderMutexLock lock(&mu_);
  Holders holders(size());
  for (size_t index = 0; index < size(); ++index)
    holders[index] = {index, standings_[index].tenure};
  return holders;
}

DriveSet::Holders DriveSet::InUse() const {
  const absl::ReaderMutexLock lock(&mu_);
  Holders holders;
  for (size_t index = 0; index < size(); ++index) {
    if (standings_[index].report.problem.ok()) holders.push_back({index, standings_[index].tenure});
  }
  return holders;
}

std::vector<DriveSet::Report> DriveSet::reports() const {
  const absl::ReaderMutexLock lock(&mu_);
  std::vector<Report> all(size());
  std::ranges::transform(standings_, all.begin(), &Standing::report);
  return all;
}

DriveSet::Changes DriveSet::changes() const {
  const absl::ReaderMutexLock lock(&mu_);
  return changes_;
}

absl::Status DriveSet::CheckQuorum() const {
  const size_t in_use = InUse().size();
  if (in_use >= write_quorum()) return absl::OkStatus();
  std::string message = absl::StrFormat(
      "writing needs %d of the store's %d drives, and %d are in use; mend or replace these:",
      write_quorum(), layout_.pieces(), in_use);
  bool full = false;
  for (const Report& report : reports()) {
    if (!report.problem.ok()) absl::StrAppend(&message, "\n  ", report.problem.message());
    full = full || absl::IsResourceExhausted(report.problem);
  }
  return full ? absl::ResourceExhaustedError(message) : absl::UnavailableError(message);
}

absl::Status DriveSet::Write(absl::FunctionRef<absl::Status(const Holders&)> write) {
  absl::Status outcome;
  for (size_t attempt = 0; attempt <= size(); ++attempt) {
    const Holders holders = InUse();
    if (holders.size() < write_quorum()) {
      RETURN_IF_ERROR(CheckQuorum());
      outcome = absl::UnavailableError("drives are coming and going; try again");
      continue;
    }
    outcome = write(holders);
    if (outcome.ok() || InUse() == holders) break;
  }
  return outcome;
}

absl::Status DriveSet::Admit(Holder holder, Access access) const {
  const absl::ReaderMutexLock lock(&mu_);
  const auto& [report, tenure] = standings_[holder.index];
  const absl::Status& problem = report.problem;
  const bool gone = absl::IsNotFound(problem) || absl::IsFailedPrecondition(problem) ||
                    absl::IsAlreadyExists(problem) || absl::IsDeadlineExceeded(problem);
  // A call from an earlier tenure must never land after those of the next.
  const bool idle = drives_[holder.index]->running == 0;
  if (access == Access::kWrite  ? problem.ok() && tenure == holder.tenure
      : access == Access::kRead ? !gone
                                : problem.ok() || idle) {
    ++drives_[holder.index]->running;
    return absl::OkStatus();
  }
  if (access == Access::kProbe) return problem;
  return absl::UnavailableError(absl::StrCat("drive ", report.path, " was left out"));
}

std::vector<absl::Status> DriveSet::Run(std::span<const Holder> holders, Access access, Task task) {
  if (lone() != nullptr && !holders.empty()) return {task(*lone(), 0)};
  const auto round = std::make_shared<Round>(std::move(task), holders.size());
  for (size_t place = 0; place < holders.size(); ++place) {
    if (absl::Status refusal = Admit(holders[place], access); !refusal.ok()) {
      round->Finish(place, std::move(refusal));
      continue;
    }
    RunInBackground([round, place, member = drives_[holders[place].index]] {
      absl::Status outcome = round->task(*member->drive, place);
      --member->running;
      round->Finish(place, std::move(outcome));
    });
  }
  std::vector<absl::Status> outcomes;
  for (std::optional<absl::Status>& outcome : round->Await(patience_, layout_.m)) {
    const Holder holder = holders[outcomes.size()];
    if (!outcome) {
      const std::string message = absl::StrFormat("%s has not answered for more than %s",
                                                  drives_[holder.index]->drive->Describe(""),
                                                  absl::FormatDuration(patience_));
      Leave(All()[holder.index], absl::DeadlineExceededError(message));
      // To any caller but a probe, this is a fault like another, and worth a retry.
      outcome = access == Access::kProbe ? absl::DeadlineExceededError(message)
                                         : absl::UnavailableError(message);
    } else if (access == Access::kWrite && !outcome->ok() && !absl::IsAborted(*outcome)) {
      Leave(holder, *outcome);
    }
    outcomes.push_back(*std::move(outcome));
  }
  return outcomes;
}

absl::Status DriveSet::AllButParity(std::span<const absl::Status> outcomes) const {
  absl::Status first;
  int failures = 0;
  for (const absl::Status& outcome : outcomes) {
    first.Update(outcome);
    if (!outcome.ok() && ++failures > layout_.m) return first;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::vector<std::string>>> DriveSet::List(const std::string& folder) {
  auto results = Gather<std::vector<std::string>>(
      All(), Access::kRead, [folder](Drive& drive, size_t) { return drive.List(folder); });
  std::vector<std::vector<std::string>> lists;
  absl::Status first;
  int answers = 0;
  for (auto& result : results) {
    first.Update(result.status());
    answers += result.ok() ? 1 : 0;
    lists.push_back(std::move(result).value_or(std::vector<std::string>()));
  }
  if (answers < layout_.k) return first;
  return lists;
}

absl::Status DriveSet::Remove(std::vector<std::string> paths) {
  return AllButParity(Run(All(), Access::kRead, [paths = std::move(paths)](Drive& drive, size_t) {
    for (const std::string& path : paths) RETURN_IF_ERROR(drive.Remove(path));
    return absl::OkStatus();
  }));
}

std::shared_ptr<const FileReader> DriveSet::Guard(Holder holder,
                                                  std::shared_ptr<const FileReader> file) {
  if (lone() != nullptr) return file;
  return std::make_shared<GuardedReader>(*this, holder, std::move(file));
}

}  // namespace embank
