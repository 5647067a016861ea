// The pure functions of src/table against TensorFlow's outputs. The optimizers' goldens go through
// a real server, in tests/python.

#include <fstream>
#include <nlohmann/json.hpp>

#include "src/table/initializer.h"
#include "src/table/partition.h"
#include "src/table/quantization.h"
#include "tests/support/status_matchers.h"

namespace embank {
namespace {

nlohmann::json Cases(const std::string& name, const std::string& key = "cases") {
  return nlohmann::json::parse(std::ifstream("golden/" + name + ".json")).at(key);
}

TEST(GoldenTest, ShardedNames) {
  for (const auto& c : Cases("sharded_filenames")) {
    EXPECT_EQ(ShardedName(c["basename"].get<std::string>(), c["shard"], c["num_shards"]),
              c["filename"].get<std::string>());
  }
}

TEST(GoldenTest, RowPartitions) {
  for (const auto& c : Cases("row_partitions")) {
    for (const auto& [key, layout] : {std::pair("div", Layout::kDiv), {"mod", Layout::kMod}}) {
      for (int64_t id = 0; id < c["vocabulary_size"]; ++id) {
        const int64_t shard = c[key][id][0];
        const int64_t row = c[key][id][1];
        const Partition part =
            Must(Partition::Of(c["vocabulary_size"], c["num_shards"], shard, layout));
        EXPECT_EQ(part.rows, c["shard_sizes"][shard]);
        EXPECT_EQ(part.IdAt(row), id);
        EXPECT_EQ(part.RowsUpTo(id), row + 1);
      }
    }
  }
}

TEST(GoldenTest, AffineQuantization) {
  for (const auto& c : Cases("quantization")) {
    const AffineInt8 affine{c["scale"], c["zero_point"], c["min"], c["max"]};
    std::vector<float> values = c["input"];
    std::vector<int8_t> quantized(values.size());
    affine.Quantize(values, quantized);
    EXPECT_EQ(quantized, c["quantized"].get<std::vector<int8_t>>());
    affine.Dequantize(quantized, values);
    EXPECT_EQ(values, c["dequantized"].get<std::vector<float>>());
  }
}

TEST(GoldenTest, CastsToHalves) {
  const nlohmann::json casts = Cases("quantization", "casts");
  std::vector<float> values;
  for (const auto& value : casts["input"]) {
    values.push_back(value.is_string() ? std::stof(value.get<std::string>()) : value.get<float>());
  }
  std::vector<uint16_t> bits(values.size());
  ToFloat16(values, bits);
  EXPECT_EQ(bits, casts["float16_bits"].get<std::vector<uint16_t>>());
  ToBfloat16(values, bits);
  EXPECT_EQ(bits, casts["bfloat16_bits"].get<std::vector<uint16_t>>());
}

TEST(GoldenTest, InitializersFollowTensorFlowsStatelessStreams) {
  using enum Initializer::Distribution;
  for (const auto& c : Cases("stateless_random")) {
    const std::array seed = {static_cast<uint64_t>(c["seed"][0].get<int64_t>()),
                             static_cast<uint64_t>(c["seed"][1].get<int64_t>())};
    for (const auto& [key, distribution] : {std::pair("uniform", kUniform),
                                            {"normal", kNormal},
                                            {"truncated_normal", kTruncatedNormal}}) {
      for (int64_t id = 0; id < c["shape"][0]; ++id) {
        const std::vector<float> expected = c[key][id];
        std::vector<float> row(expected.size());
        Initializer(distribution, 0, 1, seed).Fill(id, row);
        const float tolerance = distribution == kUniform ? 0 : 5e-6F;
        EXPECT_THAT(row, testing::Pointwise(testing::FloatNear(tolerance), expected)) << key << id;
      }
    }
  }
}

}  // namespace
}  // namespace embank
