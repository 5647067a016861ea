#include "storage/pool/local_drive_monitor.h"

#include <map>
#include <set>

#include "absl/random/random.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "embank/stored/catalog.pb.h"
#include "storage/base/log.h"

namespace embank {
namespace {

using Image = stored::CatalogImage;
using Sightings = std::vector<absl::StatusOr<Sighting>>;

constexpr DriveSet::Access kProbe = DriveSet::Access::kProbe;
// Also lets someone who is emptying a drive finish.
constexpr absl::Duration kShortestPause = absl::Seconds(1);
constexpr absl::Duration kLongestPause = absl::Minutes(1);

bool IsUnused(const absl::StatusOr<Sighting>& sighting) {
  return sighting.ok() ? sighting->IsUnused() : absl::IsNotFound(sighting.status());
}

// The newest catalog of the store that has the most drives here; null if none can be read.
absl::StatusOr<const Image*> NewestCatalog(const Sightings& sightings) {
  std::map<uint64_t, std::pair<int, const Image*>> stores;
  for (const auto& sighting : sightings) {
    if (!sighting.ok() || !sighting->catalog) continue;
    auto& [drives, newest] = stores[sighting->catalog->drive_set()];
    if (drives++ == 0 || sighting->catalog->revision() > newest->revision()) {
      newest = sighting->catalog.get();
    }
  }
  std::multimap<int, const Image*, std::greater<>> ranked;
  for (const auto& [set, store] : stores) ranked.insert(store);
  if (ranked.empty()) return nullptr;
  if (ranked.count(ranked.begin()->first) == 1) return ranked.begin()->second;
  return absl::FailedPreconditionError(
      "the drives belong to several stores in equal numbers; give those of one store");
}

// Why a drive cannot vouch for the catalog of that set; empty if it can.
std::string Objection(const absl::StatusOr<Sighting>& sighting, std::optional<uint64_t> set,
                      const std::string& path) {
  if (absl::IsNotFound(sighting.status())) return path + " is missing";
  if (!sighting.ok()) return std::string(sighting.status().message());
  if (const absl::Status fit = set ? sighting->CheckFits(*set, path) : absl::OkStatus();
      !fit.ok()) {
    return std::string(fit.message());
  }
  if (sighting->catalog) return "";
  if (sighting->IsUnused()) return path + " is empty";
  if (sighting->stranger.empty()) return std::string(sighting->catalog_problem.message());
  return absl::StrFormat("%s holds '%s'", path, absl::CHexEscape(sighting->stranger));
}

}  // namespace

DriveRoll::DriveRoll(DriveSet& drives)
    : drives_(drives), retries_(drives.size()), arrivals_(drives.size()) {}

absl::StatusOr<std::unique_ptr<DriveRoll>> DriveRoll::Open(DriveSet& drives,
                                                           const RollOptions& options,
                                                           Image& catalog) {
  std::unique_ptr<DriveRoll> roll(new DriveRoll(drives));
  const Sightings sightings = roll->Look(drives.All(), /*create=*/false);
  for (const auto& sighting : sightings) {
    if (absl::IsAlreadyExists(sighting.status())) {
      return absl::FailedPreconditionError(sighting.status().message());
    }
  }
  RETURN_IF_ERROR(std::ranges::all_of(sightings, IsUnused)
                      ? roll->Format(options, catalog)
                      : roll->Assemble(sightings, options, catalog));
  return roll;
}

Sightings DriveRoll::Look(const DriveSet::Holders& holders, bool create) {
  return drives_.Gather<Sighting>(
      holders, kProbe, [create](Drive& drive, size_t) { return Sighting::Of(drive, create); });
}

absl::Status DriveRoll::Format(const RollOptions& options, Image& catalog) {
  const auto count = static_cast<int>(drives_.size());
  const int parity = options.parity.value_or(ErasureLayout::DefaultParity(count));
  if (parity < 0 || parity >= count) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the parity is %d with %d drives; give more drives than parity", parity, count));
  }
  RETURN_IF_ERROR(options.may_format);
  drives_.Shape({count - parity, parity});
  catalog.set_drive_set(absl::Uniform<uint64_t>(absl::BitGen()));
  catalog.set_parity(parity);
  const DriveSet::Holders holders = drives_.All();
  Sightings sightings = Look(holders, /*create=*/true);
  for (auto& sighting : sightings) {
    RETURN_IF_ERROR(sighting.status());
    if (!sighting->IsUnused()) {
      return absl::FailedPreconditionError("another server is using the drives; stop that one");
    }
    sighting = Sighting{.label = DriveLabel{catalog.drive_set()}};
  }
  for (const DriveSet::Holder holder : holders) {
    labels_.push_back({catalog.drive_set(), holder.index});
    catalog.add_drive_paths(drives_.reports()[holder.index].path);
    RETURN_IF_ERROR(Admit(holder, sightings[holder.index], ""));
  }
  return absl::OkStatus();
}

