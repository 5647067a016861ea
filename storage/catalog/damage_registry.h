// The stored files that were found damaged beyond what their parity can make up.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "storage/base/mutex.h"
#include "storage/catalog/catalog.h"

namespace embank {

// Whoever meets such a file notes it here. The list is kept in the catalog, so that it outlasts a
// restart and reaches all servers of a cluster. A change counts here at once, even while the
// catalog cannot take it. Thread-safe.
class DamageRegistry {
 public:
  // A file's path follows this in its key, and the value says what was found.
  static constexpr char kKeys[] = "damaged/";

  // Does nothing if the file is listed already.
  void Note(const std::string& path, absl::string_view detail) ABSL_LOCKS_EXCLUDED(mu_);
  // Says that the file is whole again, or that nothing needs it.
  void Clear(const std::string& path) ABSL_LOCKS_EXCLUDED(mu_);

  // What was found, by path.
  std::map<std::string, std::string> files() const ABSL_LOCKS_EXCLUDED(mu_);
  bool Has(const std::string& path) const ABSL_LOCKS_EXCLUDED(mu_);
  // Rises whenever a file is added to the list.
  uint64_t additions() const ABSL_LOCKS_EXCLUDED(mu_);

  // Takes the catalog's entries under kKeys.
  void Follow(const std::vector<Catalog::Entry>& entries) ABSL_LOCKS_EXCLUDED(mu_);
  // Reads those entries from the catalog, and follows them.
  absl::Status Load(Catalog& catalog) ABSL_LOCKS_EXCLUDED(mu_);
  // Writes the changes that the catalog has not been seen to have. It costs nothing without any.
  absl::Status Save(Catalog& catalog) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  mutable Mutex mu_;
  std::map<std::string, std::string> files_ ABSL_GUARDED_BY(mu_);
  // By path, the detail to put, or nullopt to erase the key.
  std::map<std::string, std::optional<std::string>> unsaved_ ABSL_GUARDED_BY(mu_);
  uint64_t additions_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace embank
