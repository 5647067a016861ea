// The lines of a text file, however its editor ended them.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "src/formats/tensor.h"

namespace embank::formats {

// Skips a byte order mark and blank lines, and takes LF, CRLF and CR alike. Not thread-safe.
class LineReader {
 public:
  static absl::StatusOr<LineReader> Open(const std::string& path, const FileOpener& open);

  // The next line without the spaces and tabs at its ends, valid until the next call; nothing
  // after the last. Fails if the file is not text, or a line has more than a mebibyte.
  absl::StatusOr<std::optional<absl::string_view>> Next();

  // FailedPrecondition, naming the file and the line that Next has returned last.
  absl::Status Wrong(absl::string_view problem) const;

  const std::string& path() const { return path_; }
  int64_t line_number() const { return line_number_; }
  uint64_t bytes_done() const { return file_offset_ - (buffer_.size() - next_); }
  // Whether that line ran to the very end of the file, with no space or line break after it.
  bool ended_abruptly() const { return ended_abruptly_; }

 private:
  LineReader(std::string path, std::unique_ptr<FileReader> file)
      : path_(std::move(path)), file_(std::move(file)) {}

  // Drops what is used up from the buffer, and adds more of the file.
  absl::Status Refill();

  std::string path_;
  std::unique_ptr<FileReader> file_;
  uint64_t file_offset_ = 0;
  std::string buffer_;
  size_t next_ = 0;
  int64_t line_number_ = 0;
  bool ended_abruptly_ = false;
};

// FailedPrecondition, naming the file and the line.
absl::Status WrongLine(const std::string& path, int64_t line_number, absl::string_view problem);

}  // namespace embank::formats
