#include "src/checkpoint/purge.h"

#include <algorithm>
#include <map>
#include <set>

#include "embank/stored/shard.pb.h"
#include "src/checkpoint/transfers.h"
#include "src/store/layout.h"
#include "src/table/partition.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

// Looks for some ids in the files of checkpoints. A row counts even if a later file has erased it.
class RowSearch {
 public:
  RowSearch(const Store& store, const Namespace& space, std::span<const int64_t> ids)
      : files_(store.storage().files()),
        space_(space),
        ids_(ids),
        scratch_(StagingFolder(store, NewUid())) {}
  RowSearch(const RowSearch&) = delete;
  RowSearch& operator=(const RowSearch&) = delete;
  ~RowSearch() { RemoveLocal(scratch_).IgnoreError(); }

  // The numbers of the tables of which the checkpoint's files have one of the ids' rows.
  absl::StatusOr<std::set<uint32_t>> TablesIn(const stored::CheckpointRecord& checkpoint) {
    std::map<int, std::set<int64_t>> ids_by_shard;
    for (const int64_t id : ids_)
      ids_by_shard[static_cast<int>(ShardOf(id, checkpoint.manifests_size()))].insert(id);
    std::set<uint32_t> tables;
    for (const auto& [shard, ids] : ids_by_shard) {
      const SnapshotFolder folder(files_,
                                  layout::ManifestFolder(space_.record(), checkpoint, shard));
      ASSIGN_OR_RETURN(const auto manifest, folder.Read(checkpoint.manifests(shard)));
      for (const SnapshotFile& file : manifest.files()) {
        if (!results_.contains(file.identity())) {
          ASSIGN_OR_RETURN(const auto found, TablesIn(folder.PathOf(file.stored_name()), ids));
          results_[file.identity()] = found;
        }
        tables.insert(results_[file.identity()].begin(), results_[file.identity()].end());
      }
    }
    return tables;
  }

 private:
  absl::StatusOr<std::set<uint32_t>> TablesIn(const std::string& path,
                                              const std::set<int64_t>& ids) const {
    const std::string copy = scratch_ + "/table.sst";
    RETURN_IF_ERROR(MakeLocalFolder(scratch_));
    RETURN_IF_ERROR(RemoveLocal(copy));
    RETURN_IF_ERROR(files_.Download(path, copy));
    std::set<uint32_t> tables;
    RETURN_IF_ERROR(LocalDb::SeekThrough(copy, [&](absl::string_view key) {
      const uint32_t table = RowKey::TableOf(key);
      if (key == RowKey(table, RowKey::IdOf(key)).view() && table != 0) {
        const auto next = ids.lower_bound(RowKey::IdOf(key));
        if (next != ids.end() && *next > RowKey::IdOf(key))
          return std::string(RowKey(table, *next).view());
        if (next != ids.end()) tables.insert(table);
      }
      return std::string(RowKey(table + 1, *ids.begin()).view());
    }));
    return tables;
  }

  FileStore& files_;
  const Namespace& space_;
  const std::span<const int64_t> ids_;
  const std::string scratch_;
  std::map<std::string, std::set<uint32_t>> results_;  // By file.
};

}  // namespace

absl::StatusOr<std::vector<std::string>> EraseRows(Store& store, Namespace& space,
                                                   const stored::TableRecord& table,
                                                   std::span<const int64_t> ids) {
  if (ids.empty()) return std::vector<std::string>();
  // A checkpoint that has failed may have left its snapshots pinned.
  store.CollectGarbage(space);
  std::set<uint32_t> shards;
  for (const int64_t id : ids) shards.insert(ShardOf(id, space.shard_count()));
  RETURN_IF_ERROR(store.EraseEvicted(space, std::vector(shards.begin(), shards.end())));

  ASSIGN_OR_RETURN(const auto checkpoints, space.checkpoints());
  RowSearch search(store, space, ids);
  std::vector<std::string> names;
  for (const stored::CheckpointRecord& checkpoint : checkpoints) {
    absl::StatusOr<std::set<uint32_t>> found = search.TablesIn(checkpoint);
    if (absl::IsUnavailable(found.status())) return found.status();
    // The rows of a table that it does not list may be those of a draft or a predecessor.
    for (const stored::TableRecord& saved : checkpoint.tables()) {
      if (found.ok() && saved.uid() != table.uid() &&
          saved.definition().name() != table.definition().name())
        found->erase(saved.number());
    }
    // One that cannot be read may have them.
    if (!found.ok() || !found->empty()) names.push_back(checkpoint.info().name());
  }
  return names;
}

}  // namespace embank
