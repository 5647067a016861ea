#include "src/formats/word2vec_binary.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "src/formats/byte_stream.h"
#include "src/formats/errors.h"
#include "src/formats/text_fields.h"
#include "src/table/limits.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

constexpr size_t kMaxCountLineBytes = 64;
constexpr size_t kMaxTokenBytes = 64 * kKiB;

// Passes over the count line, if there is one.
absl::StatusOr<std::optional<Counts>> TakeCountLine(ByteStream& bytes) {
  ASSIGN_OR_RETURN(const absl::string_view start, bytes.Peek(kMaxCountLineBytes));
  const size_t end = start.substr(0, kMaxCountLineBytes).find('\n');
  if (end == absl::string_view::npos) return std::nullopt;
  bytes.Skip(end + 1);
  return CountsOf(start.substr(0, end));
}

class BinaryVectorSource final : public RowSource {
 public:
  BinaryVectorSource(std::string path, std::optional<Tokens> tokens, FileOpener open)
      : path_(std::move(path)), tokens_(tokens), open_(std::move(open)), ids_(NewIds()) {}

  // Opens the file at its first row.
  absl::Status Start() {
    ASSIGN_OR_RETURN(bytes_, ByteStream::Open(path_, open_));
    ASSIGN_OR_RETURN(const std::optional<Counts> counts, TakeCountLine(*bytes_));
    if (!counts || counts->columns > kMaxDim || (facts_.dim > 0 && counts->columns != facts_.dim)) {
      return Unusable(path_, absl::StrFormat("its first line must count the rows and the columns, "
                                             "of which there may be %d at most",
                                             kMaxDim));
    }
    rows_ = counts->rows;
    facts_.dim = counts->columns;
    bytes_total_ = bytes_->bytes_total();
    return absl::OkStatus();
  }

  const Facts& facts() const override { return facts_; }
  uint64_t bytes_done() const override { return bytes_ ? bytes_->bytes_done() : 0; }
  uint64_t bytes_total() const override { return bytes_total_; }
  std::vector<std::string> Notes() const override { return ids_.Notes(); }

  void Rewind() override {
    bytes_.reset();
    next_row_ = 0;
    ids_ = NewIds();
  }

  absl::Status Next(size_t rows, RowBatch& batch) override {
    if (!bytes_) RETURN_IF_ERROR(Start());
    batch.ids.clear();
    batch.parameters.clear();
    batch.rows = std::min<uint64_t>(rows, rows_ - next_row_);
    for (size_t i = 0; i < batch.rows; ++i, ++next_row_) RETURN_IF_ERROR(AppendRow(batch));
    if (next_row_ < rows_) return absl::OkStatus();
    ASSIGN_OR_RETURN(const absl::string_view rest, bytes_->Peek(1));
    if (rest.empty()) return absl::OkStatus();
    return Damaged(path_, absl::StrFormat("as word2vec's binary format, it goes on after the %d "
                                          "rows that its first line announces",
                                          rows_));
  }

 private:
  TokenIds NewIds() const { return {tokens_.value_or(Tokens::kText), tokens_.has_value()}; }

  absl::Status WrongRow(absl::string_view problem) const {
    return Damaged(path_, absl::StrFormat("as word2vec's binary format, its row %d of %d %s",
                                          next_row_ + 1, rows_, problem));
  }

  // Nothing but the line breaks and the tokens shows that a row is out of step, so both are
  // checked.
  absl::Status AppendRow(RowBatch& batch) {
    const size_t value_bytes = facts_.dim * sizeof(float);
    ASSIGN_OR_RETURN(const absl::string_view ahead, bytes_->Peek(kMaxTokenBytes + value_bytes + 2));
    const absl::string_view token = ahead.substr(0, std::min(ahead.find(' '), kMaxTokenBytes));
    const size_t end = token.size() + 1 + value_bytes;
    if (end > ahead.size()) return WrongRow("is missing or incomplete");
    const auto is_in_no_token = [](char byte) { return byte == '\n' || byte == '\0'; };
    if (ahead[token.size()] != ' ' || std::ranges::any_of(token, is_in_no_token)) {
      return WrongRow("starts with " + Quoted(token) + ", which is no token");
    }
    const bool has_line_break = ahead.substr(end, 1) == "\n";
    if (next_row_ == 0) has_line_breaks_ = has_line_break;
    if (has_line_break != has_line_breaks_ && end < ahead.size()) {
      return WrongRow("does not end as the first row does");
    }
    const absl::StatusOr<int64_t> id = ids_.Next(token);
    if (!id.ok()) return Unusable(path_, id.status().message());
    AppendNumber(batch.ids, *id);
    batch.parameters.append(&ahead[token.size() + 1], value_bytes);
    const auto is_wrong = [](float value) { return !std::isfinite(value); };
    if (std::ranges::any_of(AsNumbers<float>(batch.parameters).last(facts_.dim), is_wrong)) {
      return WrongRow("has a value that is not finite for the token " + Quoted(token));
    }
    bytes_->Skip(end + (has_line_break ? 1 : 0));
    return absl::OkStatus();
  }

  const std::string path_;
  const std::optional<Tokens> tokens_;
  const FileOpener open_;
  Facts facts_{.has_ids = true};
  TokenIds ids_;
  std::optional<ByteStream> bytes_;
  uint64_t bytes_total_ = 0;
  uint64_t rows_ = 0;
  uint64_t next_row_ = 0;
  bool has_line_breaks_ = false;
};

}  // namespace

absl::StatusOr<bool> IsWord2VecBinary(const std::string& path, const FileOpener& open) {
  ASSIGN_OR_RETURN(ByteStream bytes, ByteStream::Open(path, open));
  ASSIGN_OR_RETURN(const std::optional<Counts> counts, TakeCountLine(bytes));
  if (!counts) return false;
  ASSIGN_OR_RETURN(absl::string_view ahead, bytes.Peek(2 * kMaxTokenBytes));
  ahead = ahead.substr(0, 2 * kMaxTokenBytes);
  // A first row of text ends in a number, and has a field for each value.
  absl::string_view line = ahead.substr(0, ahead.find_first_of("\r\n"));
  size_t numbers = 0;
  while (!line.empty()) numbers = NumberOf(TakeField(line)) ? numbers + 1 : 0;
  if (numbers >= counts->columns) return false;
  // The bytes of a few values may pass for text, so a short file goes by its name.
  return path.ends_with(".bin") || path.ends_with(".bin.gz") ||
         std::ranges::any_of(ahead, [](char byte) {
           return absl::ascii_iscntrl(byte) && !absl::ascii_isspace(byte);
         });
}

absl::StatusOr<std::unique_ptr<RowSource>> NewWord2VecBinarySource(const std::string& path,
                                                                   const TokenChoice& choice,
                                                                   FileOpener open) {
  if (choice.given == Tokens::kNone) {
    return absl::InvalidArgumentError(
        path + " is in word2vec's binary format, which has tokens; leave out --no-tokens");
  }
  auto source = std::make_unique<BinaryVectorSource>(path, choice.given, std::move(open));
  RETURN_IF_ERROR(source->Start());
  return source;
}

}  // namespace embank::formats
