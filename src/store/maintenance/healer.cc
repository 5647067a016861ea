#include "src/store/maintenance/healer.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"
#include "storage/base/random.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr absl::Duration kProbePause = absl::Milliseconds(200);
constexpr absl::Duration kWatchPause = absl::Milliseconds(50);
constexpr absl::Duration kRetryPause = absl::Seconds(2);
// Soon, so that a server which restarts often still scrubs.
constexpr absl::Duration kFirstScrubAfter = absl::Minutes(1);

constexpr size_t kRememberedTickets = 256;

// Limits work to a rate, by saying when it may go on.
class Throttle {
 public:
  explicit Throttle(uint64_t bytes_per_second) : bytes_per_second_(bytes_per_second) {}

  absl::Time After(uint64_t bytes) {
    if (bytes_per_second_ == 0) return absl::InfinitePast();
    return allowed_ =
               std::max(allowed_, Now() - kWatchPause) + absl::Seconds(bytes) / bytes_per_second_;
  }

 private:
  uint64_t bytes_per_second_;
  absl::Time allowed_;
};

}  // namespace

Healer::UnlistedWrites::~UnlistedWrites() {
  const DriveChanges now = healer_.storage_.drives().changes();
  const uint64_t departures = now.departures - before_.departures;
  const uint64_t reshapings = now.reshapings - before_.reshapings;
  if (departures == 0 && reshapings == 0) return;
  const MutexLock lock(&healer_.mu_);
  ++healer_.pending_checks_;
  DriveChanges& most = healer_.unlisted_;
  most.departures = std::max(most.departures, departures);
  most.reshapings = std::max(most.reshapings, reshapings);
}

Healer::Healer(Storage& storage, HealerOptions options, std::string scratch_folder, Hooks hooks)
    : storage_(storage),
      options_(options),
      hooks_(std::move(hooks)),
      checker_(FileChecker::For(storage, std::move(scratch_folder))),
      survey_(storage) {
  ReadHeaders();
  if (!options_.in_background) return;
  threads_.emplace_back([this] {
    while (WaitUntil(Now() + kProbePause)) storage_.monitor().Probe(/*force=*/false);
  });
  threads_.emplace_back(&Healer::KeepHealing, this);
  if (options_.scrub_bytes_per_second > 0) threads_.emplace_back(&Healer::KeepScrubbing, this);
}

void Healer::Stop() {
  {
    const MutexLock lock(&mu_);
    stopping_ = true;
  }
  threads_.clear();
}

bool Healer::WaitUntil(absl::Time time) {
  const MutexLock lock(&mu_);
  return !mu_.AwaitWithDeadline(absl::Condition(&stopping_), time);
}

absl::StatusOr<Inventory> Healer::ListFiles() const {
  return TakeInventory(hooks_.namespaces(), storage_.files());
}

void Healer::ReadHeaders() {
  DriveSet& drives = storage_.drives();
  // A drive that left during the opening may have had a journal's piece, so it still counts.
  Findings findings{.as_of = drives.changes(), .spare_pieces = drives.margin()};
  findings.as_of.departures = 0;
  const absl::StatusOr<Inventory> listed = ListFiles();
  const Inventory inventory = listed.value_or(Inventory{.gap = listed.status()});
  for (const auto& [path, entry] : inventory.files) {
    findings.spare_pieces =
        std::min(findings.spare_pieces, checker_->SparePieces(path).value_or(-1));
  }
  const bool whole = inventory.gap.ok() && findings.spare_pieces == drives.layout().m;
  if (whole) storage_.monitor().NoteHealed(findings.as_of);
  const MutexLock lock(&mu_);
  pending_checks_ = whole ? 0 : 1;
  rewritten_ = findings.as_of;
  findings_ = std::move(findings);
}

bool Healer::Request(uint64_t ticket) {
  const MutexLock lock(&mu_);
  const auto age = static_cast<uint64_t>(std::ranges::find(tickets_, ticket) - tickets_.begin());
  if (age < tickets_.size()) return requests_ - age <= requests_served_;
  ++requests_;
  tickets_.push_front(ticket);
  if (tickets_.size() > kRememberedTickets) tickets_.pop_back();
  return false;
}

