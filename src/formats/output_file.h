// A local file that is written under a temporary name, and renamed once it is complete.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "storage/drive/local_file.h"

namespace embank::formats {

// Until Commit it is PATH.partial-NUMBER, which is removed when this is destroyed.
class OutputFile {
 public:
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const std::string& path() const { return path_; }

  absl::Status Write(uint64_t offset, absl::string_view bytes);
  // Writes `bytes` bytes of `source`, which is still open, from `source_offset`.
  absl::Status Copy(uint64_t offset, const OutputFile& source, uint64_t source_offset,
                    uint64_t bytes);

  // What has been written so far.
  absl::StatusOr<std::unique_ptr<FileReader>> OpenForReading() const {
    return OpenLocalFile(partial_path_);
  }

  // Puts the contents on the disk. Nothing more can be written.
  absl::Status Close();
  // Replaces any file at path(). That is durable once its folder is synced.
  absl::Status Commit();

 private:
  OutputFile(std::string path, std::string partial_path, Descriptor fd)
      : path_(std::move(path)), partial_path_(std::move(partial_path)), fd_(std::move(fd)) {}

  const std::string path_;
  const std::string partial_path_;
  std::optional<Descriptor> fd_;
  uint64_t unflushed_bytes_ = 0;
};

}  // namespace embank::formats
