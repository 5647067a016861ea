#include "storage/catalog/drive_catalog.h"

#include <atomic>

#include "absl/strings/str_format.h"
#include "embank/stored/catalog.pb.h"
#include "storage/base/envelope.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr absl::string_view kCatalogMagic = "EMBKCTLG";
// A revision is the number of an opening followed by this many bits of count.
constexpr int kCountBits = 32;

class FileCatalog final : public DriveCatalog {
 public:
  FileCatalog(DriveSet& drives, stored::CatalogImage image)
      : drives_(drives),
        revision_(((image.revision() >> kCountBits) + 1) << kCountBits),
        blank_(std::move(image)) {
    for (const auto& entry : blank_.entries()) {
      entries_[entry.key()] = {entry.key(), entry.value(), entry.revision()};
    }
    blank_.clear_entries();
    blank_.clear_copies_to_start();
  }

  absl::StatusOr<Entry> Get(const std::string& key) override {
    const MutexLock lock(&mu_);
    return Find(key);
  }

  absl::StatusOr<std::vector<Entry>> List(const std::string& prefix) override {
    const MutexLock lock(&mu_);
    return EntriesUnder(entries_, prefix);
  }

  absl::StatusOr<uint64_t> Commit(const Transaction& transaction) override {
    const MutexLock lock(&mu_);
    for (const auto& [key, expected] : transaction.expected_revisions) {
      if (const uint64_t actual = Find(key).revision; actual != expected) {
        return Conflict(key, actual, expected);
      }
    }
    std::map<std::string, Entry> replaced;
    const auto erase = [&](auto place) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
      if (place != entries_.end()) replaced.insert(entries_.extract(place));
    };
    for (const std::string& key : transaction.erased_keys) erase(entries_.find(key));
    for (const std::string& prefix : transaction.erased_prefixes) {
      for (auto next = entries_.lower_bound(prefix);
           next != entries_.end() && next->first.starts_with(prefix);)
        erase(next++);
    }
    for (const auto& [key, value] : transaction.puts) {
      erase(entries_.find(key));
      entries_[key] = {key, value, revision_ + 1};
    }
    absl::Status written = Write(drives_.quorum().write());
    if (written.ok()) return revision_;
    for (const auto& [key, value] : transaction.puts) entries_.erase(key);
    entries_.merge(replaced);
    return written;
  }

  absl::Status SetParity(int parity) override {
    const MutexLock lock(&mu_);
    const int count = blank_.drive_paths_size();
    if (parity < 0 || parity >= count) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the parity is %d, and the store has %d drives; give zero or more, and "
                          "less than that, or "
                          "start the server with more drives",
                          parity, count));
    }
    if (parity != blank_.parity()) {
      if (std::ssize(drives_.InUse()) < count) {
        return absl::FailedPreconditionError(absl::StrFormat(
            "%d of the store's %d drives are in use, and a change of parity needs all; see `embank "
            "status`",
            drives_.InUse().size(), count));
      }
      // With less parity, later commits may miss so few drives that those could start the store by
      // the old rule. So all drives first learn the new one.
      if (parity < blank_.parity()) {
        blank_.set_copies_to_start(count - parity);
        const absl::Status warned = Write(count);
        blank_.clear_copies_to_start();
        RETURN_IF_ERROR(warned);
      }
      blank_.set_parity(parity);
      blank_.set_parity_was_set(true);
      drives_.Shape({count - parity, parity});
      in_doubt_ = true;
    }
    return in_doubt_ ? Write(drives_.quorum().write()) : absl::OkStatus();
  }

  absl::Status NoteFilesStriped() override {
    const MutexLock lock(&mu_);
    blank_.clear_has_whole_files();
    return Write(drives_.quorum().write());
  }

  absl::Status ResolvePending() override {
    if (!in_doubt_ && joins_ == drives_.changes().joins) return absl::OkStatus();
    return Commit({}).status();
  }

 private:
  // The file: `blank_` with the entries.
  std::string Image() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    std::string image = blank_.SerializeAsString();
    // Serialized messages that follow each other are parsed as one, with their lists joined.
    stored::CatalogImage part;
    stored::CatalogImage::Entry& added = *part.add_entries();
    for (const auto& [key, entry] : entries_) {
      added.set_key(key);
      added.set_value(entry.value);
      added.set_revision(entry.revision);
      part.AppendToString(&image);
    }
    return Seal(kCatalogMagic, image);
  }

  // Writes the next revision, which needs that many `copies`. A failure uses the revision up too,
  // since a drive may hold it all the same.
  absl::Status Write(size_t copies) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    blank_.set_revision(++revision_);
    absl::Status written = WriteCopies(copies);
    in_doubt_ = !written.ok();
    return written;
  }

  absl::Status WriteCopies(size_t copies) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    RETURN_IF_ERROR(drives_.CheckQuorum());
    const uint64_t joins = drives_.changes().joins;
    const std::vector<absl::Status> outcomes = drives_.Run(
        drives_.InUse(), DriveAccess::kWrite,
        [sealed = Image()](Drive& drive, size_t) { return drive.Put(kCatalogPath, sealed); });
    if (std::cmp_less(std::ranges::count(outcomes, absl::OkStatus()), copies)) {
      RETURN_IF_ERROR(drives_.CheckQuorum());
      RETURN_IF_ERROR(AllOf(outcomes));
      return absl::UnavailableError("drives are coming and going; try again");
    }
    joins_ = joins;
    return absl::OkStatus();
  }

  Entry Find(const std::string& key) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    const auto it = entries_.find(key);
    return it == entries_.end() ? Entry{.key = key} : it->second;
  }

  DriveSet& drives_;
  std::atomic<uint64_t> joins_ = 0;  // DriveChanges::joins before the last commit.
  std::atomic<bool> in_doubt_ = false;
  Mutex mu_;
  uint64_t revision_ ABSL_GUARDED_BY(mu_);
  stored::CatalogImage blank_ ABSL_GUARDED_BY(mu_);  // What every image says besides its entries.
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

absl::StatusOr<stored::CatalogImage> ReadCatalogImage(Drive& drive) {
  ASSIGN_OR_RETURN(const std::string sealed, drive.Get(kCatalogPath));
  return UnsealMessage<stored::CatalogImage>(kCatalogMagic, sealed, drive.Describe(kCatalogPath));
}

absl::StatusOr<std::unique_ptr<DriveCatalog>> DriveCatalog::Open(DriveSet& drives,
                                                                 stored::CatalogImage newest) {
  auto catalog = std::make_unique<FileCatalog>(drives, std::move(newest));
  // A drive that is away may hold the first commit of an interrupted opening with this same number.
  // The second commit outranks that, and the first makes every later opening take a higher number.
  for (int i = 0; i < 2; ++i) RETURN_IF_ERROR(catalog->Commit({}).status());
  return catalog;
}

}  // namespace embank
