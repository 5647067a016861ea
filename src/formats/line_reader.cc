#include "src/formats/line_reader.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "src/formats/errors.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

constexpr size_t kMaxLineBytes = kMiB;
constexpr size_t kBytesPerRead = 256 * kKiB;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

}  // namespace

absl::StatusOr<LineReader> LineReader::Open(const std::string& path, const FileOpener& open) {
  ASSIGN_OR_RETURN(std::unique_ptr<FileReader> file, open(path));
  LineReader reader(path, std::move(file));
  RETURN_IF_ERROR(reader.Refill());
  const std::string& start = reader.buffer_;
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    return Unusable(path, "it is UTF-16 text; save it as UTF-8");
  }
  if (start.starts_with("\x1f\x8b") || start.starts_with("PK\x03\x04")) {
    return Unusable(path, "it is a gzip or zip archive; unpack it first");
  }
  if (start.starts_with(kByteOrderMark)) reader.next_ = kByteOrderMark.size();
  return reader;
}

absl::Status LineReader::Refill() {
  buffer_.erase(0, std::exchange(next_, 0));
  const size_t kept = buffer_.size();
  buffer_.resize(kept + std::min<uint64_t>(kBytesPerRead, file_->size() - file_offset_));
  RETURN_IF_ERROR(file_->Read(file_offset_, std::span(buffer_).subspan(kept)));
  file_offset_ += buffer_.size() - kept;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<absl::string_view>> LineReader::Next() {
  while (true) {
    const size_t length = std::strcspn(buffer_.c_str() + next_, "\r\n");
    const size_t end = next_ + length;
    const bool more = file_offset_ < file_->size();
    // The byte after the end is needed too, to tell CRLF from CR.
    if (more && end + 1 >= buffer_.size() && length <= kMaxLineBytes) {
      RETURN_IF_ERROR(Refill());
      continue;
    }
    if (next_ == buffer_.size()) return std::nullopt;
    ++line_number_;
    if (length > kMaxLineBytes) {
      return Wrong(absl::StrCat("it is longer than ", HumanBytes(kMaxLineBytes),
                                "; put each entry on a line of its own"));
    }
    if (end < buffer_.size() && buffer_[end] == '\0') {
      return Wrong("it has a zero byte, so the file is damaged or not text; save it as UTF-8 text");
    }
    const absl::string_view line(buffer_.data() + next_, length);
    next_ = std::min(end + (buffer_.compare(end, 2, "\r\n") == 0 ? 2 : 1), buffer_.size());
    if (const absl::string_view text = absl::StripAsciiWhitespace(line); !text.empty()) {
      ended_abruptly_ = text.data() + text.size() == buffer_.data() + buffer_.size();
      return text;
    }
  }
}

absl::Status LineReader::Wrong(absl::string_view problem) const {
  return WrongLine(path_, line_number_, problem);
}

absl::Status WrongLine(const std::string& path, int64_t line_number, absl::string_view problem) {
  return Unusable(absl::StrCat(path, ", line ", line_number), problem);
}

}  // namespace embank::formats
