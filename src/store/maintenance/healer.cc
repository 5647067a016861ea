#include "src/store/maintenance/healer.h"

#include <algorithm>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr absl::Duration kProbePause = absl::Milliseconds(200);
constexpr absl::Duration kWatchPause = absl::Milliseconds(50);
constexpr absl::Duration kRetryPause = absl::Seconds(2);
// Soon, so that a server which restarts often still scrubs.
constexpr absl::Duration kFirstScrubAfter = absl::Minutes(1);

constexpr size_t kRememberedTickets = 256;

// Tells when work that keeps to a rate may go on.
class Throttle {
 public:
  explicit Throttle(uint64_t bytes_per_second) : bytes_per_second_(bytes_per_second) {}

  absl::Time After(uint64_t bytes) {
    if (bytes_per_second_ == 0) return absl::InfinitePast();
    return allowed_ = std::max(allowed_, absl::Now() - kWatchPause) +
                      absl::Seconds(bytes) / bytes_per_second_;
  }

 private:
  uint64_t bytes_per_second_;
  absl::Time allowed_;
};

}  // namespace

Healer::Unseen::~Unseen() {
  const uint64_t departures = healer_.storage_.drives().changes().departures - before_.departures;
  if (departures == 0) return;
  const absl::MutexLock lock(&healer_.mu_);
  ++healer_.doubts_;
  healer_.unseen_departures_ = std::max(healer_.unseen_departures_, static_cast<int>(departures));
}

Healer::Healer(Storage& storage, HealerOptions options, Hooks hooks)
    : storage_(storage), options_(options), hooks_(std::move(hooks)) {
  if (storage_.drives().lone() != nullptr) {
    storage_.roll().NoteHealed(storage_.drives().changes());
    return;
  }
  Survey();
  if (!options_.in_background) return;
  threads_.emplace_back([this] {
    while (RestUntil(absl::Now() + kProbePause)) storage_.roll().Probe(/*insist=*/false);
  });
  threads_.emplace_back(&Healer::KeepHealing, this);
  if (options_.scrub_bytes_per_second > 0) threads_.emplace_back(&Healer::KeepScrubbing, this);
}

void Healer::Stop() {
  {
    const absl::MutexLock lock(&mu_);
    stopping_ = true;
  }
  threads_.clear();
}

bool Healer::RestUntil(absl::Time time) {
  const absl::MutexLock lock(&mu_);
  return !mu_.AwaitWithDeadline(absl::Condition(&stopping_), time);
}

absl::StatusOr<Inventory> Healer::ListFiles() const {
  return TakeInventory(hooks_.namespaces(), storage_.files());
}

void Healer::Survey() {
  DriveSet& drives = storage_.drives();
  // A drive that left during the opening may have had a journal's piece, so it still counts.
  Findings findings{.as_of = {.joins = drives.changes().joins}, .spare_pieces = drives.margin()};
  for (const auto& [path, bytes] : ListFiles().value_or(Inventory())) {
    findings.spare_pieces =
        std::min(findings.spare_pieces, storage_.pieces().SparePieces(path).value_or(-1));
  }
  const bool whole = findings.spare_pieces == drives.layout().m;
  if (whole) storage_.roll().NoteHealed(findings.as_of);
  const absl::MutexLock lock(&mu_);
  doubts_ = whole ? 0 : 1;
  renewed_ = findings.as_of;
  findings_ = std::move(findings);
}

bool Healer::Request(uint64_t ticket) {
  if (storage_.drives().lone() != nullptr) return true;
  const absl::MutexLock lock(&mu_);
  const auto age = static_cast<uint64_t>(std::ranges::find(tickets_, ticket) - tickets_.begin());
  if (age < tickets_.size()) return requests_ - age <= requests_served_;
  ++requests_;
  tickets_.push_front(ticket);
  if (tickets_.size() > kRememberedTickets) tickets_.pop_back();
  return false;
}

void Healer::NoteArrival() {
  const absl::MutexLock lock(&mu_);
  ++doubts_;
}

int Healer::WorstDamage() const {
  size_t worst = 0;
  for (const auto& [path, pieces] : storage_.pieces().suspects()) {
    if (!findings_.lost.contains(path)) worst = std::max(worst, pieces.size());
  }
  return static_cast<int>(worst);
}