absl::Status DriveRoll::Assemble(const Sightings& sightings, const RollOptions& options,
                                 Image& catalog) {
  ASSIGN_OR_RETURN(const Image* newest, NewestCatalog(sightings));
  const auto set = newest != nullptr ? std::optional(newest->drive_set()) : std::nullopt;
  const std::vector<DriveSet::Report> reports = drives_.reports();
  std::string objections;
  std::set<size_t> numbers;
  int witnesses = 0;
  for (size_t index = 0; index < sightings.size(); ++index) {
    std::string objection = Objection(sightings[index], set, reports[index].path);
    if (objection.empty()) {
      const std::optional<DriveLabel>& label = sightings[index]->label;
      if (!label || numbers.insert(label->number).second) {
        ++witnesses;
        continue;
      }
      objection = reports[index].path + " is a copy of another of these drives";
    }
    absl::StrAppend(&objections, "\n  ", objection);
  }
  if (newest == nullptr) {
    for (const auto& sighting : sightings) {
      const absl::Status& problem = sighting.ok() ? sighting->catalog_problem : sighting.status();
      if (!absl::IsNotFound(problem) && (drives_.lone() || absl::IsFailedPrecondition(problem))) {
        return problem;
      }
    }
    return absl::FailedPreconditionError(absl::StrCat(
        "there are files but no store, as no catalog can be read; if it was a store, restore it "
        "from a backup, and otherwise give empty folders:",
        objections));
  }
  catalog = *newest;
  const int count = catalog.drive_paths_size();
  const ErasureLayout layout{count - catalog.parity(), catalog.parity()};
  if (std::cmp_greater(drives_.size(), count) || options.parity.value_or(layout.m) != layout.m) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the store has %d drives and parity %d, and was given %d and %d; to change them, copy a "
        "checkpoint and restore it into a new store",
        count, layout.m, drives_.size(), options.parity.value_or(layout.m)));
  }
  Number(sightings, catalog);
  for (const std::string& path : absentees_) {
    absl::StrAppend(&objections, "\n  the drive last seen at ", path, " was not given");
  }
  drives_.Shape(layout);
  if (witnesses < layout.k || drives_.size() < drives_.write_quorum()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the store needs %d of its %d drives, and %d are here; bring others back, or restore a "
        "checkpoint's copy into a new store:%s",
        witnesses < layout.k ? layout.k : drives_.write_quorum(), count, witnesses, objections));
  }

  for (const DriveSet::Holder holder : drives_.All()) {
    absl::StatusOr<Sighting> sighting = sightings[holder.index];
    if (absl::IsNotFound(sighting.status()) && options.make_folders) {
      sighting = Look({holder}, /*create=*/true)[0];
    }
    const bool current = sighting.ok() && sighting->catalog &&
                         sighting->catalog->revision() == catalog.revision() &&
                         sighting->label == labels_[holder.index];
    absl::Status admitted = Admit(holder, sighting, current ? "" : "it was stale or damaged");
    if (admitted.ok()) continue;
    if (drives_.lone() != nullptr) return admitted;
    LogWarning(absl::StrCat("a drive is left out: ", admitted.message()));
  }
  return drives_.CheckQuorum();
}

void DriveRoll::Number(const Sightings& sightings, Image& catalog) {
  const std::vector<DriveSet::Report> reports = drives_.reports();
  std::map<size_t, std::string> vacant;
  for (const std::string& path : catalog.drive_paths()) vacant.emplace(vacant.size(), path);
  std::vector<std::optional<size_t>> numbers(sightings.size());
  const auto assign = [&](absl::FunctionRef<bool(size_t, size_t, const std::string&)> fits) {
    for (size_t index = 0; index < numbers.size(); ++index) {
      const auto found = std::ranges::find_if(
          vacant, [&](const auto& place) { return fits(index, place.first, place.second); });
      if (numbers[index] || found == vacant.end()) continue;
      numbers[index] = found->first;
      vacant.erase(found);
    }
  };
  assign([&](size_t index, size_t number, const std::string&) {
    return sightings[index].ok() &&
           sightings[index]->label == DriveLabel{catalog.drive_set(), number};
  });
  assign(
      [&](size_t index, size_t, const std::string& path) { return path == reports[index].path; });
  assign([](size_t, size_t, const std::string&) { return true; });
  for (size_t index = 0; index < numbers.size(); ++index) {
    labels_.push_back({catalog.drive_set(), numbers[index].value_or(0)});
    catalog.set_drive_paths(static_cast<int>(labels_.back().number), reports[index].path);
  }
  for (const auto& [number, path] : vacant) absentees_.push_back(path);
}

