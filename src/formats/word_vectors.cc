#include "src/formats/word_vectors.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "src/formats/errors.h"
#include "src/formats/line_reader.h"
#include "src/formats/parallel.h"
#include "src/formats/text_fields.h"
#include "src/formats/text_layout.h"
#include "src/formats/word2vec_binary.h"
#include "src/table/limits.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

// Takes the first field if it is a number. One beyond float32 becomes zero or infinite.
inline bool TakeNumber(absl::string_view& text, float& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && (end == text.end() || IsGap(*end))) {
    text.remove_prefix(end - text.begin());
    SkipGap(text);
    return true;
  }
  // This is slower, and also takes a plus sign and values out of range.
  if (!absl::SimpleAtof(FirstField(text), &value)) return false;
  TakeField(text);
  return true;
}

// Whether the first field is meant as a number, even if it is a malformed one.
bool StartsWithNumber(absl::string_view text) {
  const size_t digit = FirstField(text).find_first_not_of("+-.");
  float value = 0;
  return (digit != absl::string_view::npos && absl::ascii_isdigit(text[digit])) ||
         TakeNumber(text, value);
}

// A token may be several words, as long as none after the first looks like a number.
absl::string_view TakeToken(absl::string_view& line) {
  const char* start = line.data();
  absl::string_view word = TakeField(line);
  while (!line.empty() && !StartsWithNumber(line)) word = TakeField(line);
  return {start, static_cast<size_t>(word.data() + word.size() - start)};
}

// Fills `values`, or says what is wrong with the `text` that follows `token` on its line. The token
// is empty in a file that has none.
absl::Status ParseValues(absl::string_view token, absl::string_view text, std::span<float> values) {
  const auto row = [&] { return token.empty() ? "the row" : "the token " + Quoted(token); };
  size_t count = 0;
  for (float value = 0; !text.empty(); ++count) {
    const absl::string_view before = text;
    if (!TakeNumber(text, value) || !std::isfinite(value)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "value %d of %s is %s; write a finite float32, such as -0.25 or 1e-3%s", count + 1, row(),
          Quoted(FirstField(before)),
          token.empty() && count == 0 ? ", or pass --text-tokens if lines start with tokens" : ""));
    }
    if (count < values.size()) values[count] = value;
  }
  if (count == values.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s has %d values, but the first line sets a width of %d; correct the line, "
                      "or copy the file again if it is cut short",
                      row(), count, values.size()));
}

// Rows whose values are still text. Parsing those is most of an import's work.
class UnparsedRows {
 public:
  // `path` outlives the next Parse.
  void Add(const std::string& path, int64_t line_number, absl::string_view token,
           absl::string_view values) {
    rows_.push_back({&path, line_number, text_.size(), token.size(), values.size()});
    absl::StrAppend(&text_, token, values);
  }

  bool full() const { return text_.size() >= 4 * kMiB; }

  // Moves the rows to the end of `parameters`. An error is that of the first wrong row.
  absl::Status Parse(size_t dim, std::string& parameters) {
    const size_t count = rows_.size() * dim;
    const std::span<float> values =
        ResizeToNumbers<float>(parameters, parameters.size() / sizeof(float) + count).last(count);
    absl::Status status = InParallel(rows_.size(), dim, [&](size_t, size_t first, size_t end) {
      for (size_t i = first; i < end; ++i) {
        RETURN_IF_ERROR(ParseRow(rows_[i], values.subspan(i * dim, dim)));
      }
      return absl::OkStatus();
    });
    rows_.clear();
    text_.clear();
    return status;
  }

 private:
  struct Row {
    const std::string* path;
    int64_t line_number;
    size_t start;
    size_t token_bytes;
    size_t value_bytes;
  };

