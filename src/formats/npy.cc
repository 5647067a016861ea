#include "src/formats/npy.h"

#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "src/formats/errors.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = 8;  // After the magic and two bytes of version.
constexpr size_t kMaxNpyHeaderBytes = 64 * kKiB;
constexpr size_t kAlignment = 64;

// The three entries of the header's dictionary.
struct Header {
  std::optional<absl::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<std::vector<int64_t>> shape;
};

// Reads as much of Python's syntax as the header of a plain array has.
class HeaderParser {
 public:
  explicit HeaderParser(absl::string_view text) : rest_(text) {}

  std::optional<Header> Parse() {
    Header header;
    const bool closed =
        Take("{") && Items("}", [&] {
          const std::optional<absl::string_view> key = String();
          if (!Take(":")) return false;
          if (key == "descr") return (header.descr = String()).has_value();
          if (key == "shape") return (header.shape = Tuple()).has_value();
          return key == "fortran_order" && (header.fortran_order = Boolean()).has_value();
        });
    const bool whole = closed && header.descr && header.fortran_order && header.shape;
    return whole && absl::StripAsciiWhitespace(rest_).empty() ? std::optional(header)
                                                              : std::nullopt;
  }

  // What is left where the parser stopped.
  absl::string_view rest() const { return rest_; }

 private:
  bool Take(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  // Items with commas between them, and perhaps after the last.
  template <typename Item>
  bool Items(absl::string_view closing, Item item) {
    while (!Take(closing)) {
      if (!item()) return false;
      if (!Take(",")) return Take(closing);
    }
    return true;
  }

  std::optional<absl::string_view> String() {
    const char quote = Take("'") ? '\'' : Take("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == absl::string_view::npos) return std::nullopt;
    const absl::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::optional<bool> Boolean() {
    if (Take("True")) return true;
    return Take("False") ? std::optional(false) : std::nullopt;
  }

  std::optional<std::vector<int64_t>> Tuple() {
    std::vector<int64_t> sizes;
    const auto size = [&] {
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), sizes.emplace_back());
      rest_.remove_prefix(end - rest_.begin());
      Take("L");  // Python 2 wrote long integers so.
      return error == std::errc();
    };
    return Take("(") && Items(")", size) ? std::optional(sizes) : std::nullopt;
  }

  absl::string_view rest_;
};

// The header's text, and the offset of the values.
absl::StatusOr<std::pair<std::string, uint64_t>> ReadNpyHeader(const std::string& path,
                                                               const FileReader& file) {
  constexpr size_t kStartBytes = kLengthOffset + sizeof(uint32_t);
  ASSIGN_OR_RETURN(const std::string start,
                   ReadBytes(file, 0, std::min<uint64_t>(file.size(), kStartBytes)));
  if (!absl::StartsWith(start, kMagic.substr(0, start.size()))) {
    return Unusable(path, "its first bytes are not those of a .npy file; save it with numpy.save");
  }
  if (start.size() < kStartBytes) {
    return Damaged(path, absl::StrFormat("it ends at byte %d, within its header", file.size()));
  }
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3) {
    return Unusable(path, absl::StrFormat("byte 6 gives format version %d; use 1 to 3", version));
  }
  const uint64_t offset = version == 1 ? kLengthOffset + sizeof(uint16_t) : kStartBytes;
  const uint64_t length = version == 1 ? NumberAt<uint16_t>(start, kLengthOffset)
                                       : NumberAt<uint32_t>(start, kLengthOffset);
  if (length > kMaxNpyHeaderBytes || offset + length > file.size()) {
    return Damaged(path, absl::StrFormat("it has %d bytes, and its header goes on to byte %d",
                                         file.size(), offset + length));
  }
  ASSIGN_OR_RETURN(std::string text, ReadBytes(file, offset, length));
  return std::pair(std::move(text), offset + length);
}

DType TypeOfDescr(absl::string_view descr) {
  if (descr.size() < 2 || !absl::StrContains("<>|=", descr[0])) return DType::kOther;
  for (const DTypeNames& type : AllDTypes()) {
    if (descr.substr(1) == type.npy) return type.dtype;
  }
  return DType::kOther;
}

}  // namespace

absl::StatusOr<TensorFile> OpenNpy(const std::string& path, const FileOpener& open) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> file, open(path));
  ASSIGN_OR_RETURN(const auto found, ReadNpyHeader(path, *file));
  const auto& [text, offset] = found;
  HeaderParser parser(text);
  const std::optional<Header> header = parser.Parse();
  constexpr absl::string_view kRemedy = "save an array of float16, float32 or float64";
  if (!header && absl::StartsWith(parser.rest(), "[(")) {
    return Unusable(path, absl::StrCat("its array has named fields; ", kRemedy));
  }
  if (!header) {
    return Damaged(path, absl::StrFormat("its header makes no sense at byte %d",
                                         offset - parser.rest().size()));
  }
  const DType dtype = TypeOfDescr(*header->descr);
  if (dtype == DType::kOther) {
    return Unusable(path,
                    absl::StrCat("its array has the type ", Quoted(*header->descr), "; ", kRemedy));
  }
  const uint64_t bytes = file->size() - offset;
  if (BytesOf(*header->shape, dtype) != bytes) {
    return Damaged(
        path, absl::StrFormat("bytes %d to %d, where it ends, are not an array of %s %s", offset,
                              file->size(), NamesOf(dtype).name, ShapeText(*header->shape)));
  }
  const Block block{.path = path,
                    .offset = offset,
                    .bytes = bytes,
                    .column_major = *header->fortran_order,
                    .big_endian = header->descr->front() == '>'};
  return TensorFile{path, {{kNpyKey, WholeTensor(dtype, *header->shape, block)}}};
}

std::string NpyHeader(const Column& column, int64_t rows) {
  std::string text =
      absl::StrFormat("{'descr': '<%s', 'fortran_order': False, 'shape': (%s,)}",
                      NamesOf(column.dtype).npy, absl::StrJoin(column.Shape(rows), ", "));
  const size_t used = kLengthOffset + sizeof(uint16_t) + text.size() + 1;
  text.append(-used % kAlignment, ' ').push_back('\n');
  std::string header(kMagic);
  header.append({1, 0});
  AppendNumber(header, static_cast<uint16_t>(text.size()));
  return header + text;
}

}  // namespace embank::formats
