#include "storage/erasure/drive_set.h"

#include <optional>
#include <thread>
#include <tuple>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "storage/base/checksum.h"
#include "storage/base/log.h"
#include "storage/drive/unreachable.h"

namespace embank {
namespace {

// Patience is counted in this many waits, so that a pause of the whole process blames no drive.
constexpr int kWaitsPerPatience = 10;
// When more than m drives are slow, none stands out, and they get this many times the patience.
constexpr int kPatiencesForMany = 6;
// An append on a local disk takes less time than waking a thread. So one thread makes all calls of
// a Run, and others join it only after this long.
constexpr absl::Duration kHeadStart = absl::Microseconds(300);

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

absl::Status AllOf(std::span<const absl::Status> outcomes) {
  absl::Status first;
  for (const absl::Status& outcome : outcomes) first.Update(outcome);
  return first;
}

absl::Status CheckNoneSilent(const DriveSet::Silent& silent, absl::string_view what) {
  if (silent.empty()) return absl::OkStatus();
  std::string message(what);
  for (const auto& [index, silence] : silent) absl::StrAppend(&message, "; ", silence.message());
  return absl::UnavailableError(message);
}

// The calls of one Run.
struct DriveSet::Round {
  Round(Task task, size_t calls) : task(std::move(task)), outcomes(calls), pending(calls) {}

  void Finish(size_t place, absl::Status outcome) {
    const absl::MutexLock lock(&mu);
    outcomes[place] = std::move(outcome);
    if (--pending == 0) finished.Signal();
  }

  // Makes calls that no other thread has taken, until none is left.
  void Work() {
    for (size_t next = 0; (next = taken++) < admitted.size();) {
      const auto& [place, member] = admitted[next];
      absl::Status outcome = task(*member->drive, place);
      --member->running;
      Finish(place, std::move(outcome));
    }
  }

