// The checkpoint calls, apart from how they travel.

#pragma once

#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "src/store/store.h"

namespace embank {

// Each method follows its RPC, and takes effect in one commit to the catalog. Thread-safe: the
// calls on one namespace run one after another, so none loses its files to another. Use one object
// for a store.
class Checkpoints {
 public:
  // Returns whether the caller is still there.
  using Reporter = absl::FunctionRef<bool(const v1::CheckpointProgress&)>;

  absl::Status Create(Store& store, const v1::CreateCheckpointRequest& request, Reporter report);
  absl::Status Verify(Store& store, const v1::CheckpointRequest& request, Reporter report);
  absl::Status Restore(Store& store, const v1::RestoreCheckpointRequest& request, Reporter report);
  absl::StatusOr<v1::CheckpointList> Delete(Store& store, const v1::CheckpointRequest& request);
  absl::StatusOr<v1::CheckpointList> Prune(Store& store,
                                           const v1::PruneCheckpointsRequest& request);

  absl::Status DropNamespace(Store& store, const v1::DropNamespaceRequest& request);

  // Waits for nothing.
  static absl::StatusOr<v1::CheckpointList> List(const Store& store,
                                                 const v1::ListCheckpointsRequest& request);

 private:
  class Hold;

  absl::Mutex mu_;
  std::set<std::string> busy_ ABSL_GUARDED_BY(mu_);  // Namespaces.
};

}  // namespace embank
