#include "tests/fuzz/support.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/match.h"
#include "src/formats/errors.h"
#include "src/formats/tensor_source.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::fuzz {
namespace {

using formats::RowSource;

void Require(bool holds, const std::string& rule) {
  if (holds) return;
  std::fprintf(stderr, "broken rule: %s\n", rule.c_str());
  std::abort();
}

class MemoryFile final : public FileReader {
 public:
  explicit MemoryFile(absl::string_view bytes) : bytes_(bytes) {}

  uint64_t size() const override { return bytes_.size(); }

  absl::Status Read(uint64_t offset, std::span<char> out) const override {
    if (offset > size() || out.size() > size() - offset) return absl::OutOfRangeError(kPath);
    std::ranges::copy(bytes_.substr(offset, out.size()), out.begin());
    return absl::OkStatus();
  }

 private:
  absl::string_view bytes_;
};

// All ids, weights and slots.
absl::StatusOr<std::map<std::string, std::string>> ReadAll(RowSource& source, size_t at_a_time) {
  std::map<std::string, std::string> all;
  source.Rewind();
  formats::RowBatch batch;
  const auto add = [&](const std::string& name, const std::string& bytes, size_t width) {
    const std::span<const float> values = AsNumbers<float>(bytes);
    Require(values.size() == batch.rows * width, "rows have the announced width");
    Require(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }),
            "values are finite");
    all[name] += bytes;
  };
  do {
    RETURN_IF_ERROR(source.Next(at_a_time, batch));
    Require(batch.ids.size() == batch.rows * sizeof(int64_t), "each row has an id");
    Require(source.bytes_done() <= source.bytes_total(), "progress stays within its total");
    all["ids"] += batch.ids;
    add("parameters", batch.parameters, source.facts().dim);
    for (const auto& [slot, width] : source.facts().slot_widths)
      add(slot, batch.slots[slot], width);
  } while (batch.rows == at_a_time);
  int64_t evicted = 0;
  RETURN_IF_ERROR(source.VisitEvicted([&](std::span<const int64_t> ids) {
    evicted += std::ssize(ids);
    return absl::OkStatus();
  }));
  Require(evicted == source.facts().evicted_ids.value_or(0), "evicted ids are as many as told");
  return all;
}

}  // namespace

formats::FileOpener InMemory(std::function<absl::string_view(const std::string&)> contents_of) {
  return [contents_of = std::move(contents_of)](const std::string& path) {
    return std::make_unique<MemoryFile>(contents_of(path));
  };
}

formats::FileOpener InMemory(const uint8_t* data, size_t size) {
  const absl::string_view contents(reinterpret_cast<const char*>(data), size);
  return InMemory([contents](const std::string&) { return contents; });
}

void CheckError(const absl::Status& status) {
  if (status.ok()) return;
  const std::string message(status.message());
  Require(absl::StrContains(message, kPath), "errors name the file: " + message);
  Require(formats::IsUtf8(message) && !absl::StrContains(message, '\n'),
          "errors are one line of UTF-8: " + message);
}

void CheckSource(const absl::StatusOr<std::unique_ptr<RowSource>>& source) {
  CheckError(source.status());
  if (!source.ok()) return;
  const auto in_threes = ReadAll(**source, 3);
  const auto in_tens = ReadAll(**source, 10);
  CheckError(in_threes.status());
  Require(in_threes.ok() == in_tens.ok() && (!in_tens.ok() || *in_threes == *in_tens),
          "the size of batches makes no difference");
}

void CheckTables(const absl::StatusOr<formats::TensorFile>& file, const formats::FileOpener& open) {
  CheckError(file.status());
  if (!file.ok()) return;
  std::vector<formats::Selection> selections = {{.table = "table"}};
  for (const std::string& key : formats::FindTables(*file)) {
    selections.push_back({.roles = {{formats::kParameters, key}}});
  }
  for (const formats::Selection& selection : selections) {
    const absl::StatusOr<formats::Roles> roles = SelectTable(*file, selection);
    CheckError(roles.status());
    if (roles.ok()) CheckSource(NewTensorSource(*file, *roles, open));
  }
}

}  // namespace embank::fuzz
