#include "src/formats/tensor.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "storage/base/status.h"

namespace embank::formats {

std::span<const DTypeNames> AllDTypes() {
  static constexpr DTypeNames kTypes[] = {
      {DType::kFloat16, "float16", 2, "f2", "F16", 19},
      {DType::kBfloat16, "bfloat16", 2, "", "BF16", 14},
      {DType::kFloat32, "float32", 4, "f4", "F32", 1},
      {DType::kFloat64, "float64", 8, "f8", "F64", 2},
      {DType::kInt8, "int8", 1, "i1", "I8", 6},
      {DType::kInt32, "int32", 4, "i4", "I32", 3},
      {DType::kInt64, "int64", 8, "i8", "I64", 9},
      {DType::kUint32, "uint32", 4, "u4", "U32", 22},
      {DType::kUint64, "uint64", 8, "u8", "U64", 23},
      {DType::kString, "string", 1, "", "", 7},
      {DType::kOther, "other", 1, "", "", 0},
  };
  return kTypes;
}

std::optional<uint64_t> BytesOf(std::span<const int64_t> shape, DType dtype) {
  auto bytes = static_cast<int64_t>(NamesOf(dtype).bytes);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

std::string ShapeText(std::span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

Tensor WholeTensor(DType dtype, std::vector<int64_t> shape, Block block) {
  Tensor tensor{dtype, std::move(shape)};
  block.rows = tensor.rows();
  block.columns = tensor.columns();
  tensor.blocks = std::make_shared<const std::vector<Block>>(1, block);
  return tensor;
}

absl::StatusOr<std::string> ReadBytes(const FileReader& file, uint64_t offset, size_t bytes) {
  std::string contents(bytes, '\0');
  RETURN_IF_ERROR(file.Read(offset, contents));
  return contents;
}

}  // namespace embank::formats
