// word2vec's binary format: a line that counts the rows and the columns, and then for each row its
// token, a space, its values as float32, and in most files a line break.

#pragma once

#include <memory>
#include <string>

#include "src/formats/row_source.h"
#include "src/formats/tensor.h"
#include "src/formats/tokens.h"

namespace embank::formats {

// Whether a file, which may be gzipped, has a count line and then something other than text.
absl::StatusOr<bool> IsWord2VecBinary(const std::string& path, const FileOpener& open);

absl::StatusOr<std::unique_ptr<RowSource>> NewWord2VecBinarySource(const std::string& path,
                                                                   const TokenChoice& choice,
                                                                   FileOpener open);

}  // namespace embank::formats
