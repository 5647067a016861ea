// Which tables and checkpoints need the files that are known to be damaged.

#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "src/store/namespace.h"
#include "storage/base/mutex.h"
#include "storage/pool/storage.h"

namespace embank {

struct DamagedFile {
  std::string path;
  std::string detail;
  std::string namespace_name;
  // All of the namespace's tables if the live shard needs the file, since a file mixes their rows.
  std::vector<std::string> tables;
  std::vector<std::string> checkpoints;  // Oldest first.
};

// It goes by the catalog and the manifests, so all servers of a cluster find the same. Thread-safe.
class DamageSurvey {
 public:
  explicit DamageSurvey(Storage& storage) : storage_(storage) {}

  // The files in the DamageRegistry, without those that certainly nothing needs any more. Unless
  // `may_ask_catalog`, it names no table or checkpoint. It costs nothing while there is no damage.
  std::vector<DamagedFile> Of(const std::vector<std::shared_ptr<Namespace>>& spaces,
                              bool may_ask_catalog) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  using Manifests = std::map<std::string, std::set<std::string>>;

  // Fills in the names, and tells whether anything needs the file.
  absl::StatusOr<bool> FindUsers(const Namespace& space, DamagedFile& file)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Whether a snapshot needs the file. If its manifest is lost, it is only known to need that.
  absl::StatusOr<bool> Needs(const std::string& manifest_path, const std::string& path)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  Storage& storage_;
  Mutex mu_;
  // By path, the names of the files in the manifests that the current call of Of has read, and
  // those that the previous call read.
  Manifests used_ ABSL_GUARDED_BY(mu_);
  Manifests last_used_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
