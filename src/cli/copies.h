// Checkpoint copies, in the locations that the flags name. Only the command opens those.

#pragma once

#include "src/cli/commands.h"
#include "src/cli/terminal.h"
#include "src/client/client.h"

namespace embank::cli {

// `fetched` receives the bytes that the locations did not have yet.
absl::StatusOr<v1::CheckpointInfo> WriteCopy(const Client& client, const CheckpointFlags& flags,
                                             ProgressLine& line, uint64_t& fetched);
absl::StatusOr<v1::CheckpointInfo> RestoreCopy(const Client& client, const CheckpointFlags& flags,
                                               const RestoreOptions& options, ProgressLine& line);

// These need no server.
absl::StatusOr<v1::CheckpointList> ListCopies(const CheckpointFlags& flags);
// DataLoss for any damage, with word of whether the copy can still be restored.
absl::StatusOr<v1::CheckpointInfo> VerifyCopy(const CheckpointFlags& flags, ProgressLine& line);
absl::Status DeleteCopy(const CheckpointFlags& flags);
absl::StatusOr<v1::CheckpointList> PruneCopies(const CheckpointFlags& flags, bool dry_run);

}  // namespace embank::cli