  // Stays awake, since falling asleep and waking would take about as long.
  bool EndsWithin(absl::Duration time) const {
    for (const absl::Time end = absl::Now() + time; pending > 0 && absl::Now() < end;)
      std::this_thread::yield();
    return pending == 0;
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
  std::vector<std::pair<size_t, std::shared_ptr<Member>>> admitted;  // Fixed before any Work.
  std::atomic<size_t> taken = 0;
  absl::Mutex mu;
  absl::CondVar finished;
  std::vector<std::optional<absl::Status>> outcomes ABSL_GUARDED_BY(mu);
  std::atomic<size_t> pending;  // Changes under `mu`.
};

DriveSet::DriveSet(const std::vector<std::shared_ptr<Drive>>& drives, absl::Duration patience,
                   uint32_t boot)
    : is_cluster_(false),
      lone_(drives.size() == 1 ? drives[0].get() : nullptr),
      patience_(patience) {
  for (const std::shared_ptr<Drive>& drive : drives)
    Locate(Add(drive, 0, drive->Describe("")), "", boot);
}

DriveSet::DriveSet(ErasureLayout layout, absl::Duration patience)
    : is_cluster_(true), patience_(patience), layout_(layout) {}

size_t DriveSet::Add(std::shared_ptr<Drive> drive, uint64_t id, const std::string& path) {
  const absl::MutexLock lock(&mu_);
  standings_.push_back({.member = std::make_shared<Member>(std::move(drive)),
                        .report = {.path = path,
                                   .problem = absl::NotFoundError(path + " has not been looked at"),
                                   .left_at = absl::Now()},
                        .id = id});
  return standings_.size() - 1;
}

void DriveSet::Locate(size_t index, std::string zone, uint32_t boot) {
  const absl::MutexLock lock(&mu_);
  standings_[index].zone = std::move(zone);
  standings_[index].boot = boot;
}

void DriveSet::Retire(size_t index, const absl::Status& reason) {
  Leave(All()[index], reason);
  const absl::MutexLock lock(&mu_);
  standings_[index].report.retired = true;
}

uint64_t DriveSet::IdOf(size_t index) const {
  const absl::ReaderMutexLock lock(&mu_);
  return standings_[index].id;
}

size_t DriveSet::size() const {
  const absl::ReaderMutexLock lock(&mu_);
  return standings_.size();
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
    standing.report.left_at = absl::Now();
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

DriveSet::Holder DriveSet::HolderAt(size_t index) const {
  return {index, standings_[index].tenure, standings_[index].boot};
}

DriveSet::Holders DriveSet::All() const {
  const absl::ReaderMutexLock lock(&mu_);
  Holders holders(standings_.size());
  for (size_t index = 0; index < holders.size(); ++index) holders[index] = HolderAt(index);
  return holders;
}

DriveSet::Holders DriveSet::InUse() const {
  const absl::ReaderMutexLock lock(&mu_);
  Holders holders;
  for (size_t index = 0; index < standings_.size(); ++index) {
    if (standings_[index].report.problem.ok()) holders.push_back(HolderAt(index));
  }
  return holders;
}

DriveSet::Holders DriveSet::Choose(const std::string& key) const {
  if (!is_cluster_) return InUse();
  Holders holders = Rank(key, {});
  holders.resize(std::min<size_t>(holders.size(), layout_.pieces()));
  return holders;
}

DriveSet::Holders DriveSet::Rank(const std::string& key, const Holders& taken) const {
  const uint64_t seed = Crc32c(key);
  const absl::ReaderMutexLock lock(&mu_);
  std::map<absl::string_view, int> crowding;
  for (const Holder holder : taken) ++crowding[standings_[holder.index].zone];
  // Each drive draws a lot for the key, so one that comes or goes disturbs no other's place.
  std::vector<std::tuple<int, uint64_t, size_t>> order;
  for (size_t index = 0; index < standings_.size(); ++index) {
    if (!standings_[index].report.problem.ok() ||
        std::ranges::count(taken, index, &Holder::index) > 0)
      continue;
    order.emplace_back(0, standings_[index].id * (2 * seed + 1), index);
  }
  std::ranges::sort(order);
  for (auto& [crowd, lot, index] : order) {
    if (const std::string& zone = standings_[index].zone; !zone.empty()) crowd = crowding[zone]++;
  }
  std::ranges::sort(order);
  Holders holders(order.size());
  for (size_t place = 0; place < order.size(); ++place)
    holders[place] = HolderAt(std::get<2>(order[place]));
  return holders;
}

int DriveSet::margin() const {
  return std::min(layout_.m, static_cast<int>(InUse().size()) - static_cast<int>(read_quorum()));
}

std::vector<DriveSet::Report> DriveSet::reports() const {
  const absl::ReaderMutexLock lock(&mu_);
  std::vector<Report> all(standings_.size());
  std::ranges::transform(standings_, all.begin(), &Standing::report);
  return all;
}

DriveSet::Changes DriveSet::changes() const {
  const absl::ReaderMutexLock lock(&mu_);
  return changes_;
}

void DriveSet::NoteSilence(size_t index, const absl::Status& silence) {
  const absl::MutexLock lock(&mu_);
  standings_[index].last_silence = silence;
  standings_[index].silent_at = ++silences_;
}

DriveSet::Silent DriveSet::SilentSince(uint64_t silences) const {
  const absl::ReaderMutexLock lock(&mu_);
  Silent silent;
  for (size_t index = 0; index < standings_.size(); ++index) {
    const Standing& standing = standings_[index];
    if (standing.silent_at > silences && !standing.report.retired)
      silent[index] = standing.last_silence;
  }
  return silent;
}

void DriveSet::AwaitIdle(size_t index) const {
  const auto is_busy = [&] {
    const absl::ReaderMutexLock lock(&mu_);
    const Standing& standing = standings_[index];
    return standing.member->running > 0 && !absl::IsDeadlineExceeded(standing.report.problem);
  };
  for (const absl::Time deadline = absl::Now() + patience_; is_busy() && absl::Now() < deadline;)
    absl::SleepFor(absl::Milliseconds(1));
}

absl::Status DriveSet::CheckQuorum() const {
  const size_t in_use = InUse().size();
  if (in_use >= write_quorum()) return absl::OkStatus();
  std::string message = absl::StrFormat(
      "writing needs %d of the store's %d drives, and %d are in use; mend or replace these:",
      write_quorum(), layout_.pieces(), in_use);
  bool full = false;
  for (const Report& report : reports()) {
    if (!report.problem.ok() && !report.retired)
      absl::StrAppend(&message, "\n  ", report.problem.message());
    full = full || absl::IsResourceExhausted(report.problem);
  }
  return full ? absl::ResourceExhaustedError(message) : absl::UnavailableError(message);
}

absl::Status DriveSet::Write(const std::string& key,
                             absl::FunctionRef<absl::Status(const Holders&)> write) {
  absl::Status outcome;
  for (size_t attempt = 0; attempt <= size(); ++attempt) {
    const Holders holders = Choose(key);
    if (holders.size() < write_quorum()) {
      RETURN_IF_ERROR(CheckQuorum());
      outcome = absl::UnavailableError("drives are coming and going; try again");
      continue;
    }
    outcome = write(holders);
    if (outcome.ok() || Choose(key) == holders) break;
  }
  return outcome;
}

absl::StatusOr<std::shared_ptr<DriveSet::Member>> DriveSet::Admit(Holder holder,
                                                                  Access access) const {
  const absl::ReaderMutexLock lock(&mu_);
  const Standing& standing = standings_[holder.index];
  const absl::Status& problem = standing.report.problem;
  const bool gone = absl::IsNotFound(problem) || absl::IsFailedPrecondition(problem) ||
                    absl::IsAlreadyExists(problem) || absl::IsDeadlineExceeded(problem);
  // A call from an earlier tenure must never land after those of the next.
  const bool idle = standing.member->running == 0;
  if (access == Access::kWrite  ? problem.ok() && standing.tenure == holder.tenure
      : access == Access::kRead ? !gone
                                : problem.ok() || idle) {
    ++standing.member->running;
    return standing.member;
  }
  if (access == Access::kProbe) return problem;
  return Silence(
      absl::UnavailableError(absl::StrCat("drive ", standing.report.path, " was left out",
                                          problem.ok() ? "" : ": ", problem.message())));
}

std::vector<absl::Status> DriveSet::Run(std::span<const Holder> holders, Access access, Task task) {
  if (lone() != nullptr && !holders.empty()) return {task(*lone(), 0)};
  const auto round = std::make_shared<Round>(std::move(task), holders.size());
  for (size_t place = 0; place < holders.size(); ++place) {
    absl::StatusOr<std::shared_ptr<Member>> admitted = Admit(holders[place], access);
    if (admitted.ok()) {
      round->admitted.emplace_back(place, *std::move(admitted));
    } else {
      round->Finish(place, admitted.status());
    }
  }
  const auto work = [round] { round->Work(); };
  (is_cluster() ? RunInBackground : RunOnThisCore)(work);
  if (is_cluster() || !round->EndsWithin(kHeadStart)) {
    for (size_t call = std::max<size_t>(round->taken, 1); call < round->admitted.size(); ++call)
      RunInBackground(work);
  }
  std::vector<absl::Status> outcomes;
  for (std::optional<absl::Status>& outcome : round->Await(patience_, layout_.m)) {
    const Holder holder = holders[outcomes.size()];
    if (!outcome) {
      const std::string message =
          absl::StrFormat("%s has not answered for more than %s", reports()[holder.index].path,
                          absl::FormatDuration(patience_));
      Leave(All()[holder.index], absl::DeadlineExceededError(message));
      // To any caller but a probe, this is a fault like another, and worth a retry.
      outcome = access == Access::kProbe ? absl::DeadlineExceededError(message)
                                         : Silence(absl::UnavailableError(message));
    } else if (access == Access::kWrite && !outcome->ok() && !absl::IsAborted(*outcome)) {
      Leave(holder, *outcome);
    }
    if (is_cluster_ && IsSilence(*outcome)) NoteSilence(holder.index, *outcome);
    outcomes.push_back(*std::move(outcome));
  }
  return outcomes;
}

absl::Status DriveSet::AllButParity(std::span<const absl::Status> outcomes) const {
  const auto failures = std::ssize(outcomes) - std::ranges::count(outcomes, absl::OkStatus());
  return failures > layout_.m ? AllOf(outcomes) : absl::OkStatus();
}

absl::Status DriveSet::Enough(std::span<const absl::Status> outcomes) const {
  if (std::cmp_greater_equal(std::ranges::count(outcomes, absl::OkStatus()), read_quorum()))
    return absl::OkStatus();
  RETURN_IF_ERROR(AllOf(outcomes));
  return absl::UnavailableError("too few drives are known yet; try again");
}

absl::StatusOr<std::set<std::string>> DriveSet::List(const std::string& folder) {
  std::set<std::string> names;
  std::vector<absl::Status> outcomes;
  for (const auto& listed : Gather<std::vector<std::string>>(
           All(), Access::kRead, [folder](Drive& drive, size_t) { return drive.List(folder); })) {
    if (outcomes.emplace_back(listed.status()).ok()) names.insert(listed->begin(), listed->end());
  }
  RETURN_IF_ERROR(Enough(outcomes));
  return names;
}

absl::Status DriveSet::RemoveIf(const std::string& folder,
                                std::function<bool(const std::string&)> doomed) {
  // Each removal costs a sync, so a drive is asked only for what it has.
  return Enough(
      Run(All(), Access::kRead, [folder, doomed = std::move(doomed)](Drive& drive, size_t) {
        ASSIGN_OR_RETURN(const std::vector<std::string> names, drive.List(folder));
        for (const std::string& name : names) {
          if (doomed(name))
            RETURN_IF_ERROR(drive.Remove(folder.empty() ? name : absl::StrCat(folder, "/", name)));
        }
        return absl::OkStatus();
      }));
}

std::shared_ptr<const FileReader> DriveSet::Guard(Holder holder,
                                                  std::shared_ptr<const FileReader> file) {
  if (lone() != nullptr) return file;
  return std::make_shared<GuardedReader>(*this, holder, std::move(file));
}

}  // namespace embank
