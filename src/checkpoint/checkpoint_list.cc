#include "src/checkpoint/checkpoint_list.h"

#include "absl/strings/str_format.h"
#include "src/table/limits.h"
#include "storage/base/status.h"

namespace embank {

absl::StatusOr<CheckpointList> CheckpointList::Of(const Store& store, const std::string& name,
                                                  uint64_t generation) {
  CheckpointList saved{NamespaceOrDefault(name)};
  ASSIGN_OR_RETURN(saved.space, store.Find(name, generation));
  if (saved.space) {
    ASSIGN_OR_RETURN(saved.checkpoints, saved.space->checkpoints());
  }
  return saved;
}

absl::StatusOr<stored::CheckpointRecord> CheckpointList::Find(const std::string& checkpoint,
                                                              uint64_t uid) const {
  RETURN_IF_ERROR(CheckPathName("checkpoint", checkpoint, kMaxCheckpointNameBytes));
  for (const stored::CheckpointRecord& record : checkpoints) {
    if (record.info().name() == checkpoint && (uid == 0 || record.info().uid() == uid))
      return record;
  }
  return absl::NotFoundError(absl::StrFormat(
      "namespace '%s' has no checkpoint '%s'; see `embank checkpoint list`", name, checkpoint));
}

}  // namespace embank
