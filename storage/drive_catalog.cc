#include "storage/drive_catalog.h"

#include <atomic>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "embank/stored/catalog.pb.h"
#include "storage/envelope.h"
#include "storage/status.h"

namespace embank {
namespace {

constexpr absl::string_view kMagic = "EMBKCTLG";

class DriveCatalog final : public Catalog {
 public:
  DriveCatalog(Drive& drive, const stored::CatalogImage& image)
      : drive_(drive), revision_(image.revision()) {
    for (const auto& entry : image.entries()) {
      entries_[entry.key()] = {entry.key(), entry.value(), entry.revision()};
    }
  }

  absl::StatusOr<Entry> Get(const std::string& key) override {
    const absl::MutexLock lock(&mu_);
    return Find(key);
  }

  absl::StatusOr<std::vector<Entry>> List(const std::string& prefix) override {
    const absl::MutexLock lock(&mu_);
    std::vector<Entry> found;
    for (auto it = entries_.lower_bound(prefix);
         it != entries_.end() && absl::StartsWith(it->first, prefix); ++it) {
      found.push_back(it->second);
    }
    return found;
  }

  absl::StatusOr<uint64_t> Commit(const Transaction& transaction) override {
    const absl::MutexLock lock(&mu_);
    for (const auto& [key, expected] : transaction.expected_revisions) {
      if (const uint64_t actual = Find(key).revision; actual != expected) {
        return absl::AbortedError(absl::StrFormat(
            "the catalog's entry %s is at revision %d, not %d: someone else has changed it", key,
            actual, expected));
      }
    }
    // A failed commit uses up its revision, since the drive may hold it all the same.
    const uint64_t revision = ++revision_;
    std::map<std::string, Entry> next = entries_;
    for (const std::string& key : transaction.erased_keys) next.erase(key);
    for (const std::string& prefix : transaction.erased_prefixes) {
      std::erase_if(next, [&](const auto& item) { return absl::StartsWith(item.first, prefix); });
    }
    for (const auto& [key, value] : transaction.puts) next[key] = {key, value, revision};

    stored::CatalogImage image;
    image.set_revision(revision);
    for (const auto& [key, entry] : next) {
      auto& added = *image.add_entries();
      added.set_key(key);
      added.set_value(entry.value);
      added.set_revision(entry.revision);
    }
    const absl::Status written = drive_.Put(kCatalogPath, Seal(kMagic, image.SerializeAsString()));
    in_doubt_ = !written.ok();
    RETURN_IF_ERROR(written);
    entries_ = std::move(next);
    return revision;
  }

  absl::Status Settle() override { return in_doubt_ ? Commit({}).status() : absl::OkStatus(); }

 private:
  Entry Find(const std::string& key) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    const auto it = entries_.find(key);
    return it == entries_.end() ? Entry{.key = key} : it->second;
  }

  Drive& drive_;
  std::atomic<bool> in_doubt_ = false;
  absl::Mutex mu_;
  uint64_t revision_ ABSL_GUARDED_BY(mu_);
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Catalog>> OpenDriveCatalog(Drive& drive) {
  stored::CatalogImage image;
  const absl::StatusOr<std::string> sealed = drive.Get(kCatalogPath);
  if (!absl::IsNotFound(sealed.status())) {
    RETURN_IF_ERROR(sealed.status());
    ASSIGN_OR_RETURN(
        image, UnsealMessage<stored::CatalogImage>(kMagic, *sealed, drive.Describe(kCatalogPath)));
  }
  return std::make_unique<DriveCatalog>(drive, image);
}

}  // namespace embank