bool Healer::IsDue() const {
  return doubts_ > doubts_cleared_ || storage_.drives().changes() != findings_.as_of ||
         WorstDamage() > 0;
}

bool Healer::AwaitsReturn() const {
  return std::ranges::any_of(storage_.drives().reports(), [&](const DriveSet::Report& drive) {
    return IsAway(drive) && absl::Now() < drive.left_at + options_.rebuild_after;
  });
}

void Healer::KeepHealing() {
  uint64_t insisted = 0;
  absl::Time due_since = absl::Now();
  for (absl::Time retry_at; RestUntil(absl::Now() + kWatchPause);) {
    uint64_t request = 0;
    bool asked = false;
    {
      const absl::MutexLock lock(&mu_);
      request = requests_;
      asked = request > requests_served_;
      if (!IsDue()) due_since = absl::Now();
      if (!asked && (absl::Now() < retry_at || !IsDue())) continue;
    }
    // A drive that keeps coming and going must not put the healing off for good.
    if (!asked && AwaitsReturn() && absl::Now() < due_since + 2 * options_.rebuild_after) continue;
    // Once, or a drive that fails each time would be taken back for ever.
    if (asked && std::exchange(insisted, request) != request)
      storage_.roll().Probe(/*insist=*/true);
    const absl::Status healed = Heal(/*thorough=*/asked);
    if (absl::IsCancelled(healed)) continue;
    if (!healed.ok()) retry_at = absl::Now() + kRetryPause;
    due_since = absl::Now();
    const absl::MutexLock lock(&mu_);
    requests_served_ = request;
  }
}

absl::Status Healer::Heal(bool thorough) {
  uint64_t doubts = 0;
  {
    const absl::MutexLock lock(&mu_);
    doubts = doubts_;
    report_.healing = true;
  }
  const uint64_t rebuilt_before = storage_.pieces().rebuilt_pieces();
  absl::StatusOr<Findings> findings = Examine(thorough);
  if (findings.ok()) storage_.roll().NoteHealed(findings->as_of);
  if (const uint64_t rebuilt = storage_.pieces().rebuilt_pieces() - rebuilt_before; rebuilt > 0) {
    LogInfo(absl::StrFormat("healing has rebuilt %d pieces", rebuilt));
  }

  const absl::MutexLock lock(&mu_);
  report_.healing = false;
  report_.done_bytes = report_.total_bytes = 0;
  if (absl::IsCancelled(findings.status())) return findings.status();
  read_through_.clear();
  absl::Status problem = Annotate(findings.status(), "healing has failed");
  if (!findings.ok()) {
    ++doubts_;
  } else {
    findings_ = *std::move(findings);
    doubts_cleared_ = doubts;
    if (doubts_cleared_ == doubts_) unseen_departures_ = 0;
    if (!findings_.lost.empty()) {
      problem =
          Annotate(findings_.lost.begin()->second,
                   absl::StrFormat("%d files are lost; if only checkpoints need them, as `embank "
                                   "checkpoint verify` tells, delete those. The first",
                                   findings_.lost.size()));
    }
  }
  if (!problem.ok() && problem != report_.problem) LogWarning(problem.message());
  return report_.problem = problem;
}

absl::StatusOr<Healer::Findings> Healer::Examine(bool thorough) {
  DriveSet& drives = storage_.drives();
  Findings findings{.as_of = drives.changes(), .spare_pieces = drives.margin()};
  const auto is_renewed = [&] {
    const absl::MutexLock lock(&mu_);
    return renewed_ == findings.as_of && unseen_departures_ == 0;
  };
  // Files are mended even if some shard cannot take its snapshot.
  const absl::Status renewal = thorough || !is_renewed() ? hooks_.renew() : absl::OkStatus();
  if (renewal.ok()) {
    const absl::MutexLock lock(&mu_);
    renewed_ = findings.as_of;
  }

  const auto suspects = storage_.pieces().suspects();
  ASSIGN_OR_RETURN(const Inventory files, ListFiles());
  for (const auto& [path, pieces] : suspects) {
    if (!files.contains(path)) storage_.pieces().Acquit(path);
  }
  RETURN_IF_ERROR(MendFiles(files, thorough, findings));
  if (!findings.lost.empty()) RETURN_IF_ERROR(Salvage(findings));
  RETURN_IF_ERROR(renewal);
  return findings;
}

