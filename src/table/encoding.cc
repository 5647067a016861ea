#include "src/table/encoding.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/table/quantization.h"
#include "src/table/table.h"
#include "storage/base/bytes.h"

namespace embank {
namespace {

bool DecodeInt8(const std::string& bytes, const v1::LookupResponse::Extras& extras, size_t dim,
                std::span<float> rows) {
  const auto quantized = AsNumbers<int8_t>(bytes);
  const auto scales = AsNumbers<float>(extras.scales());
  const auto zero_points = AsNumbers<int8_t>(extras.zero_points());
  const size_t count = rows.size() / dim;
  if (quantized.size() != rows.size() || scales.size() != count || zero_points.size() != count) {
    return false;
  }
  for (size_t i = 0; i < count; ++i) {
    AffineInt8{scales[i], zero_points[i]}.Dequantize(quantized.subspan(i * dim, dim),
                                                     rows.subspan(i * dim, dim));
  }
  return true;
}

}  // namespace

absl::Status CheckGradientEncoding(const Table& table, v1::Encoding encoding) {
  if (encoding == v1::FLOAT32 || encoding == v1::BFLOAT16 || encoding == v1::FLOAT16) {
    return absl::OkStatus();
  }
  return table.Invalid(absl::StrFormat(
      "gradients cannot have encoding %d; use FLOAT32, BFLOAT16 or FLOAT16", encoding));
}

std::string EncodeFloats(v1::Encoding encoding, std::span<const float> values) {
  if (encoding == v1::FLOAT32) return std::string(AsBytes(values));
  std::string bytes;
  const auto narrow = encoding == v1::BFLOAT16 ? ToBfloat16 : ToFloat16;
  narrow(values, ResizeToNumbers<uint16_t>(bytes, values.size()));
  return bytes;
}

void Widen(v1::Encoding encoding, std::span<const uint16_t> bits, std::span<float> values) {
  const auto widen = encoding == v1::BFLOAT16 ? FromBfloat16 : FromFloat16;
  widen(bits, values);
}

std::string EncodeInt8(std::span<const float> rows, size_t dim,
                       v1::LookupResponse::Extras& extras) {
  const size_t count = rows.size() / dim;
  std::string bytes;
  const auto quantized = ResizeToNumbers<int8_t>(bytes, rows.size());
  const auto scales = ResizeToNumbers<float>(*extras.mutable_scales(), count);
  const auto zero_points = ResizeToNumbers<int8_t>(*extras.mutable_zero_points(), count);
  for (size_t i = 0; i < count; ++i) {
    const std::span<const float> row = rows.subspan(i * dim, dim);
    const AffineInt8 fitted = AffineInt8::Fit(row);
    fitted.Quantize(row, quantized.subspan(i * dim, dim));
    scales[i] = fitted.scale;
    zero_points[i] = fitted.zero_point;
  }
  return bytes;
}

bool DecodeRows(v1::Encoding encoding, const std::string& bytes,
                const v1::LookupResponse::Extras& extras, size_t dim, std::span<float> rows) {
  if (encoding == v1::INT8) return DecodeInt8(bytes, extras, dim, rows);
  if (encoding == v1::FLOAT32) {
    if (bytes.size() != rows.size_bytes()) return false;
    std::ranges::copy(AsNumbers<float>(bytes), rows.begin());
  } else {
    if (bytes.size() != rows.size() * sizeof(uint16_t)) return false;
    Widen(encoding, AsNumbers<uint16_t>(bytes), rows);
  }
  return true;
}

}  // namespace embank
