#include "src/formats/input.h"

#include "absl/strings/str_format.h"
#include "src/formats/bundle.h"
#include "src/formats/errors.h"
#include "src/formats/export_origin.h"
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

absl::Status AddTensors(TensorFile& whole, TensorFile part) {
  whole.tensors.merge(part.tensors);
  if (part.tensors.empty()) return absl::OkStatus();
  return Unusable(part.path, absl::StrFormat("another file of the model has tensor %s too; give "
                                             "the file to import",
                                             Quoted(part.tensors.begin()->first)));
}

absl::StatusOr<OpenedTable> OpenWordVectors(const Input& input, const Selection& selection,
                                            const ReadChoices& choices) {
  if (!selection.roles.empty() || choices.order.given) {
    return absl::InvalidArgumentError(absl::StrCat(
        input.paths.front(),
        " is read as word vectors; leave out --tensor, --slot, --ids and --partitions"));
  }
  TokenChoice tokens = choices.tokens;
  if (!tokens.if_like_export) tokens.if_like_export = RecordedTokens(input.paths.front());
  OpenedTable table;
  ASSIGN_OR_RETURN(table.rows, NewWordVectorSource(input.paths, tokens, OpenLocalFile));
  return table;
}

}  // namespace

absl::StatusOr<TensorFile> OpenTensors(const Input& input) {
  ASSIGN_OR_RETURN(TensorFile whole, OpenOne(input.format, input.paths.front()));
  for (const std::string& path : std::span(input.paths).subspan(1)) {
    ASSIGN_OR_RETURN(TensorFile shard, OpenOne(input.format, path));
    RETURN_IF_ERROR(input.split_by_tensor ? AddTensors(whole, std::move(shard))
                                          : AppendShard(whole, shard));
  }
  if (input.paths.size() > 1) whole.path += " and the shards after it";
  return whole;
}

absl::StatusOr<OpenedTable> OpenTable(const Input& input, const Selection& selection,
                                      const ReadChoices& choices) {
  if (input.format == Format::kText) return OpenWordVectors(input, selection, choices);
  if (choices.tokens.given && choices.tokens.given != Tokens::kNone) {
    return absl::InvalidArgumentError(absl::StrCat(
        input.paths.front(), " has no tokens; leave out --integer-tokens and --text-tokens"));
  }
  OpenedTable table;
  ASSIGN_OR_RETURN(TensorFile file, OpenTensors(input));
  ASSIGN_OR_RETURN(table.roles, SelectTable(file, selection));
  if (!table.roles.contains(kIds)) {
    const std::string& key = table.roles.at(kParameters);
    ASSIGN_OR_RETURN(table.partitioning, FindPartitioning(input, file, key, choices.order));
  }
  if (table.partitioning.order == RowOrder::kMod) {
    for (const auto& [role, key] : table.roles) {
      Tensor& tensor = file.tensors.at(key);
      if (!tensor.shuffle) tensor.shuffle = ModShuffle(tensor.rows(), table.partitioning.parts);
    }
  }
  ASSIGN_OR_RETURN(table.rows, NewTensorSource(file, table.roles, OpenLocalFile, choices.markers));
  if (input.format == Format::kNpy) table.roles.clear();
  return table;
}

}  // namespace embank::formats
