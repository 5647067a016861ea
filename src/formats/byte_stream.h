// The bytes of a file from its start to its end, unpacked if it is gzipped.

#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "src/formats/tensor.h"

struct z_stream_s;

namespace embank::formats {

// Not thread-safe.
class ByteStream {
 public:
  // Goes by the file's first bytes, not by its name.
  static absl::StatusOr<ByteStream> Open(const std::string& path, const FileOpener& open);

  // The next `bytes` bytes or more, and fewer only at the end. A zero byte follows them in memory.
  // They are valid until the next call of Peek.
  absl::StatusOr<absl::string_view> Peek(size_t bytes);
  // Passes over bytes that Peek has returned.
  void Skip(size_t bytes) { next_ += bytes; }

  const std::string& path() const { return path_; }
  // How much of the file has been read, and its size. Both count packed bytes.
  uint64_t bytes_done() const { return file_offset_; }
  uint64_t bytes_total() const { return file_->size(); }

 private:
  struct EndInflating {
    void operator()(z_stream_s* stream) const;
  };

  ByteStream(std::string path, std::unique_ptr<FileReader> file)
      : path_(std::move(path)), file_(std::move(file)) {}

  // These add to `to` or to buffer_, and return false if they have nothing left to work on.
  absl::StatusOr<bool> ReadMore(std::string& to);
  absl::StatusOr<bool> InflateMore();

  std::string path_;
  std::unique_ptr<FileReader> file_;
  uint64_t file_offset_ = 0;
  std::string buffer_;
  size_t next_ = 0;

  std::unique_ptr<z_stream_s, EndInflating> inflater_;  // Null unless the file is gzipped.
  std::string packed_;
  size_t next_packed_ = 0;
  bool within_member_ = false;  // A gzip file may be several, one after another.
};

}  // namespace embank::formats