void Healer::NoteArrival() {
  const MutexLock lock(&mu_);
  ++pending_checks_;
}

int Healer::WorstDamage() const {
  size_t worst = 0;
  for (const auto& [path, pieces] : storage_.pieces().suspects()) {
    if (!findings_.lost.contains(path)) worst = std::max(worst, pieces.size());
  }
  return static_cast<int>(worst);
}

bool Healer::IsDue() const {
  return pending_checks_ > finished_checks_ || storage_.drives().changes() != findings_.as_of ||
         WorstDamage() > 0 || storage_.damage().additions() != findings_.listed_damage;
}

bool Healer::AwaitsReturn() const {
  return std::ranges::any_of(storage_.drives().reports(), [&](const DriveReport& drive) {
    return drive.is_away() && Now() < drive.left_at + options_.rebuild_after;
  });
}

void Healer::KeepHealing() {
  uint64_t forced_for = 0;
  absl::Time due_since = Now();
  for (absl::Time retry_at, save_at; WaitUntil(Now() + kWatchPause);) {
    if (Now() >= save_at && !storage_.damage().Save(storage_.catalog()).ok())
      save_at = Now() + kRetryPause;
    uint64_t request = 0;
    bool asked = false;
    {
      const MutexLock lock(&mu_);
      request = requests_;
      asked = request > requests_served_;
      if (!IsDue()) due_since = Now();
      if (!asked && (Now() < retry_at || !IsDue())) continue;
    }
    // A drive that keeps coming and going must not put the healing off for good.
    if (!asked && AwaitsReturn() && Now() < due_since + 2 * options_.rebuild_after) continue;
    // Probe once for each request. A drive that fails each time would otherwise be taken back, and
    // interrupt the healing, for ever.
    if (asked && std::exchange(forced_for, request) != request)
      storage_.monitor().Probe(/*force=*/true);
    const absl::Status healed = Heal(/*thorough=*/asked);
    if (absl::IsCancelled(healed)) continue;
    if (!healed.ok() && !absl::IsDataLoss(healed)) retry_at = Now() + kRetryPause;
    due_since = Now();
    const MutexLock lock(&mu_);
    requests_served_ = request;
  }
}

absl::Status Healer::Heal(bool thorough) {
  uint64_t checks = 0;
  {
    const MutexLock lock(&mu_);
    checks = pending_checks_;
    report_.healing = true;
  }
  const uint64_t rebuilt_before = storage_.pieces().rebuilt_pieces();
  absl::StatusOr<Findings> findings = CheckAndRepair(thorough);
  if (findings.ok()) {
    storage_.monitor().NoteHealed(findings->as_of);
    for (const auto& [path, loss] : findings->lost) storage_.damage().Note(path, loss.message());
    ForgetUnneededDamage();
  }
  if (const uint64_t rebuilt = storage_.pieces().rebuilt_pieces() - rebuilt_before; rebuilt > 0) {
    LogInfo(absl::StrFormat("healing has rebuilt %d pieces", rebuilt));
  }

  const MutexLock lock(&mu_);
  report_.healing = false;
  report_.done_bytes = report_.total_bytes = 0;
  if (absl::IsCancelled(findings.status())) return findings.status();
  fully_read_.clear();
  absl::Status problem = Annotate(findings.status(), "healing has failed");
  if (!findings.ok()) {
    ++pending_checks_;
  } else {
    findings_ = *std::move(findings);
    finished_checks_ = checks;
    if (finished_checks_ == pending_checks_) unlisted_ = {};
  }
  if (!problem.ok() && problem != report_.problem) LogWarning(problem.message());
  report_.problem = problem;
  if (!problem.ok() || findings_.lost.empty()) return problem;
  return absl::DataLossError(absl::StrFormat("%d files are lost, among them: %s",
                                             findings_.lost.size(),
                                             findings_.lost.begin()->second.message()));
}

void Healer::ForgetUnneededDamage() {
  std::map<std::string, std::string> unneeded = storage_.damage().files();
  for (const DamagedFile& file : DamagedFiles(/*may_ask_catalog=*/true)) unneeded.erase(file.path);
  for (const auto& [path, detail] : unneeded) storage_.damage().Clear(path);
}

