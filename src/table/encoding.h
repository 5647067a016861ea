// Converts rows to and from their wire formats, which v1::Encoding lists.

#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "embank/v1/embank.pb.h"

namespace embank {

class Table;

// InvalidArgument: gradients cannot be sent in this encoding.
absl::Status CheckGradientEncoding(const Table& table, v1::Encoding encoding);

// For FLOAT32, BFLOAT16 and FLOAT16.
std::string EncodeFloats(v1::Encoding encoding, std::span<const float> values);

// For BFLOAT16 and FLOAT16. The spans have the same length.
void Widen(v1::Encoding encoding, std::span<const uint16_t> bits, std::span<float> values);

// Fits a scale and a zero point to each row of `dim` finite values. Returns the quantized rows, and
// puts the scales and zero points into `extras`.
std::string EncodeInt8(std::span<const float> rows, size_t dim, v1::LookupResponse::Extras& extras);

// Fills `rows` from a lookup's response in any encoding. Returns false if the size of the response
// does not match `rows`.
bool DecodeRows(v1::Encoding encoding, const std::string& bytes,
                const v1::LookupResponse::Extras& extras, size_t dim, std::span<float> rows);

}  // namespace embank
