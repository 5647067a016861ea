#pragma once

#include <memory>
#include <string>
#include <vector>

#include "src/store/store.h"

namespace embank {

// A namespace with its checkpoints, as of one moment.
struct CheckpointList {
  std::string name;
  std::shared_ptr<Namespace> space;  // Null if the namespace does not exist.
  std::vector<stored::CheckpointRecord> checkpoints;

  // Errors are those of Store::Find.
  static absl::StatusOr<CheckpointList> Of(const Store& store, const std::string& name,
                                           uint64_t generation);

  // A `uid` of zero matches any.
  absl::StatusOr<stored::CheckpointRecord> Find(const std::string& checkpoint,
                                                uint64_t uid = 0) const;
};

}  // namespace embank
