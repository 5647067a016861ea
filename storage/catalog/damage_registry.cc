#include "storage/catalog/damage_registry.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {

void DamageRegistry::Note(const std::string& path, absl::string_view detail) {
  const MutexLock lock(&mu_);
  if (!files_.try_emplace(path, detail).second) return;
  unsaved_[path] = std::string(detail);
  ++additions_;
  LogWarning(absl::StrCat("a stored file cannot be read: ", detail));
}

void DamageRegistry::Clear(const std::string& path) {
  const MutexLock lock(&mu_);
  if (files_.erase(path) > 0) unsaved_[path] = std::nullopt;
}

std::map<std::string, std::string> DamageRegistry::files() const {
  const MutexLock lock(&mu_);
  return files_;
}

bool DamageRegistry::Has(const std::string& path) const {
  const MutexLock lock(&mu_);
  return files_.contains(path);
}

uint64_t DamageRegistry::additions() const {
  const MutexLock lock(&mu_);
  return additions_;
}

void DamageRegistry::Follow(const std::vector<Catalog::Entry>& entries) {
  std::map<std::string, std::string> listed;
  for (const Catalog::Entry& entry : entries)
    listed.emplace(absl::StripPrefix(entry.key, kKeys), entry.value);
  const MutexLock lock(&mu_);
  std::erase_if(unsaved_, [&](const auto& change) {
    return listed.contains(change.first) == change.second.has_value();
  });
  for (const auto& [path, detail] : unsaved_) {
    if (detail) {
      listed[path] = *detail;
    } else {
      listed.erase(path);
    }
  }
  for (const auto& [path, detail] : listed) additions_ += files_.contains(path) ? 0 : 1;
  files_ = std::move(listed);
}

absl::Status DamageRegistry::Load(Catalog& catalog) {
  ASSIGN_OR_RETURN(const std::vector<Catalog::Entry> entries, catalog.List(kKeys));
  Follow(entries);
  return absl::OkStatus();
}

absl::Status DamageRegistry::Save(Catalog& catalog) {
  std::vector<Catalog::Transaction> transactions;
  {
    const MutexLock lock(&mu_);
    for (size_t count = 0; const auto& [path, detail] : unsaved_) {
      if (count++ % Catalog::kMostKeys == 0) transactions.emplace_back();
      if (detail) {
        transactions.back().puts[kKeys + path] = *detail;
      } else {
        transactions.back().erased_keys.push_back(kKeys + path);
      }
    }
  }
  for (const Catalog::Transaction& some : transactions)
    RETURN_IF_ERROR(catalog.Commit(some).status());
  return transactions.empty() ? absl::OkStatus() : Load(catalog);
}

}  // namespace embank
