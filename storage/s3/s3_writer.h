// Writes an object of S3, in parts if it is large.

#pragma once

#include <memory>
#include <string>

#include "storage/drive/drive.h"
#include "storage/s3/s3_client.h"

namespace embank {

// The object appears at Sync, which ends it; destroying the writer before that aborts the upload.
// It keeps one part in memory. Parts start at 8 MiB and double after every 2,000, so S3's limit of
// 10,000 parts allows 484 GiB.
std::unique_ptr<FileWriter> NewS3Writer(std::shared_ptr<S3Client> client, std::string key);

}  // namespace embank
