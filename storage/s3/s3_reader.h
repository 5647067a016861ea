// Reads an object of S3 by ranges.

#pragma once

#include <memory>
#include <string>

#include "storage/drive/drive.h"
#include "storage/s3/s3_client.h"

namespace embank {

// Keeps up to 4 MiB of the object in memory, for the sake of sequential reads.
absl::StatusOr<std::unique_ptr<FileReader>> OpenS3Object(std::shared_ptr<S3Client> client,
                                                         std::string key);

}  // namespace embank
