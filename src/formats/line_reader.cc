#include "src/formats/line_reader.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "src/formats/errors.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

constexpr size_t kMaxLineBytes = kMiB;
constexpr absl::string_view kByteOrderMark = "\xef\xbb\xbf";

// How the files start that people take for text, and what to do about each.
constexpr std::pair<absl::string_view, absl::string_view> kNotText[] = {
    {"\xff\xfe", "it is UTF-16 text; save it as UTF-8"},
    {"\xfe\xff", "it is UTF-16 text; save it as UTF-8"},
    {"PK\x03\x04", "it is a zip archive; unpack it first"},
    {"BZh91AY", "it is packed with bzip2; unpack it first"},
    {"\xfd\x37zXZ", "it is packed with xz; unpack it first"},
    {"\x28\xb5\x2f\xfd", "it is packed with zstd; unpack it first"},
    {"\x93NUMPY", "it is a NumPy array; unpack it if it is gzipped, and name it NAME.npy"},
    {"\xba\x16\x4f\x2f", "it is a whole model of fastText; give the .vec file that goes with it"},
    {"version https://git-lfs", "it is a pointer of Git LFS; fetch the file itself"},
};
constexpr size_t kLongestStart = 32;

}  // namespace

absl::StatusOr<LineReader> LineReader::Open(const std::string& path, const FileOpener& open) {
  ASSIGN_OR_RETURN(ByteStream bytes, ByteStream::Open(path, open));
  ASSIGN_OR_RETURN(const absl::string_view start, bytes.Peek(kLongestStart));
  for (const auto& [magic, problem] : kNotText) {
    if (absl::StartsWith(start, magic)) return Unusable(path, problem);
  }
  if (absl::StartsWith(start, kByteOrderMark)) bytes.Skip(kByteOrderMark.size());
  return LineReader(std::move(bytes));
}

absl::StatusOr<std::optional<absl::string_view>> LineReader::Next() {
  for (size_t wanted = 1;;) {
    ASSIGN_OR_RETURN(const absl::string_view ahead, bytes_.Peek(wanted));
    if (ahead.empty()) return std::nullopt;
    const size_t length = std::strcspn(ahead.data(), "\r\n");  // NOLINT: Peek ends it with a zero.
    // The byte after the end is needed too, to tell CRLF from CR.
    if (ahead.size() >= wanted && length + 1 >= ahead.size() && length <= kMaxLineBytes) {
      wanted = ahead.size() + 1;
      continue;
    }
    wanted = 1;
    ++line_number_;
    if (length > kMaxLineBytes) {
      return Wrong(absl::StrCat("it is longer than ", HumanBytes(kMaxLineBytes),
                                "; put each entry on a line of its own"));
    }
    if (length < ahead.size() && ahead[length] == '\0') {
      return Wrong("it has a zero byte, so the file is damaged or not text; save it as UTF-8 text");
    }
    bytes_.Skip(std::min(length + (ahead.substr(length, 2) == "\r\n" ? 2 : 1), ahead.size()));
    const absl::string_view text = absl::StripAsciiWhitespace(ahead.substr(0, length));
    if (!text.empty()) {
      ended_abruptly_ = text.end() == ahead.end();
      return text;
    }
  }
}

absl::Status LineReader::Wrong(absl::string_view problem) const {
  return WrongLine(path(), line_number_, problem);
}

absl::Status WrongLine(const std::string& path, int64_t line_number, absl::string_view problem) {
  return Unusable(absl::StrCat(path, ", line ", line_number), problem);
}

}  // namespace embank::formats
