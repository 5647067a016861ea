#include "src/formats/tensor_reader.h"

#include <algorithm>
#include <type_traits>

#include "absl/strings/str_format.h"
#include "src/formats/errors.h"
#include "src/table/quantization.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

constexpr int64_t kValuesPerRead = int64_t{1} << 16;

template <typename Stored, typename T>
void Cast(const std::string& raw, std::span<T> out) {
  std::ranges::transform(AsNumbers<Stored>(raw), out.begin(),
                         [](Stored value) { return static_cast<T>(value); });
}

void Convert(DType dtype, const std::string& raw, std::span<float> out) {
  if (dtype == DType::kFloat16) FromFloat16(AsNumbers<uint16_t>(raw), out);
  if (dtype == DType::kBfloat16) FromBfloat16(AsNumbers<uint16_t>(raw), out);
  if (dtype == DType::kFloat32) Cast<float>(raw, out);
  if (dtype == DType::kFloat64) Cast<double>(raw, out);
}

void Convert(DType dtype, const std::string& raw, std::span<int64_t> out) {
  if (dtype == DType::kInt8) Cast<int8_t>(raw, out);
  if (dtype == DType::kInt32) Cast<int32_t>(raw, out);
  if (dtype == DType::kUint32) Cast<uint32_t>(raw, out);
  if (dtype == DType::kInt64 || dtype == DType::kUint64) Cast<int64_t>(raw, out);
}

}  // namespace

TensorReader::TensorReader(std::string key, Tensor tensor, FileOpener open)
    : key_(std::move(key)),
      tensor_(std::move(tensor)),
      open_(std::move(open)),
      blocks_(*tensor_.blocks),
      checked_(blocks_.size()) {
  std::ranges::sort(blocks_, {}, &Block::first_row);
  for (const Block& block : blocks_) {
    reach_.push_back(std::max(reach_.empty() ? 0 : reach_.back(), block.first_row + block.rows));
  }
}

absl::Status TensorReader::Read(int64_t first_row, std::span<float> out) {
  return ReadRows(first_row, out);
}

absl::Status TensorReader::Read(int64_t first_row, std::span<int64_t> out) {
  return ReadRows(first_row, out);
}

template <typename T>
absl::Status TensorReader::ReadRows(int64_t first_row, std::span<T> out) {
  const int64_t columns = tensor_.columns();
  const int64_t rows = std::ssize(out) / columns;
  if (!tensor_.shuffle) return ReadStored(first_row, first_row + rows, out.data(), columns);
  // The rows that one core holds are stored next to each other.
  const int64_t cores = tensor_.shuffle->cores;
  for (int64_t k = 0; k < std::min(rows, cores); ++k) {
    const int64_t first = tensor_.shuffle->StoredRow(first_row + k);
    const int64_t count = (rows - k + cores - 1) / cores;
    RETURN_IF_ERROR(ReadStored(first, first + count, &out[k * columns], cores * columns));
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status TensorReader::ReadStored(int64_t first, int64_t end, T* out, size_t stride) {
  for (size_t index = std::ranges::upper_bound(reach_, first) - reach_.begin();
       index < blocks_.size() && blocks_[index].first_row < end; ++index) {
    const Block& block = blocks_[index];
    if (block.columns == 0 || block.first_column >= tensor_.columns()) continue;
    const int64_t last = std::min(end, block.first_row + block.rows);
    const int64_t step =
        block.column_major ? kValuesPerRead : std::max<int64_t>(kValuesPerRead / block.columns, 1);
    for (int64_t row = std::max(first, block.first_row); row < last; row += step) {
      RETURN_IF_ERROR(ReadPart(index, row, std::min(row + step, last),
                               out + (row - first) * stride + block.first_column, stride));
    }
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status TensorReader::ReadPart(size_t index, int64_t first, int64_t end, T* out,
                                    size_t stride) {
  const Block& block = blocks_[index];
  const int64_t skipped = first - block.first_row;
  const size_t rows = end - first;
  // Beyond the tensor's own columns, a stack has padding.
  const size_t columns = std::min(block.columns, tensor_.columns() - block.first_column);
  if (block.column_major) {
    const std::span<T> values = ResizeToNumbers<T>(converted_, rows);
    for (size_t column = 0; column < columns; ++column) {
      RETURN_IF_ERROR(ReadValues(index, column * block.rows + skipped, values));
      for (size_t row = 0; row < rows; ++row) out[row * stride + column] = values[row];
    }
    return absl::OkStatus();
  }
  if (columns == stride && std::cmp_equal(columns, block.columns)) {
    return ReadValues(index, skipped * block.columns, std::span(out, rows * columns));
  }
  const std::span<T> values = ResizeToNumbers<T>(converted_, rows * block.columns);
  RETURN_IF_ERROR(ReadValues(index, skipped * block.columns, values));
  for (size_t row = 0; row < rows; ++row) {
    std::copy_n(&values[row * block.columns], columns, out + row * stride);
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status TensorReader::ReadValues(size_t index, int64_t position, std::span<T> out) {
  const size_t width = NamesOf(tensor_.dtype).bytes;
  const bool big_endian = blocks_[index].big_endian;
  if (width == sizeof(T) && IsFloat(tensor_.dtype) == std::is_floating_point_v<T> && !big_endian) {
    return ReadRaw(index, position * width,
                   {reinterpret_cast<char*>(out.data()), out.size_bytes()});
  }
  raw_.resize(out.size() * width);
  RETURN_IF_ERROR(ReadRaw(index, position * width, raw_));
  for (size_t at = 0; big_endian && at < raw_.size(); at += width) {
    std::reverse(raw_.data() + at, raw_.data() + at + width);
  }
  Convert(tensor_.dtype, raw_, out);
  return absl::OkStatus();
}

absl::Status TensorReader::ReadRaw(size_t index, uint64_t offset, std::span<char> out) {
  const Block& block = blocks_[index];
  if (file_ == nullptr || file_path_ != block.path) {
    ASSIGN_OR_RETURN(file_, open_(block.path));
    file_path_ = block.path;
  }
  if (block.offset + block.bytes > file_->size()) {
    return Damaged(block.path,
                   absl::StrFormat("it ends at byte %d, but tensor %s goes on to byte %d",
                                   file_->size(), Quoted(key_), block.offset + block.bytes));
  }
  RETURN_IF_ERROR(file_->Read(block.offset + offset, out));
  if (Checked& checked = checked_[index]; block.crc32c && checked.bytes == offset) {
    checked = {offset + out.size(), Crc32c({out.data(), out.size()}, checked.crc32c)};
  }
  return absl::OkStatus();
}

absl::Status TensorReader::Verify() {
  for (size_t index = 0; index < blocks_.size(); ++index) {
    const Block& block = blocks_[index];
    if (!block.crc32c) continue;
    const Checked& checked = checked_[index];
    while (checked.bytes < block.bytes) {
      raw_.resize(std::min(block.bytes - checked.bytes, kMiB));
      RETURN_IF_ERROR(ReadRaw(index, checked.bytes, raw_));
    }
    if (checked.crc32c != *block.crc32c) {
      return Damaged(block.path,
                     absl::StrFormat("the checksum of tensor %s, in bytes %d to %d, is wrong",
                                     Quoted(key_), block.offset, block.offset + block.bytes));
    }
  }
  return absl::OkStatus();
}

}  // namespace embank::formats
