// The server's checkpoint operations, independent of gRPC.

#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/store/store.h"
#include "storage/base/mutex.h"

namespace embank {

// Who asks for a checkpoint.
struct CheckpointCreator {
  std::string mark;  // Becomes the record's `creator`.
  // Is called with the `creator` of the checkpoint that would be overwritten.
  std::function<bool(absl::string_view)> may_overwrite = [](absl::string_view) { return true; };
};

// Each method follows its RPC, and takes effect in one commit to the catalog. Thread-safe: the
// calls on one namespace run one after another, so none loses its files to another. Use one object
// for a store.
class Checkpoints {
 public:
  // Sends progress to the caller, and returns whether the caller is still connected.
  using Reporter = absl::FunctionRef<bool(const v1::CheckpointProgress&)>;

  absl::Status Create(Store& store, const v1::CreateCheckpointRequest& request, Reporter report,
                      const CheckpointCreator& creator = {});
  absl::Status Verify(Store& store, const v1::CheckpointRequest& request, Reporter report);
  // A copy's files are those staged under `staging_id`, which by default is the request's token.
  absl::Status Restore(Store& store, const v1::RestoreCheckpointRequest& request, Reporter report,
                       std::optional<uint64_t> staging_id = std::nullopt);
  absl::StatusOr<v1::CheckpointList> Delete(Store& store, const v1::CheckpointRequest& request);
  absl::StatusOr<v1::CheckpointList> Prune(Store& store,
                                           const v1::PruneCheckpointsRequest& request);

  // The part of that RPC after the eviction. Returns the checkpoints that have some of the rows.
  absl::StatusOr<std::vector<std::string>> Purge(Store& store, const v1::EvictRequest& request);

  absl::Status DropNamespace(Store& store, const v1::DropNamespaceRequest& request);

  // Takes no lock, so it does not wait for a checkpoint or a restore that is running.
  static absl::StatusOr<v1::CheckpointList> List(const Store& store,
                                                 const v1::ListCheckpointsRequest& request);

 private:
  class NamespaceLock;

  Mutex mu_;
  std::set<std::string> busy_ ABSL_GUARDED_BY(mu_);  // Namespaces.
};

}  // namespace embank