absl::Status DriveRoll::Admit(DriveSet::Holder holder, const absl::StatusOr<Sighting>& sighting,
                              std::string arrival) {
  const DriveLabel label = labels_[holder.index];
  const std::string path = drives_.reports()[holder.index].path;
  const absl::Status fit = sighting.ok() ? sighting->CheckFits(label.set, path) : sighting.status();
  const absl::StatusOr<uint64_t> free = drives_.Gather<uint64_t>(
      {&holder, 1}, kProbe, [label, fit](Drive& drive, size_t) -> absl::StatusOr<uint64_t> {
        absl::Status labelled = fit.ok() ? label.WriteTo(drive) : fit;
        if (labelled.ok()) return drive.FreeBytes();
        drive.Unlock();  // So that the disk can be unmounted.
        return labelled;
      })[0];
  if (!free.ok()) {
    drives_.Leave(holder, free.status());
    return free.status();
  }
  if (!sighting->set()) arrival = "it was empty";
  if (!arrival.empty()) LogInfo(absl::StrCat("healing drive ", path, ", as ", arrival));
  const absl::MutexLock lock(&mu_);
  arrivals_[holder.index] = std::move(arrival);
  drives_.Join(holder.index, *free);
  return absl::OkStatus();
}

void DriveRoll::CheckInUse() {
  const DriveSet::Holders holders = drives_.InUse();
  const auto check = [holders, labels = labels_](Drive& drive,
                                                 size_t place) -> absl::StatusOr<uint64_t> {
    RETURN_IF_ERROR(drive.CheckLock());
    RETURN_IF_ERROR(drive.Open(labels[holders[place].index].ToString()).status());
    return drive.FreeBytes();
  };
  const auto results = drives_.Gather<uint64_t>(holders, DriveSet::Access::kWrite, check);
  for (size_t place = 0; place < holders.size(); ++place) {
    if (results[place].ok()) drives_.NoteFreeBytes(holders[place].index, *results[place]);
  }
}

void DriveRoll::Probe(bool insist) {
  if (drives_.lone() != nullptr) return;
  const absl::MutexLock lock(&probe_mu_);
  CheckInUse();
  const bool stopped = !drives_.CheckQuorum().ok();
  // In this order, a drive that is seen left out has that tenure: only a probe ends it.
  const std::vector<DriveSet::Report> reports = drives_.reports();
  for (const DriveSet::Holder holder : drives_.All()) {
    const absl::Status& problem = reports[holder.index].problem;
    if (problem.ok()) continue;
    Retry& retry = retries_[holder.index];
    const absl::Time now = absl::Now();
    if (std::exchange(retry.in_use, false)) {
      const bool relapsed = now - retry.at < kLongestPause && !absl::IsNotFound(problem);
      retry.pause = std::clamp(relapsed ? 2 * retry.pause : absl::ZeroDuration(), kShortestPause,
                               kLongestPause);
      retry.at = now + retry.pause;
    }
    if (stopped) retry.at = std::min(retry.at, now + kShortestPause);
    if (!insist && now < retry.at) continue;
    if (insist) drives_.AwaitIdle(holder.index);
    retry.in_use = Admit(holder, Look({holder}, insist)[0], "it was left out for a while").ok();
    retry.at = absl::Now() + (retry.in_use ? absl::ZeroDuration() : kShortestPause);
  }
}

std::string DriveRoll::ArrivalOf(size_t index) const {
  const absl::MutexLock lock(&mu_);
  return arrivals_[index];
}

void DriveRoll::NoteHealed(DriveSet::Changes as_of) {
  const absl::MutexLock lock(&mu_);
  if (drives_.changes() == as_of) std::ranges::fill(arrivals_, "");
}

}  // namespace embank
