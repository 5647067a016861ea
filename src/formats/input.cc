#include "src/formats/input.h"

#include "absl/strings/str_format.h"
#include "src/formats/bundle.h"
#include "src/formats/errors.h"
#include "src/formats/npy.h"
#include "src/formats/safetensors.h"
#include "src/formats/word_vectors.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank::formats {
namespace {

absl::StatusOr<TensorFile> OpenOne(Format format, const std::string& path) {
  if (format == Format::kTensorFlow) return OpenBundle(path, OpenLocalFile);
  return format == Format::kNpy ? OpenNpy(path, OpenLocalFile)
                                : OpenSafetensors(path, OpenLocalFile);
}

absl::Status AppendShard(TensorFile& whole, const TensorFile& shard) {
  for (auto& [key, tensor] : whole.tensors) {
    const auto more = shard.tensors.find(key);
    if (more == shard.tensors.end() || tensor.shape.empty() ||
        more->second.shape.size() != tensor.shape.size() || more->second.dtype != tensor.dtype ||
        more->second.columns() != tensor.columns() || shard.metadata != whole.metadata ||
        more->second.rows() > std::numeric_limits<int64_t>::max() - tensor.rows()) {
      return Unusable(shard.path,
                      absl::StrFormat("it does not continue tensor %s of %s; give shards that were "
                                      "saved together",
                                      Quoted(key), whole.path));
    }
    std::vector<Block> blocks = *tensor.blocks;
    blocks.push_back(more->second.blocks->front());
    blocks.back().first_row = tensor.rows();
    tensor.blocks = std::make_shared<const std::vector<Block>>(std::move(blocks));
    tensor.shape[0] += more->second.rows();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TensorFile> OpenTensors(const Input& input) {
  ASSIGN_OR_RETURN(TensorFile whole, OpenOne(input.format, input.paths.front()));
  for (const std::string& path : std::span(input.paths).subspan(1)) {
    ASSIGN_OR_RETURN(const TensorFile shard, OpenOne(input.format, path));
    RETURN_IF_ERROR(AppendShard(whole, shard));
  }
  if (input.paths.size() > 1) whole.path += " and the shards after it";
  return whole;
}

absl::StatusOr<OpenedTable> OpenTable(const Input& input, const Selection& selection,
                                      bool integer_tokens) {
  OpenedTable table;
  if (input.format == Format::kText ? !selection.roles.empty() : integer_tokens) {
    return absl::InvalidArgumentError(absl::StrCat(
        input.paths.front(), integer_tokens && input.format != Format::kText
                                 ? " has no tokens; leave out --integer-tokens"
                                 : " is read as text; leave out --tensor, --slot and --ids"));
  }
  if (input.format == Format::kText) {
    ASSIGN_OR_RETURN(table.rows, NewWordVectorSource(input.paths, integer_tokens, OpenLocalFile));
    return table;
  }
  ASSIGN_OR_RETURN(const TensorFile file, OpenTensors(input));
  ASSIGN_OR_RETURN(table.roles, SelectTable(file, selection));
  ASSIGN_OR_RETURN(table.rows, NewTensorSource(file, table.roles, OpenLocalFile));
  if (input.format == Format::kNpy) table.roles.clear();
  return table;
}

}  // namespace embank::formats
