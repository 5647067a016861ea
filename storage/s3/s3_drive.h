// A Drive in a bucket of S3, or of a store that speaks its protocol, as Google Cloud Storage does.

#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "storage/drive/drive.h"

namespace embank {

// `url` is s3://BUCKET[/PREFIX] or gs://BUCKET[/PREFIX], and the bucket must exist. Sends no
// request itself.
//
// The URL's query may have region=REGION, endpoint=URL (the bucket then goes in the path), and
// key=NAME or identity=workload. Other settings come from the environment, as docs/checkpoints.md
// lists them. A metadata address is asked only with identity=workload.
// A request that may yet succeed is repeated for EMBANK_S3_RETRY_SECONDS, by default 120.
//
// It departs from Drive's contract as follows, and so cannot hold a journal.
// - A file from Create appears only at its one Sync, which ends it: a later Append is refused. A
//   writer destroyed before that leaves nothing, and any older file of the name stays.
// - A reader fails, unless it has the bytes in memory, once its file is replaced or removed.
// - Sync(path) only checks that the file exists, and FreeBytes is the largest value.
//
// Further errors: PermissionDenied for refused credentials, and FailedPrecondition for missing
// credentials, a missing bucket, a wrong region or an archived file. NotFound always means a
// missing file.
absl::StatusOr<std::unique_ptr<Drive>> NewS3Drive(const std::string& url);

// Whether such a drive could not read a file because it is in an archive, such as S3 Glacier.
bool IsArchived(const absl::Status& error);

}  // namespace embank
