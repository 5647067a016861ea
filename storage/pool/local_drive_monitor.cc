#include "storage/pool/local_drive_monitor.h"

#include <map>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "embank/stored/catalog.pb.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"
#include "storage/base/random.h"
#include "storage/catalog/drive_catalog.h"

namespace embank {
namespace {

using Image = stored::CatalogImage;
using DriveScans = std::vector<absl::StatusOr<DriveScan>>;

constexpr DriveAccess kProbe = DriveAccess::kProbe;

absl::StatusOr<Filesystem> FilesystemOf(DriveSet& drives, DriveRef ref) {
  return drives.Gather<Filesystem>({&ref, 1}, kProbe,
                                   [](Drive& drive, size_t) { return drive.FindFilesystem(); })[0];
}

bool IsUnused(const absl::StatusOr<DriveScan>& scan) {
  return scan.ok() ? scan->IsUnused() : absl::IsNotFound(scan.status());
}

absl::Status CheckParity(int parity, int drives) {
  if (parity >= 0 && parity < drives) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the parity is %d with %d drives; give more drives than parity", parity, drives));
}

// The newest catalog of the store that has the most drives here; null if none can be read.
absl::StatusOr<const Image*> NewestCatalog(const DriveScans& scans) {
  std::map<uint64_t, std::pair<int, const Image*>> stores;
  for (const auto& scan : scans) {
    if (!scan.ok() || !scan->catalog) continue;
    auto& [drives, newest] = stores[scan->catalog->drive_set()];
    if (drives++ == 0 || scan->catalog->revision() > newest->revision()) {
      newest = scan->catalog.get();
    }
  }
  std::multimap<int, const Image*, std::greater<>> ranked;
  for (const auto& [set, store] : stores) ranked.insert(store);
  if (ranked.empty()) return nullptr;
  if (ranked.count(ranked.begin()->first) == 1) return ranked.begin()->second;
  return absl::FailedPreconditionError(
      "the drives belong to several stores in equal numbers; give those of one store");
}

// Why a drive has no usable copy of that set's catalog; empty if it has one.
std::string WhyCatalogIsUnusable(const absl::StatusOr<DriveScan>& scan, std::optional<uint64_t> set,
                                 const std::string& path) {
  if (absl::IsNotFound(scan.status())) return path + " is missing";
  if (!scan.ok()) return std::string(scan.status().message());
  if (const absl::Status fit = set ? scan->CheckFits(*set, path) : absl::OkStatus(); !fit.ok()) {
    return std::string(fit.message());
  }
  if (scan->catalog) return "";
  if (scan->IsUnused()) return path + " is empty";
  if (scan->foreign_file.empty()) return std::string(scan->catalog_problem.message());
  return absl::StrFormat("%s holds '%s'", path, absl::CHexEscape(scan->foreign_file));
}

bool HasFirstDrive(const DriveScans& scans, uint64_t set) {
  return std::ranges::any_of(scans, [&](const absl::StatusOr<DriveScan>& scan) {
    return scan.ok() && scan->catalog && scan->label == DriveLabel{set, 0};
  });
}

// Gives the `newest` catalog to the drives that have none. Once any drive has a catalog that lists
// the added drives, a start needs copies on those too.
absl::Status SpreadCatalog(DriveSet& drives, const DriveScans& scans, const Image* newest) {
  DriveRefs source;
  DriveRefs targets;
  for (const DriveRef ref : drives.All()) {
    const Image* own = scans[ref.index].ok() ? scans[ref.index]->catalog.get() : nullptr;
    if (own == newest) source.push_back(ref);
    if (own == nullptr) targets.push_back(ref);
  }
  ASSIGN_OR_RETURN(const std::string sealed,
                   drives.Gather<std::string>(source, DriveAccess::kRead, [](Drive& drive, size_t) {
                     return drive.Get(kCatalogPath);
                   })[0]);
  return AllOf(drives.Run(targets, DriveAccess::kWrite, [sealed](Drive& drive, size_t) {
    return drive.Put(kCatalogPath, sealed);
  }));
}

}  // namespace

LocalDriveMonitor::LocalDriveMonitor(DriveSet& drives)
    : drives_(drives), retries_(drives.size()), healing_reasons_(drives.size()) {}

absl::StatusOr<std::unique_ptr<LocalDriveMonitor>> LocalDriveMonitor::Open(
    DriveSet& drives, const AssemblyOptions& options, Image& catalog) {
  std::unique_ptr<LocalDriveMonitor> monitor(new LocalDriveMonitor(drives));
  const DriveScans scans = monitor->Scan(drives.All(), /*create=*/false);
  for (const auto& scan : scans) {
    if (absl::IsAlreadyExists(scan.status())) {
      return absl::FailedPreconditionError(scan.status().message());
    }
  }
  RETURN_IF_ERROR(std::ranges::all_of(scans, IsUnused)
                      ? monitor->Format(options, catalog)
                      : monitor->Assemble(scans, options, catalog));
  return monitor;
}

DriveScans LocalDriveMonitor::Scan(const DriveRefs& refs, bool create) {
  return drives_.Gather<DriveScan>(
      refs, kProbe, [create](Drive& drive, size_t) { return DriveScan::Of(drive, create); });
}

absl::StatusOr<DriveScan> LocalDriveMonitor::MakeFolder(DriveRef ref) {
  ASSIGN_OR_RETURN(const Filesystem filesystem, FilesystemOf(drives_, ref));
  RETURN_IF_ERROR(CheckNewDrive(ref.index, filesystem));
  return Scan({ref}, /*create=*/true)[0];
}

absl::Status LocalDriveMonitor::CheckNewDrive(size_t index, const Filesystem& filesystem) const {
  const MutexLock lock(&mu_);
  return disks_.CheckNew(index, filesystem);
}

void LocalDriveMonitor::RecordDisks(const DriveScans& scans, const AssemblyOptions& options,
                                    Image& catalog) {
  std::vector<DriveDisks::Entry> entries;
  for (const DriveReport& report : drives_.reports()) {
    const size_t index = entries.size();
    DriveDisks::Entry& entry = entries.emplace_back(report.path, labels_[index].number);
    if (scans[index].ok() && scans[index]->set() == catalog.drive_set())
      entry.filesystem = scans[index]->filesystem;
  }
  const MutexLock lock(&mu_);
  // A single drive has no redundancy to lose, so it may be on any disk.
  disks_ = DriveDisks(std::move(entries),
                      options.allow_shared_disks || !drives_.policy().leaves_drives_out, catalog);
}

absl::Status LocalDriveMonitor::Format(const AssemblyOptions& options, Image& catalog) {
  const auto count = static_cast<int>(drives_.size());
  const int parity = options.parity.value_or(ErasureLayout::DefaultParity(count));
  RETURN_IF_ERROR(CheckParity(parity, count));
  RETURN_IF_ERROR(options.may_format);
  drives_.Shape({count - parity, parity});
  catalog.set_drive_set(RandomBits());
  catalog.set_parity(parity);
  const DriveRefs refs = drives_.All();
  DriveScans scans = Scan(refs, /*create=*/true);
  for (auto& scan : scans) {
    RETURN_IF_ERROR(scan.status());
    if (!scan->IsUnused()) {
      return absl::FailedPreconditionError("another server is using the drives; stop that one");
    }
    scan = DriveScan{.label = DriveLabel{catalog.drive_set()}, .filesystem = scan->filesystem};
  }
  for (const DriveRef ref : refs) {
    labels_.push_back({catalog.drive_set(), ref.index});
    catalog.add_drive_paths(drives_.reports()[ref.index].path);
  }
  RecordDisks(scans, options, catalog);
  for (const DriveRef ref : refs) RETURN_IF_ERROR(Admit(ref, scans[ref.index], ""));
  return absl::OkStatus();
}

absl::Status LocalDriveMonitor::Assemble(const DriveScans& scans, const AssemblyOptions& options,
                                         Image& catalog) {
  ASSIGN_OR_RETURN(const Image* newest, NewestCatalog(scans));
  const auto set = newest != nullptr ? std::optional(newest->drive_set()) : std::nullopt;
  const std::vector<DriveReport> reports = drives_.reports();
  std::string problems;
  std::set<size_t> numbers;
  int catalog_copies = 0;
  for (size_t index = 0; index < scans.size(); ++index) {
    std::string problem = WhyCatalogIsUnusable(scans[index], set, reports[index].path);
    if (problem.empty()) {
      const std::optional<DriveLabel>& label = scans[index]->label;
      // It was about to be added when a start was interrupted.
      if (label && std::cmp_greater_equal(label->number, newest->drive_paths_size())) continue;
      if (!label || numbers.insert(label->number).second) {
        ++catalog_copies;
        continue;
      }
      problem = reports[index].path + " is a copy of another of these drives";
    }
    absl::StrAppend(&problems, "\n  ", problem);
  }
  if (newest == nullptr) {
    for (const auto& scan : scans) {
      const absl::Status& problem = scan.ok() ? scan->catalog_problem : scan.status();
      if (!absl::IsNotFound(problem) &&
          (!drives_.policy().leaves_drives_out || absl::IsFailedPrecondition(problem))) {
        return problem;
      }
    }
    return absl::FailedPreconditionError(absl::StrCat(
        "there are files but no store, as no catalog can be read; if it was a store, restore it "
        "from a backup, and otherwise give empty folders:",
        problems));
  }
  catalog = *newest;
  const int copies_needed =
      std::max(catalog.drive_paths_size() - catalog.parity(), catalog.copies_to_start());
  const bool adds_drives = std::cmp_greater(drives_.size(), catalog.drive_paths_size());
  if (adds_drives) RETURN_IF_ERROR(AddDrives(scans, options, catalog));
  if (catalog.has_whole_files() && !HasFirstDrive(scans, catalog.drive_set())) {
    return absl::FailedPreconditionError(
        absl::StrCat("the store's files are still only on its first drive, last seen at ",
                     catalog.drive_paths(0), "; bring that back"));
  }
  const int count = catalog.drive_paths_size();
  const ErasureLayout layout{count - catalog.parity(), catalog.parity()};
  if (options.parity.value_or(layout.m) != layout.m && !catalog.parity_was_set()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the store has parity %d, and --parity is %d; leave the flag out, and change the parity "
        "with `embank parity`",
        layout.m, options.parity.value_or(layout.m)));
  }
  Number(scans, catalog);
  for (const std::string& path : omitted_drives_) {
    absl::StrAppend(&problems, "\n  the drive last seen at ", path, " was not given");
  }
  drives_.Shape(layout);
  if (catalog_copies < copies_needed || drives_.size() < drives_.quorum().write()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the store needs %d of its %d drives, and %d are here; bring others back, or restore a "
        "checkpoint's copy into a new store:%s",
        catalog_copies < copies_needed ? copies_needed : drives_.quorum().write(), count,
        catalog_copies, problems));
  }

  RecordDisks(scans, options, catalog);
  for (const DriveRef ref : drives_.All()) {
    absl::StatusOr<DriveScan> scan = scans[ref.index];
    if (absl::IsNotFound(scan.status()) && options.make_folders) scan = MakeFolder(ref);
    const bool current = scan.ok() && scan->catalog &&
                         scan->catalog->revision() == catalog.revision() &&
                         scan->label == labels_[ref.index];
    absl::Status admitted = Admit(ref, scan, current ? "" : "it was stale or damaged");
    if (admitted.ok()) continue;
    if (!drives_.policy().leaves_drives_out || adds_drives) return admitted;
    LogWarning(absl::StrCat("a drive is left out: ", admitted.message()));
  }
  if (adds_drives) RETURN_IF_ERROR(SpreadCatalog(drives_, scans, newest));
  return drives_.CheckQuorum();
}