absl::Status Healer::Salvage(Findings& findings) {
  std::set<std::string> paths;
  for (const auto& [path, reason] : std::exchange(findings.lost, {})) paths.insert(path);
  for (const auto& space : hooks_.namespaces()) {
    for (const auto& shard : space->local().all()) {
      if (absl::Status stocked = shard->Restock(paths); !stocked.ok())
        LogWarning(stocked.message());
    }
  }
  // Most were merely removed in the meantime.
  ASSIGN_OR_RETURN(const Inventory files, ListFiles());
  Inventory needed;
  for (const std::string& path : paths) {
    if (files.contains(path)) {
      needed[path] = files.at(path);
    } else {
      storage_.pieces().Acquit(path);
    }
  }
  RETURN_IF_ERROR(MendFiles(needed, /*thorough=*/true, findings));
  for (const auto& [path, reason] : findings.lost) {
    if (!absl::IsDataLoss(reason) && !absl::IsNotFound(reason)) return reason;
  }
  return absl::OkStatus();
}

void Healer::NoteRemoval() {
  const absl::MutexLock lock(&mu_);
  if (!findings_.lost.empty()) ++doubts_;
}

absl::Status Healer::MendFiles(const Inventory& files, bool thorough, Findings& findings) {
  uint64_t done = 0;
  uint64_t total = 0;
  for (const auto& [path, bytes] : files) total += bytes;
  Throttle throttle(options_.rebuild_bytes_per_second);
  // Returns whether to go on.
  const auto advance = [&](uint64_t bytes) {
    const absl::MutexLock lock(&mu_);
    report_.done_bytes = bytes;
    report_.total_bytes = total;
    return !stopping_ && storage_.drives().changes() == findings.as_of;
  };
  for (const auto& [path, bytes] : files) {
    const absl::StatusOr<int> spare = storage_.pieces().Mend(
        path, thorough && !read_through_.contains(path),
        [&](uint64_t next) { return RestUntil(throttle.After(next)) && advance(done); });
    done += bytes;
    if (!advance(done)) return absl::CancelledError("the healing was interrupted");
    if (spare.ok()) {
      findings.spare_pieces = std::min(findings.spare_pieces, *spare);
      if (thorough) read_through_.insert(path);
    } else {
      findings.lost[path] = spare.status();
    }
  }
  return absl::OkStatus();
}

void Healer::KeepScrubbing() {
  absl::Time start = absl::Now() + std::min(kFirstScrubAfter, options_.scrub_interval);
  for (; RestUntil(start); start += options_.scrub_interval) {
    start = absl::Now();
    Throttle throttle(options_.scrub_bytes_per_second);
    const auto pace = [&](uint64_t bytes) { return RestUntil(throttle.After(bytes)); };
    // The catalog is small, so it is written again instead of read.
    if (!storage_.drives().is_cluster()) storage_.catalog().Commit({}).IgnoreError();
    // In a new order each time, so that restarts spare no file for good.
    const Inventory inventory = ListFiles().value_or(Inventory());
    std::vector<std::pair<std::string, uint64_t>> files(inventory.begin(), inventory.end());
    std::ranges::shuffle(files, absl::BitGen());
    for (const auto& [path, bytes] : files) {
      const absl::Status scrubbed = storage_.pieces().Scrub(path, pace);
      const absl::MutexLock lock(&mu_);
      if (stopping_) return;
      // A healing tells a file that is lost from one that was removed.
      if (!scrubbed.ok() && !findings_.lost.contains(path)) ++doubts_;
    }
    const absl::MutexLock lock(&mu_);
    report_.last_scrub = absl::Now();
  }
}

Healer::Report Healer::report() const {
  const absl::MutexLock lock(&mu_);
  Report report = report_;
  report.lost_files = findings_.lost.size();
  const auto departures =
      static_cast<int>(storage_.drives().changes().departures - findings_.as_of.departures);
  report.due = IsDue();
  int spare = std::min(findings_.spare_pieces - unseen_departures_,
                       storage_.drives().layout().m - WorstDamage()) -
              departures;
  if (storage_.drives().is_cluster() && doubts_ > doubts_cleared_) {
    const auto away = std::ranges::count_if(storage_.drives().reports(), IsAway);
    spare = std::min(spare, storage_.drives().layout().m - static_cast<int>(away));
  }
  report.losses_survived = findings_.lost.empty() ? std::max(spare, 0) : 0;
  return report;
}

}  // namespace embank
