// TensorFlow's own checkpoints, whole and damaged.

#include "src/formats/bundle.h"

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "src/formats/bundle_index.h"
#include "src/formats/input.h"
#include "src/formats/tensor_reader.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace embank::formats {
namespace {

using nlohmann::json;
using testing::HasSubstr;

const std::string kGoldens = "golden/checkpoints/";

template <typename T>
std::vector<T> ValuesOf(const std::string& key, const Tensor& tensor) {
  std::vector<T> values(tensor.rows() * tensor.columns());
  TensorReader reader(key, tensor, OpenLocalFile);
  EXPECT_OK(reader.Read(0, std::span(values)));
  EXPECT_OK(reader.Verify());
  return values;
}

class CheckpointGoldenTest : public testing::TestWithParam<std::string> {
 protected:
  const std::string folder_ = kGoldens + GetParam();
  const json expected_ = json::parse(std::ifstream(folder_ + "/expected.json"));
  const TensorFile bundle_ = Must(OpenTensors(Must(FindInput(folder_))));
};

TEST_P(CheckpointGoldenTest, HasEveryTensor) {
  EXPECT_EQ(bundle_.tensors.size(), expected_["tensor_count"].get<size_t>());
  for (const auto& [key, golden] : expected_["tensors"].get_ref<const json::object_t&>()) {
    SCOPED_TRACE(key);
    const Tensor& tensor = bundle_.tensors.at(key);
    ASSERT_EQ(NamesOf(tensor.dtype).name, golden["dtype"].get<std::string>());
    ASSERT_EQ(tensor.shape, golden["shape"].get<std::vector<int64_t>>());
    if (IsFloat(tensor.dtype)) {
      EXPECT_EQ(ValuesOf<float>(key, tensor), golden["values"].get<std::vector<float>>());
    } else if (IsInteger(tensor.dtype)) {
      EXPECT_EQ(ValuesOf<int64_t>(key, tensor), golden["values"].get<std::vector<int64_t>>());
    } else {
      std::vector<std::string> strings;
      ASSERT_OK(VisitStrings(bundle_, key, OpenLocalFile, [&](absl::string_view text) {
        strings.push_back(absl::BytesToHexString(text));
      }));
      EXPECT_EQ(strings, golden["values"].get<std::vector<std::string>>());
    }
  }
}

TEST_P(CheckpointGoldenTest, FindsSlotsByName) {
  for (const json& table : expected_["tables"]) {
    const auto roles = table.get<Roles>();
    EXPECT_THAT(FindTables(bundle_), testing::Contains(roles.at(kParameters)));
    const auto found = SelectTable(bundle_, {.roles = {{kParameters, roles.at(kParameters)}}});
    if (GetParam() == "keras3") {
      EXPECT_THAT(found, FailsWith(absl::StatusCode::kFailedPrecondition, "pass --slot NAME=KEY"));
    } else {
      EXPECT_EQ(Must(found), roles);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, CheckpointGoldenTest,
                         testing::Values("keras3", "large_index", "tf1_multi_shard",
                                         "tf1_partitioned", "tf2_max_shard_size", "tf2_object",
                                         "tf2_sharded_variable", "tpu_embedding",
                                         "tpu_embedding_for_serving"),
                         [](const auto& info) { return info.param; });

TEST(BundleTest, ReadsBothBlocksOfALargeIndex) {
  const TensorFile bundle = Must(OpenBundle(kGoldens + "large_index/ckpt", OpenLocalFile));
  ASSERT_EQ(bundle.tensors.size(), 1100);
  for (const auto& [key, tensor] : bundle.tensors) {
    EXPECT_THAT(ValuesOf<float>(key, tensor), testing::ElementsAre(std::stof(key.substr(0, 4))));
  }
}

TEST(BundleTest, CodesSliceKeys) {
  const auto hex = [](absl::string_view name, const std::vector<Extent>& extents) {
    return absl::BytesToHexString(SliceKey(name, extents));
  };
  EXPECT_EQ(hex("users", {{3, 3}, {0, 3}}), "0075736572730001010283838083");
  EXPECT_EQ(hex("", {{0, Extent::kWhole}, {63, 64}}), "0000010102807fbfc040");
  EXPECT_EQ(hex("", {{8192, INT64_MAX}}), "0000010101e02000ffc07fffffffffffffff");
}

absl::StatusOr<std::string> ReadTable(const std::string& prefix) {
  ASSIGN_OR_RETURN(const OpenedTable table, OpenTable({Format::kTensorFlow, {prefix}}, {}));
  RowBatch batch;
  RETURN_IF_ERROR(table.rows->Next(100, batch));
  return batch.parameters;
}

TEST(BundleTest, NoDamageGivesWrongRows) {
  const ScratchFolder folder;
  std::filesystem::copy(kGoldens + "tf2_sharded_variable", folder / "");
  const std::string clean = Must(ReadTable(folder / "ckpt"));
  for (const std::string name : {"ckpt.index", "ckpt.data-00000-of-00001"}) {
    const std::string path = folder / name;
    const auto file = Must(OpenLocalFile(path));
    const std::string whole = Must(ReadBytes(*file, 0, file->size()));
    size_t noticed = 0;
    const auto check = [&](const absl::string_view contents) {
      ASSERT_OK(Must(CreateLocalFile(path))->Append({&contents, 1}));
      const absl::StatusOr<std::string> rows = ReadTable(folder / "ckpt");
      if (rows.ok()) {
        EXPECT_EQ(*rows, clean);
      } else {
        EXPECT_THAT(std::string(rows.status().message()), HasSubstr(path));
        ++noticed;
      }
    };
    for (size_t at = 0; at < whole.size(); ++at) {
      SCOPED_TRACE(absl::StrCat(name, " at ", at));
      check(whole.substr(0, at));
      for (const int flipped : {0x01, 0x80, 0xff}) {
        std::string damaged = whole;
        damaged[at] = static_cast<char>(damaged[at] ^ flipped);
        check(damaged);
      }
    }
    EXPECT_GE(noticed, 4 * clean.size());
    check(whole);
  }
}

}  // namespace
}  // namespace embank::formats