absl::Status LocalDriveMonitor::AddDrives(const DriveScans& scans, const AssemblyOptions& options,
                                          Image& catalog) const {
  const std::vector<DriveReport> reports = drives_.reports();
  std::set<size_t> present;
  std::vector<std::string> added;
  for (size_t index = 0; index < scans.size(); ++index) {
    const absl::StatusOr<DriveScan>& scan = scans[index];
    const std::optional<DriveLabel> label = scan.ok() ? scan->label : std::nullopt;
    const bool has_catalog = label && label->set == catalog.drive_set() && scan->catalog;
    if (has_catalog && std::cmp_less(label->number, catalog.drive_paths_size())) {
      present.insert(label->number);
    } else if (has_catalog || (IsUnused(scan) && (scan.ok() || options.make_folders))) {
      added.push_back(reports[index].path);
    }
  }
  const int before = catalog.drive_paths_size();
  const auto count = static_cast<int>(scans.size());
  if (std::ssize(present) != before || std::ssize(added) != count - before) {
    return absl::FailedPreconditionError(
        absl::StrFormat("the store has %d drives, and was given %d, of which %d are its own and %d "
                        "are empty; to add drives, give all of its own, and empty folders besides",
                        before, count, present.size(), added.size()));
  }
  if (before == 1) {
    const int parity = options.parity.value_or(ErasureLayout::DefaultParity(count));
    RETURN_IF_ERROR(CheckParity(parity, count));
    catalog.set_parity(parity);
    catalog.set_has_whole_files(true);
  }
  for (const std::string& path : added) {
    LogInfo(absl::StrCat("adding drive ", path, " to the store"));
    catalog.add_drive_paths(path);
  }
  // Until a start has seen them all, they may be on any disk.
  while (catalog.drive_disks_size() < count) catalog.add_drive_disks()->set_shared(true);
  return absl::OkStatus();
}

