// The lines of a text file, however its editor ended them.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "src/formats/byte_stream.h"

namespace embank::formats {

// Unpacks gzip, skips a byte order mark and blank lines, and takes LF, CRLF and CR alike. Not
// thread-safe.
class LineReader {
 public:
  static absl::StatusOr<LineReader> Open(const std::string& path, const FileOpener& open);

  // The next line without the spaces and tabs at its ends, valid until the next call; nothing
  // after the last. Fails if the file is not text, or a line has more than a mebibyte.
  absl::StatusOr<std::optional<absl::string_view>> Next();

  // FailedPrecondition, naming the file and the line that Next has returned last.
  absl::Status Wrong(absl::string_view problem) const;

  const std::string& path() const { return bytes_.path(); }
  int64_t line_number() const { return line_number_; }
  uint64_t bytes_done() const { return bytes_.bytes_done(); }
  // Whether that line ran to the very end of the file, with no space or line break after it.
  bool ended_abruptly() const { return ended_abruptly_; }

 private:
  explicit LineReader(ByteStream bytes) : bytes_(std::move(bytes)) {}

  ByteStream bytes_;
  int64_t line_number_ = 0;
  bool ended_abruptly_ = false;
};

// FailedPrecondition, naming the file and the line.
absl::Status WrongLine(const std::string& path, int64_t line_number, absl::string_view problem);

}  // namespace embank::formats
