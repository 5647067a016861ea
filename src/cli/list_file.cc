// `import --list`.

#include "src/cli/terminal.h"
#include "src/cli/transfer.h"
#include "src/cli/transfer_report.h"
#include "src/formats/input.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

using Listing = absl::StatusOr<std::vector<ListedTensor>>;

Listing ListText(const formats::Input& input, const TransferFlags& flags) {
  constexpr size_t kRowsAtATime = 256;
  const formats::TokenChoice tokens{flags.first_column, formats::Tokens::kText};
  ASSIGN_OR_RETURN(const formats::OpenedTable table, formats::OpenTable(input, {}, {tokens}));
  ProgressLine line;
  const auto progress = line.Bytes("counting");
  int64_t rows = 0;
  formats::RowBatch batch;
  do {
    RETURN_IF_ERROR(table.rows->Next(kRowsAtATime, batch));
    rows += static_cast<int64_t>(batch.rows);
    progress(table.rows->bytes_done(), table.rows->bytes_total());
  } while (batch.rows > 0);
  return std::vector<ListedTensor>{
      {"vectors", "text", {rows, table.rows->facts().dim}, formats::kParameters, "vectors"}};
}

Listing ListTensors(const formats::Input& input) {
  ASSIGN_OR_RETURN(const formats::TensorFile file, formats::OpenTensors(input));
  std::map<std::string, std::pair<std::string, std::string>> parts;  // Role and table, by key.
  for (const std::string& table : formats::FindTables(file)) {
    parts[table] = {formats::kParameters, table};
    const formats::RelatedTensors related = formats::FindRelatedTensors(file, table);
    for (const auto& [role, key] : related.roles) parts[key] = {role, table};
    for (const std::string& key : related.unexplained) parts[key] = {"unknown slot", table};
  }
  std::vector<ListedTensor> tensors;
  for (const auto& [key, tensor] : file.tensors) {
    const auto& [role, table] = parts[key];
    tensors.push_back({key, formats::NamesOf(tensor.dtype).name, tensor.shape, role, table,
                       tensor.shuffle.has_value()});
  }
  return tensors;
}

}  // namespace

absl::Status ListFile(const Common& common, const TransferFlags& flags) {
  ASSIGN_OR_RETURN(const formats::Input input, formats::FindInput(flags.file));
  ASSIGN_OR_RETURN(const std::vector<ListedTensor> tensors, input.format == formats::Format::kText
                                                                ? ListText(input, flags)
                                                                : ListTensors(input));
  PrintTensors(tensors, common.json);
  return absl::OkStatus();
}

}  // namespace embank::cli