void Healer::ScrubWorkingCopies(Pace pace) {
  for (const auto& space : hooks_.namespaces()) {
    for (const auto& shard : space->local().all()) {
      if (pace(0)) shard->Scrub(pace);
    }
  }
}

void Healer::RepairOthersFiles(const std::set<std::string>& suspects, const Inventory::Files& own) {
  for (const std::string& path : suspects) {
    if (own.contains(path)) continue;
    // Any server reads a checkpoint's files to verify or copy it, and their owner knows nothing of
    // what it met. On a single server, the file has merely been removed since.
    if (storage_.drives().policy().is_shared) {
      const auto repaired = storage_.pieces().Repair(
          path, /*thorough=*/true, [&](uint64_t) { return WaitUntil(absl::InfinitePast()); });
      if (absl::IsDataLoss(repaired.status()))
        storage_.damage().Note(path, repaired.status().message());
    }
    storage_.pieces().MarkSound(path);
  }
}

absl::StatusOr<Healer::Findings> Healer::CheckAndRepair(bool thorough) {
  DriveSet& drives = storage_.drives();
  Findings findings{.as_of = drives.changes(),
                    .spare_pieces = drives.margin(),
                    .listed_damage = storage_.damage().additions()};
  if (thorough) {
    ScrubWorkingCopies([&](uint64_t) { return WaitUntil(absl::InfinitePast()); });
    hooks_.rebuild_working_copies();
  }
  const auto is_rewritten = [&] {
    const MutexLock lock(&mu_);
    return rewritten_ == findings.as_of && unlisted_ == DriveChanges();
  };
  // Files are repaired even if some shard cannot take its snapshot.
  absl::Status rewriting = thorough || !is_rewritten() ? hooks_.rewrite() : absl::OkStatus();
  // In a cluster a shard may have come with a journal that lacks pieces.
  for (const auto& space : hooks_.namespaces()) {
    for (const auto& shard : space->local().all())
      rewriting.Update(Annotate(shard->ReplaceInheritedJournal(), "shard " + shard->name()));
  }
  if (rewriting.ok()) {
    const MutexLock lock(&mu_);
    rewritten_ = findings.as_of;
  }

  std::set<std::string> suspects;
  for (const auto& [path, pieces] : storage_.pieces().suspects()) suspects.insert(path);
  ASSIGN_OR_RETURN(const Inventory inventory, ListFiles());
  const Inventory::Files& files = inventory.files;
  // In a cluster, a shard may have come with files of a lower parity, which take long to recode.
  for (const auto& [path, entry] : files) {
    if (!drives.policy().is_shared) break;
    const absl::StatusOr<int> spare = checker_->SparePieces(path);
    const MutexLock lock(&mu_);
    if (stopping_ || drives.changes().departures != findings_.as_of.departures) break;
    if (spare.ok()) findings_.spare_pieces = std::min(findings_.spare_pieces, *spare);
  }
  RepairOthersFiles(suspects, files);
  RETURN_IF_ERROR(RepairFiles(files, thorough, findings));
  if (!findings.lost.empty()) RETURN_IF_ERROR(RecoverFromWorkingCopies(findings));
  // The manifest may have come within reach since, and been repaired without its files.
  RETURN_IF_ERROR(inventory.gap);
  RETURN_IF_ERROR(rewriting);
  return findings;
}

absl::Status Healer::RecoverFromWorkingCopies(Findings& findings) {
  std::set<std::string> paths;
  for (const auto& [path, reason] : std::exchange(findings.lost, {})) paths.insert(path);
  for (const auto& space : hooks_.namespaces()) {
    for (const auto& shard : space->local().all()) {
      if (absl::Status stored_again = shard->Reupload(paths); !stored_again.ok())
        LogWarning(stored_again.message());
    }
  }
  // A copy that cannot be stored again may have turned out to be damaged too.
  hooks_.rebuild_working_copies();
  // Most were merely removed in the meantime.
  ASSIGN_OR_RETURN(const Inventory inventory, ListFiles());
  RETURN_IF_ERROR(inventory.gap);
  const Inventory::Files& files = inventory.files;
  Inventory::Files needed;
  for (const std::string& path : paths) {
    if (files.contains(path)) {
      needed[path] = files.at(path);
    } else {
      storage_.pieces().MarkSound(path);
    }
  }
  RETURN_IF_ERROR(RepairFiles(needed, /*thorough=*/true, findings));
  for (const auto& [path, reason] : findings.lost) {
    if (!absl::IsDataLoss(reason) && !absl::IsNotFound(reason)) return reason;
  }
  return absl::OkStatus();
}

