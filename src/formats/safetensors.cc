#include "src/formats/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "src/formats/errors.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

using nlohmann::json;

constexpr size_t kLengthBytes = sizeof(uint64_t);
// About 40,000 tensors. Parsed, JSON can take forty times its size.
constexpr uint64_t kMaxHeaderBytes = 4 * kMiB;
constexpr char kMetadataKey[] = "__metadata__";

absl::StatusOr<std::string> ReadHeader(const std::string& path, const FileReader& file) {
  if (file.size() <= kLengthBytes) {
    return Damaged(path, absl::StrFormat("it ends at byte %d, before its header", file.size()));
  }
  ASSIGN_OR_RETURN(const std::string start, ReadBytes(file, 0, kLengthBytes + 1));
  if (start.back() != '{') {
    return Unusable(path,
                    "byte 8 does not start a header, so it is not a .safetensors file; if it is a "
                    "pointer of Git LFS, fetch the file itself");
  }
  const auto length = NumberAt<uint64_t>(start, 0);
  if (length > file.size() - kLengthBytes) {
    return Damaged(path, absl::StrFormat("it ends at byte %d, within a header of %d bytes",
                                         file.size(), length));
  }
  if (length > kMaxHeaderBytes) {
    return Unusable(path, absl::StrFormat("its header takes %s, and the limit is %s; save the "
                                          "table in a file of its own",
                                          HumanBytes(length), HumanBytes(kMaxHeaderBytes)));
  }
  return ReadBytes(file, kLengthBytes, length);
}

std::optional<std::vector<int64_t>> SizesAt(const json& entry, const char* name) {
  const auto list = entry.find(name);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const json& size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

std::optional<Tensor> TensorOf(const json& entry, const std::string& path, uint64_t data_offset) {
  const auto shape = SizesAt(entry, "shape");
  const auto range = SizesAt(entry, "data_offsets");
  const auto type_name = entry.find("dtype");
  if (!shape || !range || range->size() != 2 || range->front() > range->back() ||
      type_name == entry.end() || !type_name->is_string()) {
    return std::nullopt;
  }
  DType dtype = DType::kOther;
  for (const DTypeNames& type : AllDTypes()) {
    if (*type_name == type.safetensors) dtype = type.dtype;
  }
  const uint64_t bytes = range->back() - range->front();
  if (dtype != DType::kOther && BytesOf(*shape, dtype) != bytes) return std::nullopt;
  return WholeTensor(dtype, *shape, {path, data_offset + range->front(), bytes});
}

absl::Status CheckFilled(const TensorFile& file, uint64_t data_offset, uint64_t size) {
  std::vector<std::tuple<uint64_t, uint64_t, absl::string_view>> runs;
  runs.reserve(file.tensors.size());
  for (const auto& [key, tensor] : file.tensors) {
    runs.emplace_back(tensor.blocks->front().offset, tensor.blocks->front().bytes, key);
  }
  std::ranges::sort(runs);
  uint64_t end = data_offset;
  for (const auto& [offset, bytes, key] : runs) {
    if (offset != end) {
      return Damaged(file.path, absl::StrFormat("tensor %s starts at byte %d instead of %d",
                                                Quoted(key), offset, end));
    }
    end += bytes;
    if (end > size) {
      return Damaged(file.path,
                     absl::StrFormat("it ends at byte %d, but tensor %s goes on to byte %d", size,
                                     Quoted(key), end));
    }
  }
  if (end == size) return absl::OkStatus();
  return Damaged(file.path, absl::StrFormat("bytes %d to %d belong to no tensor", end, size));
}

}  // namespace

absl::StatusOr<TensorFile> OpenSafetensors(const std::string& path, const FileOpener& open) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> reader, open(path));
  ASSIGN_OR_RETURN(const std::string text, ReadHeader(path, *reader));
  const uint64_t data_offset = kLengthBytes + text.size();
  const json header = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) {
    return Damaged(path, absl::StrFormat("its header, in bytes 8 to %d, is not JSON", data_offset));
  }
  TensorFile file{path};
  for (const auto& [key, entry] : header.get_ref<const json::object_t&>()) {
    if (key == kMetadataKey) {
      for (const auto& note : entry.items()) {
        if (note.value().is_string()) file.metadata[note.key()] = note.value().get<std::string>();
      }
      continue;
    }
    std::optional<Tensor> tensor = TensorOf(entry, path, data_offset);
    if (!tensor) {
      return Damaged(path, absl::StrCat("the type, shape and offsets of tensor ", Quoted(key),
                                        " do not go together"));
    }
    file.tensors.emplace(key, *std::move(tensor));
  }
  RETURN_IF_ERROR(CheckFilled(file, data_offset, reader->size()));
  return file;
}

std::string SafetensorsHeader(std::span<const Column> columns, int64_t rows,
                              const Metadata& metadata) {
  json entries = {{kMetadataKey, metadata}};
  uint64_t offset = 0;
  for (const Column& column : columns) {
    const int64_t own_rows = column.own_rows.value_or(rows);
    const uint64_t end = offset + own_rows * column.bytes_per_row();
    entries[column.key] = {{"dtype", NamesOf(column.dtype).safetensors},
                           {"shape", column.Shape(own_rows)},
                           {"data_offsets", json::array({offset, end})}};
    offset = end;
  }
  std::string text = entries.dump();
  text.append(-text.size() % sizeof(int64_t), ' ');  // Readers map the tensors into memory.
  std::string header;
  AppendNumber<uint64_t>(header, text.size());
  return header + text;
}

}  // namespace embank::formats
