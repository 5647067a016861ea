// Takes other namespaces out of the errors that go to a token for some. Namespaces share drives and
// the row cache, so a call can fail with the error that another namespace's file has caused.

#pragma once

#include <set>
#include <string>

#include "absl/status/status.h"
#include "src/transport/tokens.h"
#include "storage/base/mutex.h"

namespace embank {

class Store;

// Puts "<another namespace>" for each shard, namespace and path that is not the grant's. A path
// keeps the drive's or the working folder's part. A line that had any also loses all else that it
// quotes, such as the names of tables. `folders` has the layout::Folder of the grant's namespaces.
// It goes by the forms of names, so it also hides namespaces that have been dropped.
std::string HideOtherNamespaces(absl::string_view message, const Grant& grant,
                                const std::set<std::string>& folders);

// Thread-safe.
class ErrorRedactor {
 public:
  // The outcome of a call as its caller may see it. If that hides anything, the whole is logged.
  absl::Status Redact(absl::Status outcome, absl::string_view method, const Grant& grant,
                      const Store& store) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  Mutex mu_;
  std::set<std::string> logged_ ABSL_GUARDED_BY(mu_);  // Recent errors; each is logged once.
  absl::Time forget_at_ ABSL_GUARDED_BY(mu_);
};

}  // namespace embank