void Healer::NoteRemoval() {
  const MutexLock lock(&mu_);
  if (!findings_.lost.empty() || !storage_.damage().files().empty()) ++pending_checks_;
}

absl::Status Healer::RepairFiles(const Inventory::Files& files, bool thorough, Findings& findings) {
  uint64_t done = 0;
  uint64_t total = 0;
  for (const auto& [path, entry] : files) total += entry.bytes();
  Throttle throttle(options_.rebuild_bytes_per_second);
  // Returns whether to go on.
  const auto advance = [&](uint64_t bytes) {
    const MutexLock lock(&mu_);
    report_.done_bytes = bytes;
    report_.total_bytes = total;
    return !stopping_ && storage_.drives().changes() == findings.as_of;
  };
  for (const auto& [path, entry] : files) {
    const absl::StatusOr<int> spare = checker_->Repair(
        path, entry, thorough && !fully_read_.contains(path),
        [&](uint64_t next) { return WaitUntil(throttle.After(next)) && advance(done); });
    done += entry.bytes();
    if (!advance(done)) return absl::CancelledError("the healing was interrupted");
    if (spare.ok()) {
      findings.spare_pieces = std::min(findings.spare_pieces, *spare);
      if (thorough) fully_read_.insert(path);
    } else {
      findings.lost[path] = spare.status();
    }
  }
  return absl::OkStatus();
}

void Healer::KeepScrubbing() {
  absl::Time start = Now() + std::min(kFirstScrubAfter, options_.scrub_interval);
  for (; WaitUntil(start); start += options_.scrub_interval) {
    start = Now();
    Throttle throttle(options_.scrub_bytes_per_second);
    const auto pace = [&](uint64_t bytes) { return WaitUntil(throttle.After(bytes)); };
    // The catalog is small, so it is written again instead of read.
    if (storage_.drives().policy().holds_catalog) storage_.catalog().Commit({}).IgnoreError();
    // In a new order each time, so that frequent restarts leave no file unscrubbed for good.
    const Inventory::Files inventory = ListFiles().value_or(Inventory()).files;
    std::vector<std::pair<std::string, SnapshotFile>> files(inventory.begin(), inventory.end());
    std::ranges::shuffle(files, RandomBitGenerator());
    for (const auto& [path, entry] : files) {
      const absl::Status scrubbed = checker_->Scrub(path, entry, pace);
      const MutexLock lock(&mu_);
      if (stopping_) return;
      // The file may merely have been removed. A healing finds out whether it is lost.
      if (!scrubbed.ok() && !findings_.lost.contains(path)) ++pending_checks_;
    }
    ScrubWorkingCopies(pace);
    const MutexLock lock(&mu_);
    if (stopping_) return;
    report_.last_scrub = Now();
  }
}

Healer::Report Healer::report() const {
  const MutexLock lock(&mu_);
  Report report = report_;
  const auto departures =
      static_cast<int>(storage_.drives().changes().departures - findings_.as_of.departures);
  report.due = IsDue();
  int spare = std::min(findings_.spare_pieces - static_cast<int>(unlisted_.departures),
                       storage_.drives().layout().m - WorstDamage()) -
              departures;
  if (storage_.drives().policy().is_shared && pending_checks_ > finished_checks_) {
    const auto away = std::ranges::count_if(storage_.drives().reports(), &DriveReport::is_away);
    spare = std::min(spare, storage_.drives().layout().m - static_cast<int>(away));
  }
  // Files may have been written with a parity that no healing has seen.
  if (storage_.drives().changes().reshapings > findings_.as_of.reshapings + 1 ||
      unlisted_.reshapings > 0)
    spare = 0;
  report.losses_survived = findings_.lost.empty() ? std::max(spare, 0) : 0;
  return report;
}

}  // namespace embank
