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
#include "src/table/limits.h"
#include "storage/bytes.h"
#include "storage/status.h"

namespace embank::formats {
namespace {

// Only these two part fields. Real vocabularies have tokens with no-break spaces and the like.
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
std::optional<float> TakeNumber(absl::string_view& text) {
  float value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && (end == text.end() || IsGap(*end))) {
    text.remove_prefix(end - text.begin());
    SkipGap(text);
    return value;
  }
  // This is slower, and also takes a plus sign and values out of range.
  if (!absl::SimpleAtof(FirstField(text), &value)) return std::nullopt;
  TakeField(text);
  return value;
}

// Whether the first field is meant as a number, even if it is a malformed one.
bool StartsWithNumber(absl::string_view text) {
  const size_t digit = FirstField(text).find_first_not_of("+-.");
  return (digit != absl::string_view::npos && absl::ascii_isdigit(text[digit])) || TakeNumber(text);
}

// A token may be several words, as long as none after the first looks like a number.
absl::string_view TakeToken(absl::string_view& line) {
  const char* start = line.data();
  absl::string_view word = TakeField(line);
  while (!line.empty() && !StartsWithNumber(line)) word = TakeField(line);
  return {start, static_cast<size_t>(word.data() + word.size() - start)};
}

// One file's rows.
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
      RETURN_IF_ERROR(Parse(*line, dim));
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
  std::span<const float> values() const { return values_; }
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

  absl::Status Parse(absl::string_view line, int64_t& dim) {
    token_ = TakeToken(line);
    if (!IsUtf8(token_)) {
      return lines_.Wrong(
          absl::StrCat("the token ", Quoted(token_), " is not UTF-8; save the file as UTF-8 text"));
    }
    values_.clear();
    while (!line.empty()) {
      const absl::string_view before = line;
      const std::optional<float> value = TakeNumber(line);
      if (!value || !std::isfinite(*value)) {
        return lines_.Wrong(absl::StrFormat(
            "value %d of the token %s is %s; write a finite float32, such as -0.25 or 1e-3",
            values_.size() + 1, Quoted(token_), Quoted(FirstField(before))));
      }
      values_.push_back(*value);
    }
    if (values_.empty()) {
      return lines_.Wrong(absl::StrCat(
          "no values follow ", Quoted(token_),
          "; write a token and then its numbers on each line, with spaces or tabs between them"));
    }
    if (dim == 0) dim = std::ssize(values_);
    if (std::ssize(values_) == dim) return absl::OkStatus();
    return lines_.Wrong(absl::StrFormat(
        "the token %s has %d values, but the first line sets a width of %d; correct the line, or "
        "copy the file again if it is cut short",
        Quoted(token_), values_.size(), dim));
  }

  LineReader lines_;
  std::optional<uint64_t> announced_rows_;
  uint64_t rows_ = 0;
  absl::string_view token_;
  std::vector<float> values_;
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
    if (facts_.dim <= kMaxDim) return absl::OkStatus();
    return Unusable(
        paths_.front(),
        absl::StrFormat("its first line sets a width of %d; use at most %d", facts_.dim, kMaxDim));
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
    for (batch.rows = 0; batch.rows < rows; ++batch.rows) {
      ASSIGN_OR_RETURN(const bool found, NextRow());
      if (!found) break;
      ASSIGN_OR_RETURN(const int64_t id, Id());
      AppendNumber(batch.ids, id);
      const absl::string_view values = AsBytes(file_->values());
      batch.parameters.append(values.data(), values.size());
    }
    return absl::OkStatus();
  }

 private:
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
  text.append(token.data(), token.size());
  char field[32] = {' '};
  for (const float value : values) {
    text.append(field, std::to_chars(field + 1, std::end(field), value).ptr);
  }
  text += '\n';
}

}  // namespace embank::formats
