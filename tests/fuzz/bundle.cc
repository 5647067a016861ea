// An input is parts with "\n--\n" between them. The first is every data file. Then comes either a
// whole index, or the keys and values of one in turn, which get past its checksums. For the same
// reason, the value for SparseCore's layouts or for metadata is the string itself.

#include "src/formats/bundle.h"

#include "absl/strings/str_split.h"
#include "src/formats/bundle_writer.h"
#include "src/formats/sparse_core_stacks.h"
#include "tests/fuzz/support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace embank;
  const std::vector<std::string> parts =
      absl::StrSplit(absl::string_view(reinterpret_cast<const char*>(data), size), "\n--\n");
  if (parts.size() < 2) return 0;
  std::string values = parts[0];
  formats::BundleIndex entries;
  for (size_t i = 1; i + 1 < parts.size(); i += 2) {
    const std::string& key = parts[i];
    if (formats::IsSparseCoreLayoutsKey(key) || key.starts_with(formats::kMetadataPrefix)) {
      formats::AddString(entries, key, parts[i + 1], values);
    } else {
      entries[key] = parts[i + 1];
    }
  }
  const std::string index = parts.size() == 2 ? parts[1] : formats::WriteBundleIndex(entries);
  const formats::FileOpener open =
      fuzz::InMemory([&](const std::string& path) -> absl::string_view {
        return path.ends_with(".index") ? index : values;
      });
  const absl::StatusOr<formats::TensorFile> bundle = formats::OpenBundle(fuzz::kPath, open);
  fuzz::CheckTables(bundle, open);
  if (!bundle.ok()) return 0;
  for (const auto& [key, tensor] : bundle->tensors) {
    if (tensor.dtype == formats::DType::kString && tensor.columns() == 1) {
      fuzz::CheckError(formats::VisitStrings(*bundle, key, open, [](absl::string_view) {}));
    }
  }
  return 0;
}
