#include "src/formats/word_vectors.h"

#include <farmhash.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "src/formats/errors.h"
#include "src/formats/line_reader.h"
#include "src/formats/parallel.h"
#include "src/table/limits.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

// Only spaces and tabs separate fields. Real vocabularies have tokens with no-break spaces and the
// like.
bool IsGap(char byte) { return byte == ' ' || byte == '\t'; }

void SkipGap(absl::string_view& text) {
  text.remove_prefix(std::ranges::find_if_not(text, IsGap) - text.begin());
}

absl::string_view FirstField(absl::string_view text) {
  return text.substr(0, std::ranges::find_if(text, IsGap) - text.begin());
}

absl::string_view TakeField(absl::string_view& text) {
  const absl::string_view field = FirstField(text);
  text.remove_prefix(field.size());
  SkipGap(text);
  return field;
}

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

// Fills `values`, or says what is wrong with the `text` that follows `token` on its line.
absl::Status ParseValues(absl::string_view token, absl::string_view text, std::span<float> values) {
  size_t count = 0;
  for (float value = 0; !text.empty(); ++count) {
    const absl::string_view before = text;
    if (!TakeNumber(text, value) || !std::isfinite(value)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "value %d of the token %s is %s; write a finite float32, such as -0.25 or 1e-3",
          count + 1, Quoted(token), Quoted(FirstField(before))));
    }
    if (count < values.size()) values[count] = value;
  }
  if (count == values.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the token %s has %d values, but the first line sets a width of %d; correct the line, or "
      "copy the file again if it is cut short",
      Quoted(token), count, values.size()));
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
  explicit VectorFile(LineReader lines) : lines_(std::move(lines)) {}

  // Reads the next row, or returns false. `dim` is that of the rows so far, or zero.
  absl::StatusOr<bool> Next(int64_t& dim) {
    ASSIGN_OR_RETURN(std::optional<absl::string_view> line, lines_.Next());
    if (line && rows_ == 0 && !announced_rows_ && TakeCounts(*line, dim)) {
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
    uint64_t rows = 0;
    uint32_t columns = 0;
    if (!absl::SimpleAtoi(TakeField(line), &rows) || !absl::SimpleAtoi(line, &columns) ||
        columns == 0) {
      return false;
    }
    announced_rows_ = rows;
    if (dim == 0) dim = columns;
    return true;
  }

  absl::Status Part(absl::string_view line, int64_t& dim) {
    token_ = TakeToken(line);
    values_ = line;
    if (!IsUtf8(token_)) {
      return lines_.Wrong(
          absl::StrCat("the token ", Quoted(token_), " is not UTF-8; save the file as UTF-8 text"));
    }
    if (values_.empty()) {
      return lines_.Wrong(absl::StrCat(
          "no values follow ", Quoted(token_),
          "; write a token and then its numbers on each line, with spaces or tabs between them"));
    }
    for (const bool sets_width = dim == 0; sets_width && !line.empty(); ++dim) TakeField(line);
    return absl::OkStatus();
  }

  LineReader lines_;
  std::optional<uint64_t> announced_rows_;
  uint64_t rows_ = 0;
  absl::string_view token_;
  absl::string_view values_;
};

class WordVectorSource final : public RowSource {
 public:
  WordVectorSource(std::vector<std::string> paths, bool integer_tokens, FileOpener open)
      : paths_(std::move(paths)), integer_tokens_(integer_tokens), open_(std::move(open)) {}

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
  std::vector<std::string> Notes() const override { return notes_; }

  void Rewind() override {
    index_ = 0;
    file_.reset();
    notes_.clear();
    noted_gap_ = false;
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
      ASSIGN_OR_RETURN(const int64_t id, Id());
      AppendNumber(batch.ids, id);
      if (unparsed_.full()) RETURN_IF_ERROR(unparsed_.Parse(facts_.dim, batch.parameters));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> NextRow() {
    for (; index_ < paths_.size(); ++index_, file_.reset()) {
      if (!file_) {
        ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(paths_[index_], open_));
        file_.emplace(std::move(lines));
      }
      ASSIGN_OR_RETURN(const bool found, file_->Next(facts_.dim));
      if (found) {
        if (!noted_gap_ && std::ranges::any_of(file_->token(), IsGap)) {
          noted_gap_ = true;
          notes_.push_back(absl::StrFormat(
              "tokens have spaces in them, the first being %s in %s, line %d",
              Quoted(file_->token()), paths_[index_], file_->lines().line_number()));
        }
        return true;
      }
      if (file_->lines().ended_abruptly()) {
        notes_.push_back(
            absl::StrFormat("%s has no line break after line %d; check that it is not cut short",
                            paths_[index_], file_->lines().line_number()));
      }
    }
    return false;
  }

  absl::StatusOr<int64_t> Id() const {
    if (!integer_tokens_) return IdOfToken(file_->token());
    if (int64_t id = 0; absl::SimpleAtoi(file_->token(), &id)) return id;
    return file_->lines().Wrong(absl::StrCat("the token ", Quoted(file_->token()),
                                             " is not an int64; leave out --integer-tokens"));
  }

  const std::vector<std::string> paths_;
  const bool integer_tokens_;
  const FileOpener open_;
  Facts facts_{.has_ids = true};
  std::vector<uint64_t> starts_ = {0};  // Of each file among the bytes of all, and their end.
  size_t index_ = 0;
  std::optional<VectorFile> file_;
  UnparsedRows unparsed_;
  std::vector<std::string> notes_;
  bool noted_gap_ = false;
};

}  // namespace

int64_t IdOfToken(absl::string_view token) {
  return static_cast<int64_t>(util::Fingerprint64(token.data(), token.size()));
}

absl::StatusOr<std::unique_ptr<RowSource>> NewWordVectorSource(std::vector<std::string> paths,
                                                               bool integer_tokens,
                                                               FileOpener open) {
  auto source =
      std::make_unique<WordVectorSource>(std::move(paths), integer_tokens, std::move(open));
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
