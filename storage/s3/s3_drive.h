// A Drive in a bucket of S3, or of a store that speaks its protocol.

#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "storage/drive/drive.h"

namespace embank {

// `url` is s3://BUCKET or s3://BUCKET/PREFIX, and the bucket must exist. Sends no request itself.
//
// Settings come from the environment alone: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY,
// AWS_SESSION_TOKEN, AWS_REGION or AWS_DEFAULT_REGION (us-east-1 without either),
// AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL (the bucket then goes in the path), and AWS_CA_BUNDLE.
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