  absl::Status ParseRow(const Row& row, std::span<float> values) const {
    const absl::string_view text = absl::string_view(text_).substr(row.start);
    const absl::Status parsed = ParseValues(text.substr(0, row.token_bytes),
                                            text.substr(row.token_bytes, row.value_bytes), values);
    return parsed.ok() ? absl::OkStatus() : WrongLine(*row.path, row.line_number, parsed.message());
  }

  std::vector<Row> rows_;
  std::string text_;
};

// One file's lines, each split into its token and its values.
class VectorFile {
 public:
  VectorFile(LineReader lines, const TextLayout& layout)
      : lines_(std::move(lines)),
        has_tokens_(layout.tokens != Tokens::kNone),
        may_have_counts_(has_tokens_ || layout.has_counts) {}

  // Reads the next row, or returns false. `dim` is that of the rows so far, or zero.
  absl::StatusOr<bool> Next(int64_t& dim) {
    ASSIGN_OR_RETURN(std::optional<absl::string_view> line, lines_.Next());
    while (line && rows_ == 0 && ((!has_tokens_ && IsComment(*line)) || TakeCounts(*line, dim))) {
      ASSIGN_OR_RETURN(line, lines_.Next());
    }
    if (line) {
      RETURN_IF_ERROR(Part(*line, dim));
      ++rows_;
    } else if (announced_rows_ && rows_ != *announced_rows_) {
      return Unusable(lines_.path(),
                      absl::StrFormat("it ends at line %d after %d rows, but its first line "
                                      "announces %d; copy it again if it is cut short, or else "
                                      "correct that line",
                                      lines_.line_number(), rows_, *announced_rows_));
    }
    return line.has_value();
  }

  absl::string_view token() const { return token_; }
  absl::string_view values() const { return values_; }
  const LineReader& lines() const { return lines_; }

 private:
  bool TakeCounts(absl::string_view line, int64_t& dim) {
    const std::optional<Counts> counts = CountsOf(line);
    if (!counts || !may_have_counts_ || announced_rows_) return false;
    announced_rows_ = counts->rows;
    if (dim == 0) dim = counts->columns;
    return true;
  }

  absl::Status Part(absl::string_view line, int64_t& dim) {
    if (has_tokens_) token_ = TakeToken(line);
    values_ = line;
    if (values_.empty()) {
      return lines_.Wrong(absl::StrCat(
          "no values follow ", Quoted(token_),
          "; write a token and then its numbers on each line, with spaces or tabs between them"));
    }
    for (const bool sets_width = dim == 0; sets_width && !line.empty(); ++dim) TakeField(line);
    return absl::OkStatus();
  }

  LineReader lines_;
  bool has_tokens_;
  bool may_have_counts_;
  std::optional<uint64_t> announced_rows_;
  uint64_t rows_ = 0;
  absl::string_view token_;
  absl::string_view values_;
};

class WordVectorSource final : public RowSource {
 public:
  WordVectorSource(std::vector<std::string> paths, const TextLayout& layout, FileOpener open)
      : paths_(std::move(paths)),
        layout_(layout),
        open_(std::move(open)),
        facts_{.rows = layout.rows, .has_ids = layout.tokens != Tokens::kNone},
        ids_(layout.tokens, /*chosen=*/layout.chosen) {}

