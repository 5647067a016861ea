#include "src/table/row_packing.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "src/table/quantization.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"

namespace embank {
namespace {

constexpr std::array kHalfPrecisions = {Precision::kBfloat16, Precision::kFloat16};

TEST(RowPackingTest, KeepsEveryFiniteHalfAsItIs) {
  for (const Precision precision : kHalfPrecisions) {
    std::vector<uint16_t> halves(1 << 16);
    std::iota(halves.begin(), halves.end(), 0);
    std::vector<float> row(halves.size());
    (precision == Precision::kFloat16 ? FromFloat16 : FromBfloat16)(halves, row);
    std::erase_if(row, [](float value) { return !std::isfinite(value); });
    row.insert(row.end(), {1, 0.1F});  // An odd weight, and a slot.
    const RowPacking packing(precision, row.size() - 1, row.size());
    std::vector<float> packed(packing.words());
    std::vector<float> unpacked(row.size());
    ASSERT_TRUE(packing.Pack(row, 7, packed.data()));
    packing.Unpack(packed.data(), unpacked);
    EXPECT_TRUE(AsBytes(unpacked) == AsBytes(row));
  }
}

TEST(RowPackingTest, RoundsToOneOfTheTwoNeighboursAndIsRightOnAverage) {
  constexpr int kSeeds = 20'000;
  for (const Precision precision : kHalfPrecisions) {
    const RowPacking packing(precision, 1, 1);
    for (const float weight : {1.001F, -0.3F, 3e-5F, -1e-8F, 6.1e-5F, 65000.1F}) {
      std::set<float> results;
      double sum = 0;
      for (int seed = 0; seed < kSeeds; ++seed) {
        float packed = 0;
        float result = 0;
        ASSERT_TRUE(packing.Pack({&weight, 1}, seed, &packed));
        packing.Unpack(&packed, {&result, 1});
        results.insert(result);
        sum += result;
      }
      ASSERT_EQ(results.size(), 2) << weight;
      const double gap = *results.rbegin() - *results.begin();
      EXPECT_NEAR(sum / kSeeds, weight, 0.015 * gap) << weight;
    }
  }
}

TEST(RowPackingTest, RefusesAWeightBeyondItsRange) {
  for (const Precision precision : kHalfPrecisions) {
    const RowPacking packing(precision, 40, 40);
    std::vector<float> packed(packing.words());
    for (const size_t column : {3, 39}) {
      std::vector<float> row(40);
      row[column] = -LargestWeight(precision);
      EXPECT_TRUE(packing.Pack(row, 0, packed.data()));
      row[column] *= 1.0001F;
      EXPECT_FALSE(packing.Pack(row, 0, packed.data()));
      EXPECT_EQ(packing.FindTooLarge(row), column);
    }
  }
}

// Journals are replayed through the rounding, so this checksum must never change.
TEST(RowPackingTest, GivesTheSameBitsAtEveryVectorWidth) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::mt19937 random(1);
    uint32_t digest = 0;
    for (const Precision precision : kHalfPrecisions) {
      for (const size_t dim : {1, 3, 8, 17, 64, 131}) {
        const RowPacking packing(precision, dim, 2 * dim);
        std::vector<float> row(2 * dim);
        for (float& value : row) {
          const int exponent = -15 - static_cast<int>(random() % 40);
          value = std::ldexp(static_cast<float>(static_cast<int32_t>(random())), exponent - 2);
        }
        std::vector<float> packed(packing.words());
        ASSERT_TRUE(packing.Pack(row, random(), packed.data()));
        packing.Unpack(packed.data(), row);
        digest = Crc32c(AsBytes(row), Crc32c(AsBytes(packed), digest));
      }
    }
    EXPECT_EQ(digest, 3302221871) << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace embank
