// The job's own files in a checkpoint. Each is stored in parts, in a folder of that checkpoint on
// the drives, so any server can take or give any part.

#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "src/store/store.h"

namespace embank {

// These follow the RPCs of the same names.
absl::StatusOr<v1::JobFilePart> PutJobFile(const Store& store,
                                           const v1::PutJobFileRequest& request);
absl::StatusOr<v1::FileChunk> GetJobFile(const Store& store, const v1::GetJobFileRequest& request);

// InvalidArgument: the request's files cannot be those of a checkpoint.
absl::Status CheckJobFiles(const v1::CreateCheckpointRequest& request);

// Waits until the request's files have arrived in the checkpoint's job_folder, writes their
// manifest, and adds them to its info. It gives up with the first error of `keep_waiting`.
absl::Status AwaitJobFiles(const Store& store, const Namespace& space,
                           const v1::CreateCheckpointRequest& request,
                           absl::FunctionRef<absl::Status()> keep_waiting,
                           stored::CheckpointRecord& checkpoint);

// A name for a CheckpointRecord::job_folder.
std::string NewJobFolder();

}  // namespace embank
