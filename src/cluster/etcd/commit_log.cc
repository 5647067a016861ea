#include "src/cluster/etcd/commit_log.h"

#include "embank/stored/cluster.pb.h"
#include "storage/base/bytes.h"

namespace embank {
namespace {

// etcd reads all records whenever a server asks for the new ones, and keeps each in its history.
constexpr size_t kMostRecordBytes = 4 * kKiB;

}  // namespace

std::string CommitRecordOf(const Catalog::Transaction& transaction) {
  stored::CommitRecord record;
  record.set_is_whole(true);
  for (const std::string& key : transaction.erased_keys) record.add_erased_keys(key);
  for (const std::string& prefix : transaction.erased_prefixes) record.add_erased_prefixes(prefix);
  for (const auto& [key, value] : transaction.puts) {
    stored::CatalogImage::Entry& put = *record.add_puts();
    put.set_key(key);
    put.set_value(value);
  }
  return record.ByteSizeLong() <= kMostRecordBytes ? record.SerializeAsString() : "";
}

bool ApplyCommitRecord(const std::string& record, uint64_t revision,
                       std::map<std::string, Catalog::Entry>& entries) {
  stored::CommitRecord changes;
  if (!changes.ParseFromString(record) || !changes.is_whole()) return false;
  for (const std::string& key : changes.erased_keys()) entries.erase(key);
  for (const std::string& prefix : changes.erased_prefixes()) {
    auto next = entries.lower_bound(prefix);
    while (next != entries.end() && next->first.starts_with(prefix)) next = entries.erase(next);
  }
  for (const auto& put : changes.puts()) entries[put.key()] = {put.key(), put.value(), revision};
  return true;
}

}  // namespace embank
