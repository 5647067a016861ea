#include "storage/catalog/drive_catalog.h"

#include <atomic>

#include "absl/strings/match.h"
#include "embank/stored/catalog.pb.h"
#include "storage/base/envelope.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"

namespace embank {
namespace {

constexpr absl::string_view kCatalogMagic = "EMBKCTLG";
// A revision is the number of an opening followed by this many bits of count.
constexpr int kCountBits = 32;

class DriveCatalog final : public Catalog {
 public:
  DriveCatalog(DriveSet& drives, stored::CatalogImage image)
      : drives_(drives),
        revision_(((image.revision() >> kCountBits) + 1) << kCountBits),
        blank_(std::move(image)) {
    for (const auto& entry : blank_.entries()) {
      entries_[entry.key()] = {entry.key(), entry.value(), entry.revision()};
    }
    blank_.clear_entries();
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
    // A failed commit uses up its revision, since a drive may hold it all the same.
    const uint64_t revision = ++revision_;
    std::map<std::string, Entry> next = entries_;
    for (const std::string& key : transaction.erased_keys) next.erase(key);
    for (const std::string& prefix : transaction.erased_prefixes) {
      std::erase_if(next, [&](const auto& item) { return absl::StartsWith(item.first, prefix); });
    }
    for (const auto& [key, value] : transaction.puts) next[key] = {key, value, revision};

    stored::CatalogImage image = blank_;
    image.set_revision(revision);
    for (const auto& [key, entry] : next) {
      auto& added = *image.add_entries();
      added.set_key(key);
      added.set_value(entry.value);
      added.set_revision(entry.revision);
    }
    const absl::Status written = Write(Seal(kCatalogMagic, image.SerializeAsString()));
    in_doubt_ = !written.ok();
    RETURN_IF_ERROR(written);
    entries_ = std::move(next);
    return revision;
  }

  absl::Status ResolvePending() override {
    if (!in_doubt_ && joins_ == drives_.changes().joins) return absl::OkStatus();
    return Commit({}).status();
  }

 private:
  absl::Status Write(std::string sealed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    RETURN_IF_ERROR(drives_.CheckQuorum());
    const uint64_t joins = drives_.changes().joins;
    const std::vector<absl::Status> outcomes = drives_.Run(
        drives_.InUse(), DriveAccess::kWrite, [sealed = std::move(sealed)](Drive& drive, size_t) {
          return drive.Put(kCatalogPath, sealed);
        });
    if (std::cmp_less(std::ranges::count(outcomes, absl::OkStatus()), drives_.quorum().write())) {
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
  stored::CatalogImage blank_;  // What every image says besides its entries.
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

absl::StatusOr<stored::CatalogImage> ReadCatalogImage(Drive& drive) {
  ASSIGN_OR_RETURN(const std::string sealed, drive.Get(kCatalogPath));
  return UnsealMessage<stored::CatalogImage>(kCatalogMagic, sealed, drive.Describe(kCatalogPath));
}

absl::StatusOr<std::unique_ptr<Catalog>> OpenDriveCatalog(DriveSet& drives,
                                                          stored::CatalogImage newest) {
  auto catalog = std::make_unique<DriveCatalog>(drives, std::move(newest));
  // A drive that is away may hold the first commit of an interrupted opening with this same number.
  // The second commit outranks that, and the first makes every later opening take a higher number.
  for (int i = 0; i < 2; ++i) RETURN_IF_ERROR(catalog->Commit({}).status());
  return catalog;
}

}  // namespace embank
