// Checks whole files against the CRC-32C that they were written with.

#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "storage/drive/drive.h"

namespace embank {

// Cancelled: `pace` said so.
absl::StatusOr<uint32_t> ChecksumOf(const FileReader& file, Pace pace);

// DataLoss: the file, which is called `name` in the error, has another checksum.
absl::Status VerifyChecksum(const FileReader& file, const std::string& name, uint32_t checksum,
                            Pace pace);

// Opens a synced file for one thread, which reads it from the disk, in order from its start, as
// often as it likes. DataLoss: the file is gone or cannot be read, or a read has reached its end
// and found the checksum wrong. So whoever copies it learns of damage before the copy is whole.
absl::StatusOr<std::unique_ptr<FileReader>> OpenFinishedFile(const FinishedFile& file);

// Reads it all. Errors are as above.
absl::Status VerifyOnDisk(const FinishedFile& file, Pace pace);

// The same through the page cache, for a file that RocksDB reads too.
absl::Status VerifyFinishedFile(const FinishedFile& file, Pace pace);

}  // namespace embank
