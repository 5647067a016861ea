// The text formats of word2vec, GloVe and fastText: each line has a token and then its values.
// The first line may instead count the rows and the columns. The embedding projector and
// numpy.savetxt write the values alone.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "src/formats/row_source.h"
#include "src/formats/tensor.h"
#include "src/formats/tokens.h"

namespace embank::formats {

// Reads the files one after another. A lone file may also be in word2vec's binary format.
absl::StatusOr<std::unique_ptr<RowSource>> NewWordVectorSource(std::vector<std::string> paths,
                                                               const TokenChoice& choice,
                                                               FileOpener open);

std::string WordVectorsHeader(int64_t rows, int64_t dim);

// Adds a line, with the fewest digits that read back as the same values.
void AppendWordVector(absl::string_view token, std::span<const float> values, std::string& text);

}  // namespace embank::formats