std::optional<size_t> LocalDriveMonitor::FindInUse(size_t number) const {
  for (const DriveRef ref : drives_.InUse()) {
    if (labels_[ref.index].number == number) return ref.index;
  }
  return std::nullopt;
}

void LocalDriveMonitor::Number(const DriveScans& scans, Image& catalog) {
  const std::vector<DriveReport> reports = drives_.reports();
  std::map<size_t, std::string> vacant;
  for (const std::string& path : catalog.drive_paths()) vacant.emplace(vacant.size(), path);
  std::vector<std::optional<size_t>> numbers(scans.size());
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
    return scans[index].ok() && scans[index]->label == DriveLabel{catalog.drive_set(), number};
  });
  assign(
      [&](size_t index, size_t, const std::string& path) { return path == reports[index].path; });
  assign([](size_t, size_t, const std::string&) { return true; });
  for (size_t index = 0; index < numbers.size(); ++index) {
    labels_.push_back({catalog.drive_set(), numbers[index].value_or(0)});
    catalog.set_drive_paths(static_cast<int>(labels_.back().number), reports[index].path);
  }
  for (const auto& [number, path] : vacant) omitted_drives_.push_back(path);
}

absl::Status LocalDriveMonitor::Admit(DriveRef ref, const absl::StatusOr<DriveScan>& scan,
                                      std::string healing_reason) {
  const DriveLabel label = labels_[ref.index];
  const std::string path = drives_.reports()[ref.index].path;
  absl::Status fit = scan.ok() ? scan->CheckFits(label.set, path) : scan.status();
  if (fit.ok() && !scan->set()) fit = CheckNewDrive(ref.index, scan->filesystem);
  const absl::StatusOr<uint64_t> free = drives_.Gather<uint64_t>(
      {&ref, 1}, kProbe, [label, fit](Drive& drive, size_t) -> absl::StatusOr<uint64_t> {
        absl::Status labelled = fit.ok() ? label.WriteTo(drive) : fit;
        if (labelled.ok()) return drive.FreeBytes();
        drive.Unlock();  // So that the disk can be unmounted.
        return labelled;
      })[0];
  if (!free.ok()) {
    drives_.Leave(ref, free.status());
    const MutexLock lock(&mu_);
    disks_.Set(ref.index, std::nullopt);
    return free.status();
  }
  if (!scan->set()) healing_reason = "it was empty";
  if (!healing_reason.empty())
    LogInfo(absl::StrCat("healing drive ", path, ", as ", healing_reason));
  const MutexLock lock(&mu_);
  healing_reasons_[ref.index] = std::move(healing_reason);
  disks_.Set(ref.index, scan->filesystem);
  if (const std::string displacement = disks_.DisplacementOf(ref.index); !displacement.empty())
    LogWarning(displacement);
  drives_.Join(ref.index, *free, scan->filesystem.device);
  return absl::OkStatus();
}

