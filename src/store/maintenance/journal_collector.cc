#include "src/store/maintenance/journal_collector.h"

#include <map>
#include <set>

#include "embank/stored/catalog.pb.h"
#include "src/shard/journal_registration.h"
#include "src/store/layout.h"
#include "storage/base/clock.h"

namespace embank {
namespace {

constexpr absl::Duration kLongestCollectionPause = absl::Seconds(30);

}  // namespace

void JournalCollector::CollectIfDue() {
  const DriveChanges changes = storage_.drives().changes();
  if (!is_due_.exchange(false) && changes == changes_ &&
      Now() < collected_at_ + kLongestCollectionPause)
    return;
  changes_ = changes;
  collected_at_ = Now();
  // What a failure leaves waits for the next change of the drives, or for the pause.
  if (Collect().value_or(false)) is_due_ = true;
}

absl::StatusOr<bool> JournalCollector::Collect() {
  // The drives are listed first. So the catalog knows of each journal that is found there.
  ASSIGN_OR_RETURN(const std::set<std::string> folders, storage_.drives().List(kJournalsFolder));
  const std::shared_ptr<ServerJournal> own = keeper_.current();
  ASSIGN_OR_RETURN(const Cluster::CatalogListing catalog, cluster_.ReadCatalog());
  std::map<uint64_t, Catalog::Entry> ended;
  for (const std::string& name : folders) {
    if (const auto id = JournalNamed(name)) ended[*id];
  }
  const std::string keys = absl::StrCat(kJournalsFolder, "/");
  for (const Catalog::Entry& entry : catalog.entries) {
    if (!entry.key.starts_with(keys)) continue;
    if (const auto id = JournalNamed(entry.key.substr(keys.size()))) ended[*id] = entry;
  }
  std::erase_if(ended, [&](const auto& item) {
    return catalog.sessions.contains(item.first) || (own && own->id() == item.first);
  });
  const size_t found = ended.size();
  for (const Catalog::Entry& entry : catalog.entries) {
    if (ended.empty() || !layout::IsShardKey(entry.key)) continue;
    ASSIGN_OR_RETURN(const auto shard, ParseEntry<stored::ShardRecord>(entry));
    if (shard.rediscover()) return false;
    ended.erase(shard.session());
    for (const stored::JournalSpan& span : shard.spans()) ended.erase(span.journal());
  }
  // In a cluster the server that opens the last of those shards looks again.
  bool has_more = ended.size() < found && !cluster_.assigns_shards();
  for (const auto& [id, entry] : ended) {
    ASSIGN_OR_RETURN(const auto record, ParseEntry<stored::JournalRecord>(entry));
    if (entry.revision != 0 && !record.closed()) {
      // Its session may have claimed a shard since the catalog was read.
      RETURN_IF_ERROR(CloseJournal(storage_.catalog(), id));
      has_more = true;
      continue;
    }
    if (entry.revision != 0)
      RETURN_IF_ERROR(storage_.catalog().Commit({.erased_keys = {entry.key}}).status());
    RETURN_IF_ERROR(storage_.files().Remove(JournalPath(id)));
  }
  return has_more;
}

}  // namespace embank