  // Finds the sizes of the files and the width of the rows.
  absl::Status Start() {
    for (const std::string& path : paths_) {
      ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> file, open_(path));
      starts_.push_back(starts_.back() + file->size());
    }
    RETURN_IF_ERROR(NextRow().status());
    Rewind();
    if (facts_.dim == 0) return Unusable(paths_.front(), "it is empty; give a file with rows");
    if (facts_.dim > kMaxDim) {
      return Unusable(paths_.front(),
                      absl::StrFormat("its first line sets a width of %d; use at most %d",
                                      facts_.dim, kMaxDim));
    }
    RowBatch first;
    absl::Status status = Next(1, first);
    Rewind();
    return status;
  }

  const Facts& facts() const override { return facts_; }
  uint64_t bytes_total() const override { return starts_.back(); }
  uint64_t bytes_done() const override {
    return starts_[index_] + (file_ ? file_->lines().bytes_done() : 0);
  }
  std::vector<std::string> Notes() const override {
    std::vector<std::string> notes = ids_.Notes();
    notes.insert(notes.end(), notes_.begin(), notes_.end());
    return notes;
  }

  void Rewind() override {
    index_ = 0;
    file_.reset();
    ids_ = TokenIds(layout_.tokens, layout_.chosen);
    notes_.clear();
  }

  absl::Status Next(size_t rows, RowBatch& batch) override {
    batch.ids.clear();
    batch.parameters.clear();
    absl::Status read = ReadLines(rows, batch);
    RETURN_IF_ERROR(unparsed_.Parse(facts_.dim, batch.parameters));  // These rows came first.
    return read;
  }

 private:
  // Leaves the last of the rows in unparsed_.
  absl::Status ReadLines(size_t rows, RowBatch& batch) {
    for (batch.rows = 0; batch.rows < rows; ++batch.rows) {
      ASSIGN_OR_RETURN(const bool found, NextRow());
      if (!found) break;
      unparsed_.Add(paths_[index_], file_->lines().line_number(), file_->token(), file_->values());
      const absl::StatusOr<int64_t> id = ids_.Next(file_->token());
      if (!id.ok()) return file_->lines().Wrong(id.status().message());
      AppendNumber(batch.ids, *id);
      if (unparsed_.full()) RETURN_IF_ERROR(unparsed_.Parse(facts_.dim, batch.parameters));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> NextRow() {
    for (; index_ < paths_.size(); ++index_, file_.reset()) {
      if (!file_) {
        ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(paths_[index_], open_));
        file_.emplace(std::move(lines), layout_);
      }
      ASSIGN_OR_RETURN(const bool found, file_->Next(facts_.dim));
      if (found) return true;
      if (file_->lines().ended_abruptly()) {
        notes_.push_back(
            absl::StrFormat("%s has no line break after line %d; check that it is not cut short",
                            paths_[index_], file_->lines().line_number()));
      }
    }
    RETURN_IF_ERROR(layout_.doubt);
    return false;
  }

  const std::vector<std::string> paths_;
  const TextLayout layout_;
  const FileOpener open_;
  Facts facts_;
  TokenIds ids_;
  std::vector<uint64_t> starts_ = {0};  // Of each file among the bytes of all, and their end.
  size_t index_ = 0;
  std::optional<VectorFile> file_;
  UnparsedRows unparsed_;
  std::vector<std::string> notes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowSource>> NewWordVectorSource(std::vector<std::string> paths,
                                                               const TokenChoice& choice,
                                                               FileOpener open) {
  ASSIGN_OR_RETURN(const bool binary, IsWord2VecBinary(paths.front(), open));
  if (binary && paths.size() == 1) return NewWord2VecBinarySource(paths.front(), choice, open);
  ASSIGN_OR_RETURN(const TextLayout layout, FindTextLayout(paths, choice, open));
  auto source = std::make_unique<WordVectorSource>(std::move(paths), layout, std::move(open));
  RETURN_IF_ERROR(source->Start());
  return source;
}

std::string WordVectorsHeader(int64_t rows, int64_t dim) {
  return absl::StrCat(rows, " ", dim, "\n");
}

void AppendWordVector(absl::string_view token, std::span<const float> values, std::string& text) {
  constexpr size_t kMostFieldBytes = sizeof(" -1.23456789e-38");
  text.append(token.data(), token.size());
  const size_t start = text.size();
  text.resize(start + values.size() * kMostFieldBytes + 1);
  char* next = &text[start];
  for (const float value : values) {
    *next = ' ';
    next = std::to_chars(next + 1, next + kMostFieldBytes, value).ptr;
  }
  *next = '\n';
  text.resize(next + 1 - text.data());
}

}  // namespace embank::formats