void LocalDriveMonitor::CheckInUse() {
  const DriveRefs refs = drives_.InUse();
  const auto check = [refs, labels = labels_](Drive& drive,
                                              size_t place) -> absl::StatusOr<uint64_t> {
    RETURN_IF_ERROR(drive.CheckLock());
    RETURN_IF_ERROR(drive.Open(labels[refs[place].index].ToString()).status());
    return drive.FreeBytes();
  };
  const auto results = drives_.Gather<uint64_t>(refs, DriveAccess::kWrite, check);
  for (size_t place = 0; place < refs.size(); ++place) {
    if (results[place].ok()) drives_.NoteFreeBytes(refs[place].index, *results[place]);
  }
}

void LocalDriveMonitor::Probe(bool force) {
  if (!drives_.policy().leaves_drives_out) return;
  const MutexLock lock(&probe_mu_);
  CheckInUse();
  const bool stopped = !drives_.CheckQuorum().ok();
  // The reports are read before the refs. Only a probe puts a drive back to use, so the ref of a
  // drive that is reported as left out is still current.
  const std::vector<DriveReport> reports = drives_.reports();
  for (const DriveRef ref : drives_.All()) {
    const DriveState state = reports[ref.index].state;
    if (state == DriveState::kInUse) continue;
    Retry& retry = retries_[ref.index];
    const absl::Time now = Now();
    if (std::exchange(retry.in_use, false)) {
      const bool failed_again = now - retry.at < kLongestPause && state != DriveState::kMissing;
      if (!failed_again) retry.backoff.Reset();
      retry.at = now + retry.backoff.Next();
    }
    if (stopped) retry.at = std::min(retry.at, now + kShortestPause);
    if (!force && now < retry.at) continue;
    if (force) drives_.AwaitIdle(ref.index);
    absl::StatusOr<DriveScan> scan = Scan({ref}, /*create=*/false)[0];
    if (absl::IsNotFound(scan.status()) && force) {
      scan = MakeFolder(ref);
    } else if (absl::IsNotFound(scan.status())) {
      // The status goes on saying why a healing would not make the folder.
      const absl::StatusOr<Filesystem> place = FilesystemOf(drives_, ref);
      const absl::Status refusal = place.ok() ? CheckNewDrive(ref.index, *place) : absl::OkStatus();
      if (!refusal.ok()) scan = refusal;
    }
    retry.in_use = Admit(ref, scan, "it was left out for a while").ok();
    retry.at = Now() + (retry.in_use ? absl::ZeroDuration() : kShortestPause);
  }
}

std::string LocalDriveMonitor::HealingReasonOf(size_t index) const {
  const MutexLock lock(&mu_);
  return healing_reasons_[index];
}

std::vector<std::string> LocalDriveMonitor::displacements() const {
  std::vector<std::string> all;
  const MutexLock lock(&mu_);
  for (const DriveRef ref : drives_.InUse()) {
    if (std::string displacement = disks_.DisplacementOf(ref.index); !displacement.empty())
      all.push_back(std::move(displacement));
  }
  return all;
}

void LocalDriveMonitor::NoteHealed(DriveChanges as_of) {
  const MutexLock lock(&mu_);
  if (drives_.changes() == as_of) std::ranges::fill(healing_reasons_, "");
}

}  // namespace embank
