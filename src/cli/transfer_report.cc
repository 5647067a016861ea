#include "src/cli/transfer_report.h"

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "src/cli/terminal.h"
#include "src/formats/errors.h"
#include "src/formats/variable_names.h"

namespace embank::cli {
namespace {

using Json = nlohmann::ordered_json;

void Print(const Json& value) {
  std::cout << value.dump(1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) << '\n';
}

// Keys are shown as they are, for pasting into --tensor, unless a terminal would act on them.
std::string Shown(const std::string& key) {
  const bool plain = formats::IsUtf8(key) && std::ranges::none_of(key, absl::ascii_iscntrl);
  return plain ? key : formats::Quoted(key);
}

// Returns the same as JSON.
Json Tell(const TransferReport& report) {
  std::cerr << report.summary << '\n';
  for (const auto& [role, key] : report.keys)
    std::cerr << "  " << role << ": " << Shown(key) << '\n';
  for (const std::string& note : report.notes) std::cerr << "note: " << note << '\n';
  Json fields = {{"table", report.table},
                 {"rows", report.rows},
                 {"files", report.files},
                 {"keys", report.keys},
                 {"notes", report.notes}};
  if (report.evicted_ids) fields["evicted_ids"] = *report.evicted_ids;
  if (report.step) fields["step"] = *report.step;
  return fields;
}

}  // namespace

void PrintReports(std::span<const TransferReport> reports, bool json) {
  Json tables = Json::array();
  for (const TransferReport& report : reports) tables.push_back(Tell(report));
  if (!json) return;
  Print(reports.size() == 1 ? tables.front()
                            : Json{{"tables", tables}, {"files", reports.back().files}});
}

void PrintTensors(const std::vector<ListedTensor>& tensors, bool json) {
  Json entries = Json::array();
  std::vector<std::vector<std::string>> rows = {{"KEY", "DTYPE", "SHAPE", "ROLE"}};
  for (const auto& [key, dtype, shape, role, table, sparse_core] : tensors) {
    if (json) {
      entries.push_back({{"key", key},
                         {"dtype", dtype},
                         {"shape", shape},
                         {"role", role},
                         {"table", table},
                         {"sparse_core", sparse_core}});
      continue;
    }
    std::string about = role.empty()                   ? ""
                        : role == formats::kParameters ? "table"
                                                       : role + " of " + Shown(table);
    if (sparse_core) about += " (from a SparseCore stack)";
    rows.push_back({Shown(key), dtype, formats::ShapeText(shape), about});
  }
  if (json) {
    Print({{"tensors", std::move(entries)}});
  } else {
    PrintColumns(rows);
  }
}

}  // namespace embank::cli
