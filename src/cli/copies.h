// Checkpoint copies, in the locations that the flags name. Only the command opens those.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/checkpoint/copy_verdict.h"
#include "src/cli/commands.h"
#include "src/cli/terminal.h"
#include "src/client/client.h"

namespace embank::cli {

// The problems and notes that a verb has collected, whether it succeeded or not.
struct CopyReport {
  std::vector<CopyProblem> problems;
  std::vector<std::string> notes;
  // These two are set by VerifyCopy. Whether the copy can be restored is unknown while the pieces
  // that would tell cannot be read.
  bool verified = false;
  std::optional<bool> restorable;
};

// `fetched` receives the bytes that the locations did not have yet.
absl::StatusOr<v1::CheckpointInfo> WriteCopy(const Client& client, const CheckpointFlags& flags,
                                             ProgressLine& line, CopyReport& report,
                                             uint64_t& fetched);
// Sends only what the server lacks.
absl::StatusOr<v1::CheckpointInfo> RestoreCopy(const Client& client, const CheckpointFlags& flags,
                                               const RestoreOptions& options, ProgressLine& line,
                                               CopyReport& report);

// These need no server.
absl::StatusOr<v1::CheckpointList> ListCopies(const CheckpointFlags& flags, CopyReport& report);
// Fails if there is any problem. The error says whether the copy can still be restored.
absl::StatusOr<v1::CheckpointInfo> VerifyCopy(const CheckpointFlags& flags, ProgressLine& line,
                                              CopyReport& report);
absl::Status DeleteCopy(const CheckpointFlags& flags, CopyReport& report);
absl::StatusOr<v1::CheckpointList> PruneCopies(const CheckpointFlags& flags, bool dry_run,
                                               CopyReport& report);

// Returns `outcome`, with the report's notes and problems added to an error's message. With `json`,
// it also prints an error that has a verdict.
absl::Status ReportFailure(const absl::Status& outcome, const CopyReport& report, bool json);

// For a verb that has succeeded. The first writes to standard error, and the second adds the report
// to the message's fields.
void Warn(const CopyReport& report);
absl::Status PrintJson(const google::protobuf::Message& message, const CopyReport& report);

}  // namespace embank::cli
