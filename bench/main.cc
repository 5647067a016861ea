// Usage: embank_bench [rows|bags]

#include <iostream>

#include "bench/comparisons.h"
#include "embank/v1/table.pb.h"
#include "storage/status.h"

namespace embank::bench {
namespace {

absl::Status Run(const std::string& only) {
  if (!only.empty() && only != "rows" && only != "bags") {
    return absl::InvalidArgumentError("give rows, bags, or nothing for both");
  }
  v1::TableDefinition definition;
  definition.set_name("reference");
  definition.set_dim(kDim);
  definition.set_vocabulary_size(kRows);
  definition.mutable_optimizer()->mutable_adagrad();
  ASSIGN_OR_RETURN(const auto table, Table::Make(0, definition));
  if (only != "bags") RETURN_IF_ERROR(CompareWithRocksDb(*table));
  return only != "rows" ? CompareBagsWithIds(*table) : absl::OkStatus();
}

}  // namespace
}  // namespace embank::bench

int main(int argc, char** argv) try {
  const absl::Status status = embank::bench::Run(argc > 1 ? argv[1] : "");
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
