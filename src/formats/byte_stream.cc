#include "src/formats/byte_stream.h"

#include <zlib.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/formats/errors.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

constexpr size_t kBytesPerRead = 256 * kKiB;
constexpr int kExpectGzipHeader = 16;  // zlib takes this as an addend to the window's bits.

}  // namespace

void ByteStream::EndInflating::operator()(z_stream_s* stream) const {
  inflateEnd(stream);
  delete stream;
}

absl::StatusOr<ByteStream> ByteStream::Open(const std::string& path, const FileOpener& open) {
  ASSIGN_OR_RETURN(std::unique_ptr<FileReader> file, open(path));
  ByteStream stream(path, std::move(file));
  RETURN_IF_ERROR(stream.ReadMore(stream.buffer_).status());
  if (stream.buffer_.starts_with("\x1f\x8b")) {
    stream.packed_.swap(stream.buffer_);
    stream.inflater_.reset(new z_stream{});
    if (inflateInit2(stream.inflater_.get(), MAX_WBITS + kExpectGzipHeader) != Z_OK) {
      return absl::InternalError(absl::StrCat("cannot unpack ", path, ": zlib did not start"));
    }
  }
  return stream;
}

absl::StatusOr<absl::string_view> ByteStream::Peek(size_t bytes) {
  for (bool more = true; more && buffer_.size() - next_ < bytes;) {
    buffer_.erase(0, std::exchange(next_, 0));
    ASSIGN_OR_RETURN(more, inflater_ ? InflateMore() : ReadMore(buffer_));
  }
  return absl::string_view(buffer_).substr(next_);
}

absl::StatusOr<bool> ByteStream::ReadMore(std::string& to) {
  const size_t bytes = std::min<uint64_t>(kBytesPerRead, file_->size() - file_offset_);
  to.resize(to.size() + bytes);
  RETURN_IF_ERROR(file_->Read(file_offset_, std::span(to).last(bytes)));
  file_offset_ += bytes;
  return bytes > 0;
}

absl::StatusOr<bool> ByteStream::InflateMore() {
  if (next_packed_ == packed_.size()) {
    packed_.clear();
    next_packed_ = 0;
    ASSIGN_OR_RETURN(const bool more, ReadMore(packed_));
    if (!more && !within_member_) return false;
    if (!more) {
      return Damaged(path_, absl::StrFormat("its gzip stream breaks off at byte %d", file_offset_));
    }
  }
  const size_t kept = buffer_.size();
  buffer_.resize(kept + kBytesPerRead);
  z_stream& stream = *inflater_;
  stream.next_in = reinterpret_cast<Bytef*>(&packed_[next_packed_]);
  stream.avail_in = packed_.size() - next_packed_;
  stream.next_out = reinterpret_cast<Bytef*>(&buffer_[kept]);
  stream.avail_out = kBytesPerRead;
  const int result = inflate(&stream, Z_NO_FLUSH);
  buffer_.resize(buffer_.size() - stream.avail_out);
  next_packed_ = packed_.size() - stream.avail_in;
  if (result != Z_OK && result != Z_STREAM_END) {
    return Damaged(path_, absl::StrFormat("its gzip stream is wrong before byte %d (%s)",
                                          file_offset_ - stream.avail_in,
                                          stream.msg != nullptr ? stream.msg : zError(result)));
  }
  within_member_ = result == Z_OK;
  if (!within_member_) inflateReset(&stream);
  return true;
}

}  // namespace embank::formats
