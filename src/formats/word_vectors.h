// The text formats of word2vec, GloVe and fastText: each line has a token and then its values.
// The first line may instead count the rows and the columns.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "src/formats/row_source.h"
#include "src/formats/tensor.h"

namespace embank::formats {

// TensorFlow's Fingerprint64, by which a string key becomes an id.
int64_t IdOfToken(absl::string_view token);

// Reads the files one after another. With `integer_tokens`, each token is its id in decimal.
absl::StatusOr<std::unique_ptr<RowSource>> NewWordVectorSource(std::vector<std::string> paths,
                                                               bool integer_tokens,
                                                               FileOpener open);

std::string WordVectorsHeader(int64_t rows, int64_t dim);

// Adds a line, with the fewest digits that read back as the same values.
void AppendWordVector(absl::string_view token, std::span<const float> values, std::string& text);

}  // namespace embank::formats
