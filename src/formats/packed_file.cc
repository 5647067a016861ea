#include "src/formats/packed_file.h"

#include <algorithm>
#include <limits>

#include "storage/base/checksum.h"
#include "storage/base/status.h"

namespace embank::formats {

absl::StatusOr<PackedFile> PackedFile::Create(const std::string& path, Header header,
                                              std::span<const Column> columns,
                                              int64_t expected_rows) {
  PackedFile packed;
  ASSIGN_OR_RETURN(packed.file_, OutputFile::Create(path));
  uint64_t offset = header(expected_rows).size();
  for (const Column& column : columns) {
    packed.arrays_.push_back(
        {.offset = offset,
         .room = column.own_rows.value_or(expected_rows) * column.bytes_per_row()});
    offset += packed.arrays_.back().room;
  }
  packed.arrays_.back().room = std::numeric_limits<uint64_t>::max();
  packed.header_ = std::move(header);
  packed.rows_ = expected_rows;
  return packed;
}

absl::Status PackedFile::Append(size_t column, absl::string_view bytes) {
  Array& array = arrays_[column];
  array.crc32c = Crc32c(bytes, array.crc32c);
  const size_t fitting = std::min(bytes.size(), array.room - std::min(array.room, array.bytes));
  RETURN_IF_ERROR(file_->Write(array.offset + array.bytes, bytes.substr(0, fitting)));
  if (fitting < bytes.size()) {
    if (array.overflow == nullptr) {
      ASSIGN_OR_RETURN(array.overflow, OutputFile::Create(file_->path()));
    }
    RETURN_IF_ERROR(
        array.overflow->Write(array.bytes + fitting - array.room, bytes.substr(fitting)));
  }
  array.bytes += bytes.size();
  return absl::OkStatus();
}

absl::Status PackedFile::Repack(uint64_t header_bytes) {
  ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> repacked, OutputFile::Create(file_->path()));
  uint64_t offset = header_bytes;
  for (Array& array : arrays_) {
    const uint64_t in_place = std::min(array.bytes, array.room);
    RETURN_IF_ERROR(repacked->Copy(offset, *file_, array.offset, in_place));
    if (const std::unique_ptr<OutputFile> overflow = std::move(array.overflow)) {
      RETURN_IF_ERROR(repacked->Copy(offset + in_place, *overflow, 0, array.bytes - in_place));
    }
    array.offset = offset;
    offset += array.bytes;
  }
  file_ = std::move(repacked);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<OutputFile>> PackedFile::Finish(int64_t rows) {
  const std::string header = header_(rows);
  const bool overflowed =
      std::ranges::any_of(arrays_, [](const Array& array) { return array.overflow != nullptr; });
  if (std::exchange(rows_, rows) != rows || overflowed) RETURN_IF_ERROR(Repack(header.size()));
  RETURN_IF_ERROR(file_->Write(0, header));
  RETURN_IF_ERROR(file_->Close());
  return std::move(file_);
}

}  // namespace embank::formats
